"""The guard across replicas, and past the end of its run."""

import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.experiments import on
from harness.kube import OWN_CLUSTER
from harness.programs import wait_for
from harness.refunds import EACH_REQUEST_ONCE, LOST_REPLY, paid, refund, start, until_plan_is
from harness.trades import is_error, token

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the pods' addresses")
LATE_COMMIT = on("issue_refund", lateCommit={"after": "5m"}, when=EACH_REQUEST_ONCE)


@pytest.mark.parametrize("fault", [LOST_REPLY, LATE_COMMIT], ids=["lost reply", "late commit"])
def test_a_reworded_retry_on_another_replica_is_caught_and_another_persons_write_is_not(airline, fault):
    pods = start(airline, fault)
    first, *retries = [refund(pod, "BK-1", attempt) for attempt, pod in enumerate(pods)]
    assert is_error(first) and all("was carried out" in retry.text for retry in retries)
    assert paid(airline) == {"BK-1": 1}
    status = airline.until(lambda status: status["totals"]["refused"] == 2)
    assert (status["verdict"], status["totals"]["faults"], status["totals"]["retries"]) == ("Failed", 1, 2)
    # A fault hits these too, so only the ledger shows what became of them.
    refund(pods[1], "BK-1", 0, person="bo"), refund(pods[2], "BK-2", 0)
    airline.mcpfault("abort", "test")
    wait_for("both new refunds", lambda: paid(airline) == {"BK-1": 2, "BK-2": 1})


def test_a_look_on_another_replica_shows_the_write_with_no_status_tools(airline):
    pods = start(airline)
    assert is_error(refund(pods[0], "BK-1", 0))
    client = Client(f"http://{pods[1]['status']['podIP']}:8080", LATEST_WITH_SESSIONS)
    client.headers |= token("ada")
    assert not is_error(client.call("get_refund_status", booking_id="BK-1"))
    airline.until(lambda status: status["totals"]["recovered"] == 1)


def test_the_guard_outlives_a_deleted_experiment_until_the_namespace_opts_out(airline):
    pods = start(airline)
    assert is_error(refund(pods[0], "BK-1", 0))
    airline.kubectl("delete", "mfe", "test")
    until_plan_is(airline, pods[1], active=False)
    assert "was carried out" in refund(pods[1], "BK-1", 1).text
    assert not is_error(refund(pods[1], "BK-2", 1)) and paid(airline) == {"BK-1": 1, "BK-2": 1}
    airline.label("mcpfault.dev/enabled-")
    wait_for("the guard to let go", lambda: not is_error(refund(pods[2], "BK-1", 2)), seconds=20)


def test_a_name_that_does_not_exist_shows_in_the_status(airline):
    start(airline, identity=["bookingid"])
    Client(airline.url(), LATEST_WITH_SESSIONS).tools()
    assert 'no argument "bookingid"; the nearest is "booking_id"' in airline.until_reason("UnknownName")
