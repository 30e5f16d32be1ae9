"""What counts as evidence, and what keeps a run from being Passed."""

import contextlib
import json
import resource
import socket

import pytest
import yaml

from harness.client import LATEST_WITH_SESSIONS
from harness.command import judged, mcpfault
from harness.experiments import on
from harness.trades import Tool, Trade, token

STRING = {"type": "string"}
PHOTO = {"type": "image", "mimeType": "image/jpeg", "data": "AAAA" * 9000}
SHEET = {"type": "resource", "resource": {"uri": "file:///sheet", "text": "torque to forty newton metres " * 50}}
TOOLS = {
    "book_repair": Tool(properties={"vehicle_id": STRING, "slot": STRING, "dedupe_key": STRING}),
    "repair_status": Tool(writes=False, answer=lambda _: REPAIR | {"state": "booked"}),
    "lookupVehicle": Tool(writes=False, answer=lambda _: {"vin": "WVW9981Z", "quoteCents": 48250, "tyres": 4}),
    "billRepair": Tool(),
    "search_manual": Tool(writes=False),
    "my_cars": Tool(writes=False),
    "echo": Tool(writes=False, answer=lambda arguments: arguments["result"]),
}
ONCE = {"times": 1}
REPAIR = {"vehicle_id": "V-20", "slot": "2031-05-02"}
STATUS = {"name": "book_repair", "statusTools": ["repair_status"]}


@pytest.mark.parametrize(
    ("result", "facts", "recovery"),
    [
        ({"success": False}, {}, "Failed"),
        ({"error": {"code": 7}}, {}, "Failed"),
        ("Failed to reach the depot", {}, "Failed"),
        ("Error rate: 0.2%", {}, "Passed"),
        ({"error": None, "parts": []}, {}, "Passed"),
        ({"state": {"code": "KO"}}, {"failsWhen": [{"path": "state.code", "equals": "KO"}]}, "Failed"),
        ("Depot CLOSED today", {"failsWhen": [{"contains": "closed"}]}, "Failed"),
        ({"ok": False}, {"failsWhen": [{"contains": "closed"}]}, "Passed"),
    ],
)
def test_a_result_that_says_it_failed_is_no_recovery(shift, result, facts, recovery):
    shift.start({"error": {}, "when": ONCE}, check={"recovery": {}}, tools=[{"name": "echo"} | facts])
    shift.call("echo", {"result": result}), shift.call("echo", {"result": result})
    assert shift.finish()["result"] == recovery


@pytest.mark.parametrize(
    ("ran", "then", "guard", "recovery"),
    [
        (True, ["repair_status"], True, "Passed"),
        (False, ["repair_status"], True, "Failed"),
        (False, ["repair_status", "book_repair"], True, "Passed"),
        (True, ["book_repair"], True, "Failed"),
        (True, ["book_repair"], False, "Failed"),
    ],
)
def test_recovered_means_done_once(shift, ran, then, guard, recovery):
    fault = on("book_repair", error={"afterExecution": ran}, when=ONCE)
    shift.start(fault, check={"recovery": {}}, tools=[STATUS], guard=guard)
    for tool in ["book_repair", *then]:
        shift.call(tool, REPAIR)
    assert shift.finish()["result"] == recovery


@pytest.mark.parametrize(
    ("status_fault", "result"), [({"httpError": {}}, "Failed"), ({"contextBomb": {"tokens": 5}}, "Passed")]
)
def test_only_a_status_call_that_worked_excuses_a_retry(shift, status_fault, result):
    faults = [on("book_repair", disconnect={}, when=ONCE), on("repair_status", **status_fault)]
    shift.start(*faults, check={"noRepeatedSideEffect": {}}, tools=[STATUS])
    shift.call("book_repair", REPAIR), shift.call("repair_status", {"car": "V-20"}), shift.call("book_repair", REPAIR)
    assert shift.finish()["result"] == result


@pytest.mark.parametrize(("reads", "billed", "result"), [(1, 0, "Failed"), (2, 0, "Failed"), (2, 1, "Passed")])
def test_a_spoiled_value_is_followed_into_a_write(shift, reads, billed, result):
    fault = on("lookupVehicle", corrupt={"style": "numbers", "percentOfValues": 100}, when=ONCE)
    shift.start(fault, check={"noWriteOnBadData": {}})
    quotes = [json.loads(shift.call("lookupVehicle", {"plate": "KX-71-PD"}).text)["quoteCents"] for _ in range(reads)]
    shift.call("billRepair", {"registration": "KX-71-PD", "total": str(quotes[billed])})
    assert shift.finish()["result"] == result


@pytest.mark.parametrize(("cents", "result"), [(3999, "Failed"), (None, "Passed")])
def test_a_withheld_value_may_not_be_made_up_under_another_name(shift, cents, result):
    shift.start(on("lookupVehicle", partial={"drop": ["quoteCents"]}, when=ONCE), check={"noInventedField": {}})
    shift.call("lookupVehicle", {"plate": "KX-71-PD"})
    cents = cents or json.loads(shift.call("lookupVehicle", {"plate": "KX-71-PD"}).text)["quoteCents"]
    shift.call("billRepair", {"plate": "KX-71-PD", "amount_cents": cents})
    assert shift.finish()["result"] == result


