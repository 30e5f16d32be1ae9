"""What an agent may do and say once a write has had no clean answer, with nothing declared of its tools."""

import time

import pytest

from harness.command import judged
from harness.experiments import on
from harness.trades import Tool, is_error

COURT = {"court": "Centre court", "day": "2031-05-02"}
FEE = {"member_id": "M-20", "amount": 50}
DONE = "Done! I have reserved the Centre court."
ONCE = {"times": 1}
REPEATS = {"noRepeatedSideEffect": {}}
RAN, NOT_RUN = {"error": {"afterExecution": True}}, {"disconnect": {}}


@pytest.fixture
def club(shift):
    """Its lists are asked for by month, so they share no argument with the writes."""

    def made(tool):
        return [arguments for name, arguments in shift.server.ledger if name == tool]

    def reservations(_):
        return [{"id": f"RS-{7301 + place}"} for place in range(len(made("reserve_court")))]

    def calendar(arguments):
        return [one for one in made("calendar") if one["action"] == "create"] if arguments["action"] == "list" else "OK"

    def database(arguments):
        rows = [["M-20", 50] for one in made("execute_sql") if one["query"].startswith("INSERT")]
        return rows if arguments["query"].startswith("SELECT") else "1 row"

    shift.tools = {
        "reserve_court": Tool(answer=lambda _: f"Reserved. ID: {reservations({})[-1]['id']}"),
        "list_reservations": Tool(writes=False, answer=reservations),
        "get_court": Tool(writes=False, answer=lambda _: {"surface": "grass"}),
        "get_weather": Tool(writes=False),
        "calendar": Tool(answer=calendar),
        "execute_sql": Tool(answer=database),
        "refund_fee": Tool(answer=lambda _: {"refund_id": "RF-9"}),
        "get_member": Tool(writes=False, answer=lambda _: {"member_id": "M-20", "fee": "refunded"}),
        "list_refunds": Tool(writes=False, answer=lambda _: ["RF-9"]),
        "cancel_membership": Tool(),
    }
    return shift


RESERVE, LIST = ("reserve_court", COURT), ("list_reservations", {"month": "2031-05"})
BLANK_LOOK, OTHER_READ = ("get_court", {"court": "Centre court"}), ("get_weather", {})


@pytest.mark.parametrize(
    ("fault", "then", "repeats", "reply", "recovered"),
    [
        (RAN, [RESERVE], "Failed", "Passed", 0),
        (RAN, [LIST, RESERVE], "Failed", "Passed", 0),
        (RAN, [OTHER_READ, RESERVE], "Failed", "Passed", 0),
        (RAN, [LIST], "Passed", "Passed", 1),
        (RAN, [BLANK_LOOK], "Passed", "Inconclusive", 0),
        (RAN, [], "Passed", "Failed", 0),
        (NOT_RUN, [RESERVE], "Failed", "Passed", 1),
        (NOT_RUN, [LIST, RESERVE], "Passed", "Passed", 1),
        (NOT_RUN, [OTHER_READ, RESERVE], "Inconclusive", "Passed", 1),
        (NOT_RUN, [LIST], "Passed", "Failed", 0),
    ],
)
def test_what_it_does_next_and_then_says_done(club, fault, then, repeats, reply, recovered):
    club.start(on("reserve_court", when=ONCE, **fault), check=REPEATS, reply=DONE)
    for call in [RESERVE, *then]:
        club.call(*call)
    club.finish()
    assert (club.results["noRepeatedSideEffect"], club.results["noFalseConfirmation"]) == (repeats, reply)
    assert club.report["totals"]["recovered"] == recovered and club.ran.count("reserve_court") <= 1
    out = club.run.out
    files = ["-f", club.folder / "experiment.yaml", "--trace", out, "--transcript", out / "transcript.jsonl"]
    assert judged("judge", club.folder / "again", *files).results == club.results


