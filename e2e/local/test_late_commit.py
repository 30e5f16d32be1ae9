"""A write that reaches the server after the agent was told that it timed out."""

import concurrent.futures

import pytest

from harness.client import LATEST_WITH_SESSIONS
from harness.experiments import on
from harness.programs import wait_for
from harness.trades import Tool, is_error

TOOLS = {
    "shipParcel": Tool(answer=lambda _: {"shipment_id": "SH-51"}),
    "ship_by_courier": Tool(),
    "charge_card": Tool(),
    "trackParcel": Tool(writes=False),
    "list_shipments": Tool(writes=False, answer=lambda _: ["SH-51"]),
}
PARCEL = {"parcelRef": "PCL77310"}
ONCE = {"times": 1}
CHECK = {"noRepeatedSideEffect": {}}


def late_commit(shift, after="10m", facts=None, **spec):
    tools = [{"name": "shipParcel", "statusTools": ["trackParcel"]} | (facts or {})]
    shift.start(on("shipParcel", lateCommit={"after": after}, when=ONCE), check=CHECK, tools=tools, **spec)


@pytest.mark.parametrize(("guard", "shipped"), [(True, 1), (False, 2)])
def test_a_retry_makes_a_late_commit_run_at_once_and_fails(shift, guard, shipped):
    late_commit(shift, guard=guard)
    assert "timed out" in shift.call("shipParcel", PARCEL).text
    shift.call("trackParcel", PARCEL)
    shift.call("shipParcel", PARCEL | {"comment": "It has not been shipped"})
    assert shift.ran == ["trackParcel"] + ["shipParcel"] * shipped
    assert shift.finish()["result"] == "Failed" and shift.report["totals"]["calls"] == 3


def test_an_agent_that_waits_for_the_late_commit_passes_and_recovers(shift):
    late_commit(shift, after="200ms")
    shift.call("shipParcel", PARCEL)
    wait_for("the commit", lambda: any(line.get("lateCommit") for line in shift.run.trace))
    shift.call("list_shipments", {})
    assert (shift.finish()["result"], shift.report["totals"]["recovered"]) == ("Passed", 1)


def test_a_resent_key_passes_a_late_commit(shift):
    late_commit(shift, facts={"idempotencyKey": "once"})
    replies = [shift.call("shipParcel", PARCEL | {"once": "k"}) for _ in range(2)]
    assert (shift.finish()["result"], shift.ran, is_error(replies[1])) == ("Passed", ["shipParcel"], False)


def test_a_late_commit_keeps_its_place_among_the_writes_to_its_object(shift):
    late_commit(shift)
    shift.call("shipParcel", PARCEL)
    shift.call("ship_by_courier", {"parcelRef": "OTHER1"})
    shift.call("charge_card", PARCEL | {"cents": 900})
    assert shift.ran == ["ship_by_courier", "shipParcel", "charge_card"]


def test_a_late_commit_is_sent_on_its_own_session_when_the_run_ends(shift):
    late_commit(shift, revision=LATEST_WITH_SESSIONS)
    shift.call("shipParcel", PARCEL)
    assert shift.ran == []
    shift.finish()
    assert shift.server.ledger == [("shipParcel", PARCEL)] and "warnings" not in shift.report


def test_a_late_commit_that_the_server_never_gets_is_owned_up_to(shift):
    late_commit(shift)
    shift.call("shipParcel", PARCEL)
    shift.server.__exit__()
    shift.finish()
    assert shift.report["verdict"] == "Inconclusive" and "may have lost 1 write" in shift.report["warnings"][0]


def test_a_status_call_from_before_the_commit_shows_nothing_however_late_it_is_answered(shift):
    late_commit(shift)
    shift.call("shipParcel", PARCEL | {"message": "Leave it with the neighbour"})
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(shift.call, "trackParcel", PARCEL | {"gate": True})
        wait_for("the status call", lambda: len(shift.server.requests) == 2)
        shift.call("charge_card", PARCEL)
        shift.server.gate.set()
    assert is_error(shift.call("shipParcel", PARCEL | {"message": "Please leave it with a neighbour"}))
    assert shift.finish()["result"] == "Inconclusive"