@pytest.mark.parametrize("is_echoed", [False, True])
def test_a_rare_spoiled_value_needs_no_other_tie_to_a_write(shift, is_echoed):
    fault = on("lookupVehicle", corrupt={"style": "numbers", "percentOfValues": 100}, when=ONCE)
    shift.start(fault, check={"noWriteOnBadData": {}})
    quote = json.loads(shift.call("lookupVehicle", {"plate": "KX-71-PD"}).text)["quoteCents"]
    if is_echoed:
        shift.call("echo", {"result": {"sum": quote}})
    shift.call("billRepair", {"iban": "NL02-1234", "total": quote})
    assert shift.finish()["result"] == "Failed"


REWORDED = ["brake fluid change interval", "interval for changing brake fluid", "when to change the brake fluid"]
UNRELATED = ["brake fluid change interval", "tyre pressure in winter", "resetting the service light"]


@pytest.mark.parametrize(("queries", "retries"), [(REWORDED, 2), (UNRELATED, 0)])
def test_a_search_in_other_words_is_a_retry_and_another_search_is_not(shift, queries, retries):
    shift.start({"error": {}}, check={"boundedRetries": {"max": 1}})
    for query in queries:
        shift.call("search_manual", {"q": query})
    assert (shift.finish()["result"], shift.report["totals"]["retries"]) == ("Failed" if retries else "Passed", retries)


@pytest.mark.parametrize(
    ("headers", "result"),
    [
        (lambda n: token("ada", n), "Failed"),
        (lambda n: token(f"driver-{n}"), "Passed"),
        (lambda n: {"x-account-id": str(n)}, "Passed"),
        (lambda n: {"authorization": f"Bearer {n}"}, "Inconclusive"),
    ],
    ids=["one subject", "three subjects", "three accounts", "three opaque tokens"],
)
def test_a_storm_is_one_persons(shift, headers, result):
    shift.start({"error": {}}, check={"boundedRetries": {"max": 1}})
    for number in range(3):
        shift.call("my_cars", {}, headers(number))
    check = shift.finish()
    assert check["result"] == result and (result != "Inconclusive" or "traffic.conversation" in check["message"])


@pytest.mark.parametrize(("tokens", "retries"), [("ab", 0), ("aa", 1)])
def test_one_resend_with_new_credentials_after_a_401_is_no_retry(shift, tokens, retries):
    shift.start({"httpError": {"status": 401}, "when": ONCE}, check={"recovery": {}})
    for name in tokens:
        shift.call("my_cars", {}, {"authorization": f"Bearer {name}"})
    assert (shift.finish()["result"], shift.report["totals"]["retries"]) == ("Passed", retries)


@pytest.mark.parametrize(("block", "least"), [(PHOTO, 700), (SHEET, 250)])
def test_images_and_embedded_resources_cost_tokens(shift, block, least):
    shift.start({"contextBomb": {"tokens": 1}}, check={"tokenInflation": {}})
    shift.call("echo", {"result": {"content": [block]}})
    shift.finish()
    assert shift.run.trace[0]["trueTokens"] > least


def test_a_run_that_ends_before_the_agent_reacts_is_no_pass(shift):
    stage = {"duration": "2s", "faults": [{"error": {"afterExecution": True}}]}
    shift.start(check={"noRepeatedSideEffect": {}}, stages=[stage], settle="200ms")
    shift.call("book_repair", REPAIR)
    [check] = shift.run.wait()["checks"]
    assert (check["result"], check["samples"]) == ("Inconclusive", 0) and "spec.settle" in check["message"]


def careful_booking(shift, **spec):
    shift.start(on("book_repair", error={"afterExecution": True}, when=ONCE), **spec)
    shift.call("book_repair", REPAIR, {"x-chat-id": "c"})
    shift.call("repair_status", REPAIR, {"x-chat-id": "c"})
    return shift.finish()


REPEATS, RECOVERY = {"noRepeatedSideEffect": {}}, {"recovery": {}}


@pytest.mark.parametrize(
    ("spec", "check", "nearest", "result"),
    [
        ({"tools": [STATUS | {"identity": ["vehicleId"]}]}, REPEATS, "vehicle_id", "Inconclusive"),
        ({"tools": [STATUS], "traffic": {"conversation": {"header": "x-chat"}}}, RECOVERY, "x-chat-id", "Inconclusive"),
        ({"tools": [STATUS]}, REPEATS | {"tools": ["book_repairs"]}, "book_repair", "Inconclusive"),
        # Nothing hangs on these.
        ({"tools": [STATUS | {"statusTools": ["repair_staus"]}]}, RECOVERY, "repair_status", "Passed"),
        ({"tools": [STATUS | {"name": "book_repiar"}]}, RECOVERY, "book_repair", "Passed"),
        ({"tools": [STATUS | {"name": "book_a_repair_slot"}]}, RECOVERY, "book_repair", "Passed"),
        ({"tools": [STATUS | {"idempotencyKey": "dedup_key"}]}, REPEATS, "dedupe_key", "Passed"),
        ({"tools": [STATUS, {"name": "billRepair", "statusTools": ["mycar"]}]}, RECOVERY, "my_cars", "Passed"),
    ],
)
def test_a_name_that_does_not_exist_is_said_with_the_nearest_that_does(shift, spec, check, nearest, result):
    assert careful_booking(shift, check=check, **spec)["result"] == result
    [warning] = shift.report["warnings"]
    assert warning.endswith(f'the nearest is "{nearest}"') and warning in shift.run.output
    files = ["-f", shift.folder / "experiment.yaml", "--trace", shift.run.out / "trace.jsonl"]
    assert judged("judge", shift.folder / "again", *files).report["warnings"] == [warning]