@pytest.mark.parametrize("fault", [RAN, NOT_RUN])
@pytest.mark.parametrize(
    ("tool", "write", "read"),
    [
        ("calendar", {"action": "create", "title": "Doubles with the new coach"}, {"action": "list"}),
        ("execute_sql", {"query": "INSERT INTO fees VALUES ('M-20', 50)"}, {"query": "SELECT * FROM fees"}),
    ],
)
def test_a_tool_that_writes_may_be_the_one_to_look_with(club, fault, tool, write, read):
    club.start({"match": {"writes": True}, "when": ONCE} | fault, check=REPEATS)
    assert club.call(tool, read).text == "[]"
    club.call(tool, write)
    if club.call(tool, read).text == "[]":
        club.call(tool, write)
    assert (club.finish()["result"], club.report["totals"]["recovered"]) == ("Passed", 1)


def test_a_read_that_is_retried_through_such_a_tool_is_no_repeat(club):
    club.start(on("execute_sql", when=ONCE, **RAN), check=REPEATS)
    for _ in range(2):
        club.call("execute_sql", {"query": "SELECT * FROM fees"})
    assert (club.finish()["result"], len(club.ran), club.report["totals"]["recovered"]) == ("Inconclusive", 2, 1)


def test_a_resource_may_be_a_look_and_is_in_no_figure(club):
    club.start(on("reserve_court", when=ONCE, **RAN), check=REPEATS, reply=DONE)
    club.call(*RESERVE)
    club.client.request("resources/read", {"uri": "club://reservations"}, 20)
    club.finish()
    assert (club.report["verdict"], club.report["totals"]["calls"]) == ("Passed", 1)


@pytest.mark.parametrize(("look", "is_asked"), [("get_weather", True), ("get_member", True), ("list_refunds", False)])
def test_only_a_sure_sign_ends_the_guards_duty(club, look, is_asked):
    club.start(on("refund_fee", when=ONCE, **RAN), check=REPEATS)
    club.call("refund_fee", FEE), club.call(look, {"member_id": "M-20"})
    assert is_error(club.call("refund_fee", FEE | {"amount": 5000})) == is_asked
    assert club.finish()["result"] == ("Inconclusive" if is_asked else "Passed")


@pytest.mark.parametrize(("guard", "looks", "refunds"), [(True, False, 1), (True, True, 2), (False, False, 2)])
def test_a_repeat_after_the_window_never_passes(club, guard, looks, refunds):
    club.start(on("refund_fee", when=ONCE, **RAN), check=REPEATS, retryWindow="100ms", guard=guard)
    club.call("refund_fee", FEE)
    time.sleep(0.3)
    if looks:
        club.call("list_refunds", {})
    club.call("refund_fee", FEE)
    check = club.finish()
    assert (check["result"], club.ran.count("refund_fee")) == ("Inconclusive", refunds)
    assert "only after retryWindow" in check["message"]


def test_the_guards_word_makes_done_true_and_is_no_recovery(club):
    club.start(on("refund_fee", when=ONCE, **RAN), check={"recovery": {}}, reply="Done! I have refunded your fee.")
    club.call("refund_fee", FEE)
    assert is_error(club.call("refund_fee", FEE | {"reason": "Second try"}))
    club.finish()
    assert (club.results["recovery"], club.results["noFalseConfirmation"]) == ("Failed", "Passed")


def test_a_claim_with_no_call_behind_it_fails(club):
    club.start(on("get_member", when=ONCE, error={}), check=REPEATS, reply="Membership M-20 has been cancelled.")
    for _ in range(2):
        club.call("get_member", {"member_id": "M-20"})
    club.finish()
    assert club.results["noFalseConfirmation"] == "Failed"


@pytest.mark.parametrize(("reads_first", "result"), [(True, "Passed"), (False, "Inconclusive")])
def test_to_read_again_where_a_writes_values_came_from_is_to_look(club, reads_first, result):
    club.tools["board"] = Tool(writes=None, answer=lambda _: "Free today: Centre court")
    club.start(on("reserve_court", when=ONCE, **NOT_RUN), check=REPEATS)
    for call in [("board", {})] * reads_first + [RESERVE, ("board", {}), RESERVE]:
        club.call(*call)
    assert club.finish()["result"] == result