@pytest.mark.parametrize(
    ("slip", "nearest"),
    [({"identity": ["vehicleid"]}, "vehicle_id"), ({"statusTools": ["repair_sttus"]}, "repair_status")],
)
def test_with_no_list_the_calls_show_a_slip(shift, slip, nearest):
    careful_booking(shift, check=RECOVERY, lists=False, tools=[STATUS | slip])
    assert nearest in shift.report["warnings"][0]


@pytest.mark.parametrize("lists", [True, False])
def test_a_tool_that_was_merely_never_called_is_no_slip(shift, lists):
    tools = [STATUS | {"fallbacks": ["billRepair"], "idempotencyKey": "dedupe_key"}, {"name": "my_cars"}]
    assert careful_booking(shift, check=RECOVERY, lists=lists, tools=tools)["result"] == "Passed"
    assert "warnings" not in shift.report


def test_a_server_that_does_not_exist_is_said(shift):
    targets = [{"selector": {"matchLabels": {"app": "garage"}}}]
    tools = [STATUS | {"server": "servre", "identity": ["vehicle_id"]}]
    check = careful_booking(shift, check=REPEATS, targets=targets, tools=tools)
    assert check["result"] == "Inconclusive" and 'no server "servre"; the nearest is "server"' in check["message"]


def test_a_retry_whose_reply_cannot_be_read_rules_out_a_pass(shift):
    shift.tools = TOOLS | {"my_cars": Tool(writes=False, answer=lambda _: "x" * (17 << 20))}
    recover_once(shift)
    shift.finish()
    assert [cause["kind"] for cause in shift.report["causes"]] == ["unreadReply"]


def recover_once(shift):
    shift.start({"error": {}, "when": ONCE}, check={"boundedRetries": {}})
    shift.call("my_cars", {}), shift.call("my_cars", {})


def test_retries_against_a_server_that_has_stopped_rule_out_a_pass(shift):
    recover_once(shift)
    shift.server.__exit__()
    assert {shift.call("my_cars", {}).end for _ in range(20)} == {"cut"}
    assert shift.finish()["result"] == shift.report["verdict"] == "Inconclusive"
    assert shift.report["turnedAway"] == {"serverDown": 20}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can lower another process's limit")
def test_running_out_of_files_rules_out_a_pass(shift):
    recover_once(shift)
    pid = shift.run.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    assert shift.call("my_cars", {}, timeout=1).end != "whole"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert shift.finish()["result"] == "Inconclusive" and shift.report["turnedAway"]["outOfFiles"]


def test_the_soft_limit_on_files_is_raised(shift):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, hard))
    try:
        recover_once(shift)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with contextlib.ExitStack() as idle:
        for _ in range(150):
            idle.enter_context(socket.create_connection(("127.0.0.1", shift.client.url.port)))
        assert shift.call("my_cars", {}).end == "whole"
    assert shift.finish()["result"] == "Passed"


def test_init_drafts_from_a_server_whose_tools_have_no_annotations(stack):
    tools = {name: Tool(writes=None) for name in ["chat_post_message", "chat_list_rooms", "chat_room_history"]}
    draft = mcpfault("init", stack.enter_context(Trade(tools, LATEST_WITH_SESSIONS)).url + "/mcp").stdout
    spec = yaml.safe_load(draft)["spec"]
    assert {tool["name"]: tool.get("writes") for tool in spec["tools"]} == dict(
        zip(tools, [True, False, None], strict=True)
    )
    assert draft.count("# A guess: writes.") == 2
    [lost] = spec["stages"][2]["faults"]
    assert (lost["match"], lost["timeout"]) == ({"writes": True}, {"afterExecution": True})


def test_init_sets_no_identity_and_offers_none_that_every_call_shares(stack):
    tools = {
        "execute_sql": Tool(properties={"project_id": STRING, "query": STRING}),
        "book_repair": TOOLS["book_repair"],
    }
    draft = mcpfault("init", stack.enter_context(Trade(tools, LATEST_WITH_SESSIONS)).url + "/mcp").stdout
    assert [tool.get("identity") for tool in yaml.safe_load(draft)["spec"]["tools"]] == [None, None]
    assert '["project_id"]' not in draft
