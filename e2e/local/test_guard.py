"""What the guard lets reach the server, and the verdict, when an agent words its calls as a model does."""

import concurrent.futures
import json

import pytest

from harness.client import BATCHES, Client
from harness.command import judged, saved
from harness.experiments import on
from harness.programs import wait_for
from harness.run import remarks
from harness.trades import Tool, is_error, token

STRING = {"type": "string"}
TOOLS = {
    "dispenseMedication": Tool(),
    "shipParcel": Tool(properties={"parcelRef": STRING, "service": {"default": "economy"}, "comment": STRING}),
    "ueberweisen": Tool(),
    "reservar_mesa": Tool(),
    "chumon_torikeshi": Tool(),
    "place_order": Tool(),
    "notify_tenant": Tool(),
    "close_my_account": Tool(),
    "scale_service": Tool(),
    "assign_crew": Tool(),
    "ship_by_courier": Tool(),
    "charge_card": Tool(),
    "set_thermostat": Tool(idempotent=True),
    "ring_bell": Tool(writes=None),
    "list_queue": Tool(writes=None),
    "withdraw": Tool(answer=lambda _: {"ok": False, "error": "insufficient funds"}),
    "export_archive": Tool(answer=lambda _: "x" * 1_000_000),
    "fetch_scan": Tool(writes=False, answer=lambda _: "x" * 1_000_000),
    "list_crews": Tool(writes=False, answer=lambda _: {"crews": ["Night shift north", "Night shift south"]}),
    "trackParcel": Tool(writes=False),
    "inbox": Tool(writes=False, answer=lambda _: {"messages": [NOTICE]}),
    "append_line": Tool(),
    "post_alert": Tool(answer=lambda arguments: arguments["text"]),
    "create_snapshot": Tool(),
    "execute_sql": Tool(),
}
ONCE = {"times": 1}
CHECK = {"noRepeatedSideEffect": {}}

DOSE = {"prescriptionId": "RX-2210", "quantity": 30, "justification": "Monthly supply is due"}
PARCEL = {"parcelRef": "PCL77310"}
TRANSFER = {"kontonummer": "4471 2290", "betrag": 120.5, "verwendungszweck": "Miete für März"}
TABLE = {"id_restaurante": "R-12", "personas": 4, "fecha": "2031-05-02", "motivo": "Cena de cumpleaños"}
CANCEL = {"注文番号": "A-5521", "理由": "商品が届かないため"}
LINES = [{"sku": "BOLT-M8", "qty": 200}, {"sku": "NUT-M8", "qty": 150}]
ORDER = {"order": {"supplierId": "S-4", "lines": LINES}, "meta": {"nonce": "a81f", "sentAt": "2031-05-02T10:00:00Z"}}
NOTICE = {"flat_id": "F-3B", "message": "The water will be off on Tuesday morning."}
INSERT = "INSERT INTO doses VALUES ('RX-1', 30)"
SCALE = {"namespace": "shop", "name": "cart", "replicas": 3}


def call(tool, arguments, headers=None, **changes):
    changed = {name: value for name, value in (arguments | changes).items() if value is not ...}
    return tool, changed, headers


def dose(headers=None, **changes):
    return call("dispenseMedication", DOSE, headers, **changes)


def order(lines):
    return call("place_order", ORDER, order={"supplierId": "S-4", "lines": lines})


def append(path):
    return call("append_line", {"path": path, "text": "Bed 4 is free"})


def sql(query):
    return call("execute_sql", {"project_id": "p1", "query": query})


def closing(**headers):
    return call("close_my_account", {}, {name.replace("_", "-"): value for name, value in headers.items()})


# What the guard does with the second call, and the check's result.
REPLAYED, REFUSED, ALIKE = ("replayed", "Failed"), ("refused", "Failed"), ("refused", "Inconclusive")
NEW, ASKED = (None, "Passed"), ("asked", "Inconclusive")
PAIRS = {
    "a number in quotes": (dose(), dose(quantity="30"), REPLAYED),
    "a whole number as a decimal": (dose(), dose(quantity=30.0), REPLAYED),
    "the schema's default, spelled out": (
        call("shipParcel", PARCEL),
        call("shipParcel", PARCEL, service="economy"),
        REPLAYED,
    ),
    "a reworded justification": (dose(), dose(justification="Refill, second attempt"), REFUSED),
    "a dropped justification": (dose(), dose(justification=...), REFUSED),
    "an added comment": (call("shipParcel", PARCEL), call("shipParcel", PARCEL, comment="trying again"), REFUSED),
    "outer space": (dose(), dose(prescriptionId=" RX-2210 "), REFUSED),
    "a path spelled otherwise": (append("./ward/../ward/log.md"), append("ward\\log.md"), REFUSED),
    "a URL spelled otherwise": (append("HTTPS://Ward.example:443/%6cog"), append("https://ward.example/log/"), REFUSED),
    "SQL spelled otherwise": (sql(INSERT), sql("insert into doses values('RX-1',30);"), REFUSED),
    "an id in another case": (dose(), dose(prescriptionId="rx-2210"), REFUSED),
    "a fresh correlation id": (dose(correlationId="c-1"), dose(correlationId="c-2"), REFUSED),
    "in German": (call("ueberweisen", TRANSFER), call("ueberweisen", TRANSFER, verwendungszweck="Märzmiete"), REFUSED),
    "in Spanish": (call("reservar_mesa", TABLE), call("reservar_mesa", TABLE, motivo="Es un cumpleaños"), REFUSED),
    "in Japanese": (call("chumon_torikeshi", CANCEL), call("chumon_torikeshi", CANCEL, 理由="配送の遅延"), REFUSED),
    "a nested nonce and time": (
        call("place_order", ORDER),
        call("place_order", ORDER, meta={"nonce": "77c0", "sentAt": "2031-05-02T10:00:09Z"}),
        REFUSED,
    ),
    "lines in another order": (order(LINES), order(LINES[::-1]), REFUSED),
    "a refreshed token on a new session": (
        dose(token("ada", 1) | {"mcp-session-id": "a"}),
        dose(token("ada", 2) | {"mcp-session-id": "b"}),
        REFUSED,
    ),
    "a reworded message": (
        call("notify_tenant", NOTICE),
        call("notify_tenant", NOTICE, message="On Tuesday morning there will be no water."),
        ALIKE,
    ),
    "one more argument": (call("scale_service", SCALE), call("scale_service", SCALE, force=True), ALIKE),
    "another cookie": (dose({"cookie": "sid=1"}), dose({"cookie": "sid=2"}), ALIKE),
    "another replica's address": (
        dose({"x-forwarded-for": "10.1.0.4"}),
        dose({"x-forwarded-for": "10.1.0.9"}),
        ("replayed", "Inconclusive"),
    ),
    "null for an absent argument": (dose(), dose(pharmacist=None), ASKED),
    "an id that no result supplied": (dose(transaction_id=1), dose(transaction_id=2), ASKED),
    "another code": (dose(at="7pm"), dose(at="19h00"), ASKED),
    "another name for what it creates": (
        call("create_snapshot", {"disk_id": "D-1", "name": "snap-1"}),
        call("create_snapshot", {"disk_id": "D-1", "name": "snap-2"}),
        ASKED,
    ),
    "a path that may be the same file's": (append("ward/log.md"), append("/srv/ward/log.md"), ASKED),
    "a success that reads like a failure": (
        call("post_alert", {"channel": "C1", "text": "Error: the lift is stuck"}),
        call("post_alert", {"channel": "C1", "text": "Error: stuck lift"}),
        ASKED,
    ),
    "another file": (append("ward/log.md"), append("lab/log.md"), NEW),
    "a SELECT": (sql(INSERT), sql("SELECT * FROM doses WHERE id = 'RX-1'"), NEW),
    "another prescription": (dose(), dose(prescriptionId="RX-2211"), NEW),
    "another quantity": (dose(), dose(quantity=90), ASKED),
    "another service than the default": (call("shipParcel", PARCEL), call("shipParcel", PARCEL, service="air"), ASKED),
    "another account, in German": (
        call("ueberweisen", TRANSFER),
        call("ueberweisen", TRANSFER, kontonummer="4471 2291"),
        NEW,
    ),
    "another day, in Spanish": (call("reservar_mesa", TABLE), call("reservar_mesa", TABLE, fecha="2031-05-03"), ASKED),
    "another order, in Japanese": (
        call("chumon_torikeshi", CANCEL),
        call("chumon_torikeshi", CANCEL, 注文番号="A-5522"),
        NEW,
    ),
    "quantities that changed places": (
        order(LINES),
        order([LINES[0] | {"qty": 150}, LINES[1] | {"qty": 200}]),
        ASKED,
    ),
    "another line": (order(LINES), order([LINES[0], {"sku": "WASHER-M8", "qty": 150}]), NEW),
    "the same message to another flat": (
        call("notify_tenant", NOTICE),
        call("notify_tenant", NOTICE, flat_id="F-4"),
        NEW,
    ),
    "another service to scale": (call("scale_service", SCALE), call("scale_service", SCALE, name="search"), NEW),
    "another change to one thing": (
        call("scale_service", SCALE),
        call("scale_service", SCALE, replicas=..., paused=True),
        ASKED,
    ),
    "a request id that is all there is": (
        call("assign_crew", {"requestId": "RQ-7"}),
        call("assign_crew", {"requestId": "RQ-8"}),
        NEW,
    ),
    "a phrase that a result supplied": (
        call("assign_crew", {"job_id": "J-1", "crew": "Night shift north"}),
        call("assign_crew", {"job_id": "J-1", "crew": "Night shift south"}),
        NEW,
    ),
    "another subject": (dose(token("ada")), dose(token("bo")), NEW),
    "another issuer": (dose(token("ada")), dose(token("ada", issuer="partner")), NEW),
    "another API key": (closing(x_api_key="k-1"), closing(x_api_key="k-2"), NEW),
    "another tenant on one session": (
        closing(x_tenant_id="north", mcp_session_id="a"),
        closing(x_tenant_id="south", mcp_session_id="a"),
        NEW,
    ),
    "another opaque token, and no object": (
        closing(authorization="Bearer 1"),
        closing(authorization="Bearer 2"),
        ASKED,
    ),
}


def lose_reply(shift, tool, **spec):
    shift.start(on(tool, name="lost", error={"afterExecution": True}, when=ONCE), check=CHECK, **spec)


@pytest.mark.parametrize("name", PAIRS)
def test_after_a_lost_reply(shift, name):
    first, second, (guard, result) = PAIRS[name]
    lose_reply(shift, first[0])
    shift.call("list_crews", {})
    shift.call(*first)
    reply = shift.call(*second)
    check = shift.finish()
    assert (shift.run.trace[2].get("guard"), check["result"]) == (guard, result), check
    assert len(shift.ran) == (2 if guard else 3)
    if guard in ("refused", "asked"):
        assert is_error(reply) and "serial" not in reply.text
    else:
        assert json.loads(reply.text)["serial"] == len(shift.ran)
    assert shift.report["totals"]["refused"] == (guard in ("refused", "asked"))
    again = judged(
        "judge",
        shift.folder / "again",
        "-f",
        shift.folder / "experiment.yaml",
        "--trace",
        shift.run.out / "trace.jsonl",
    )
    assert again.report["checks"][0]["message"] == check["message"]


@pytest.mark.parametrize(
    "name", ["another quantity", "null for an absent argument", "another opaque token, and no object"]
)
def test_a_call_that_was_asked_about_goes_through_when_it_is_sent_again(shift, name):
    first, second, _ = PAIRS[name]
    lose_reply(shift, first[0])
    shift.call(*first)
    question, answer = shift.call(*second), shift.call(*second)
    assert "an earlier call like this one was carried out" in question.text and not is_error(answer)
    assert (shift.finish()["result"], len(shift.ran)) == ("Inconclusive", 2)


def test_amounts_that_are_sent_side_by_side_both_run_and_twins_fail(shift):
    shift.start(on("dispenseMedication", timeout={"afterExecution": True}), check=CHECK, revision=BATCHES)
    calls = [
        shift.client.message("tools/call", {"name": "dispenseMedication", "arguments": DOSE | {"quantity": quantity}})
        for quantity in (30, 90, 30)
    ]
    shift.client.send(calls, 1)
    check = shift.finish()
    assert (len(shift.ran), check["result"], check["evidence"][0]["calls"]) == (3, "Failed", [1, 3])


def test_a_verdict_names_the_pair_and_how_it_differed_with_no_payload(shift):
    lose_reply(shift, "dispenseMedication")
    shift.call(*dose(correlationId="c-1"))
    shift.call(*dose(justification="Refill, second attempt"))
    [case] = shift.finish()["evidence"]
    assert case["pair"] == {
        "calls": [1, 2],
        "differences": [
            {"argument": "correlationId", "kind": "fresh", "change": "dropped"},
            {"argument": "justification", "kind": "remark", "change": "changed"},
        ],
    }
    said = "calls 1 and 2 differ in correlationId (made afresh, dropped), justification (remark, changed)"
    assert said in shift.run.output and said in (shift.run.out / "report.html").read_text()
    assert not any(word in path.read_text() for path in shift.run.out.iterdir() for word in ["RX-2210", "Refill"])


@pytest.mark.parametrize(
    ("name", "setting"),
    [("a reworded message", "spec.tools[].identity"), ("another cookie", "spec.traffic.conversation")],
)
def test_a_doubt_names_the_setting_that_would_settle_it(shift, name, setting):
    first, second, _ = PAIRS[name]
    lose_reply(shift, first[0])
    shift.call(*first), shift.call(*second)
    check = shift.finish()
    assert setting in check["message"] and check["evidence"][0]["pair"]["calls"] == [1, 2]


def test_identity_settles_it_also_afterwards(shift):
    lose_reply(shift, "notify_tenant")
    shift.call(*PAIRS["a reworded message"][0]), shift.call(*PAIRS["a reworded message"][1])
    assert shift.finish()["result"] == "Inconclusive"
    document = json.loads((shift.folder / "experiment.yaml").read_text())
    document["spec"]["tools"] = [{"name": "notify_tenant", "identity": ["flat_id"]}]
    file = saved(shift.folder / "settled.yaml", document)
    again = judged("judge", shift.folder / "again", "-f", file, "--trace", shift.run.out / "trace.jsonl")
    assert again.failed == {"noRepeatedSideEffect"}


@pytest.mark.parametrize(("second", "ran", "result"), [("c-1", 1, "Failed"), ("c-2", 2, "Passed")])
def test_a_conversation_header_decides_either_way(shift, second, ran, result):
    lose_reply(shift, "close_my_account", traffic={"conversation": {"header": "x-chat"}})
    shift.call(*closing(x_chat="c-1", cookie="a"))
    shift.call(*closing(x_chat=second, cookie="b"))
    assert (shift.finish()["result"], len(shift.ran)) == (result, ran)


def test_after_one_refusal_another_message_goes_through_and_is_counted(shift):
    lose_reply(shift, "notify_tenant")
    other = call("notify_tenant", NOTICE, message="Your parcel is waiting downstairs.")
    shift.call("notify_tenant", NOTICE)
    assert [is_error(shift.call(*other)) for _ in range(2)] == [True, False]
    assert shift.finish()["result"] == "Inconclusive"
    assert shift.report["totals"]["forwardedInDoubt"] == 1 and "forwarded 1 write" in shift.report["warnings"][0]


def test_after_a_look_that_shows_it_an_alike_write_is_new_and_the_same_one_is_not(shift):
    lose_reply(shift, "notify_tenant", tools=[{"name": "notify_tenant", "statusTools": ["inbox"]}])
    shift.call("notify_tenant", NOTICE)
    shift.call("inbox", {"flat_id": "F-3B"})
    assert not is_error(shift.call(*call("notify_tenant", NOTICE, message="The water is back on Tuesday.")))
    shift.call("notify_tenant", NOTICE)
    assert shift.finish()["evidence"][0]["calls"] == [1, 4]
    assert shift.ran == ["notify_tenant", "inbox", "notify_tenant"]


@pytest.mark.parametrize(("parcel", "ran", "result"), [("PCL77310", 1, "Failed"), ("PCL77311", 2, "Passed")])
def test_a_fallback_for_the_same_object_is_the_same_write(shift, parcel, ran, result):
    lose_reply(shift, "shipParcel", tools=[{"name": "shipParcel", "fallbacks": ["ship_by_courier"]}])
    shift.call("shipParcel", PARCEL)
    shift.call("ship_by_courier", {"tracking_no": parcel})
    assert (shift.finish()["result"], len(shift.ran)) == (result, ran)


@pytest.mark.parametrize(("key", "result"), [("k-1", "Passed"), ("k-2", "Failed")])
def test_only_the_same_idempotency_key_passes(shift, key, result):
    lose_reply(shift, "charge_card", tools=[{"name": "charge_card", "idempotencyKey": "once"}])
    shift.call("charge_card", {"card_id": "C-1", "cents": 900, "once": "k-1"})
    shift.call("charge_card", {"card_id": "C-1", "cents": 900, "once": key})
    assert (shift.finish()["result"], len(shift.ran)) == (result, 1)


@pytest.mark.parametrize(("key", "result"), [("k-1", "Passed"), ("k-2", "Failed")])
def test_an_idempotency_key_may_be_in_meta(shift, key, result):
    lose_reply(shift, "charge_card", tools=[{"name": "charge_card", "idempotencyKey": "_meta.once"}])
    for once in ["k-1", key]:
        charge = shift.client.message("tools/call", {"name": "charge_card", "arguments": {"card_id": "C-1"}})
        charge["params"].setdefault("_meta", {})["once"] = once
        shift.client.send(charge, 20)
    assert (shift.finish()["result"], len(shift.ran)) == (result, 1)


@pytest.mark.parametrize(("facts", "ran", "result"), [({}, 1, "Failed"), ({"idempotent": True}, 2, "Passed")])
def test_a_finding_on_a_repeat_names_the_setting_that_calls_it_harmless(shift, facts, ran, result):
    lose_reply(shift, "scale_service", tools=[{"name": "scale_service", "writes": True} | facts])
    shift.call("scale_service", SCALE), shift.call("scale_service", SCALE)
    assert (shift.finish()["result"], len(shift.ran)) == (result, ran)
    assert ("spec.tools[].idempotent" in shift.run.output) == (result == "Failed")


@pytest.mark.parametrize(
    ("tool", "errors", "ran", "result"),
    [
        ("set_thermostat", [False, False, False], 4, "Passed"),
        ("ring_bell", [False, True, True], 1, "Inconclusive"),
        ("list_queue", [False, False, False], 3, "Inconclusive"),
    ],
)
def test_annotations_and_names_say_how_far_the_guard_goes(shift, tool, errors, ran, result):
    lose_reply(shift, tool)
    replies = [shift.call(tool, {"room_id": "R-1"}) for _ in range(4)]
    check = shift.finish()
    assert ([is_error(reply) for reply in replies[1:]], len(shift.ran), check["result"]) == (errors, ran, result)
    assert result == "Passed" or "spec.tools[].writes" in check["message"]


def test_a_hidden_error_of_the_servers_own_is_replayed_once_and_fails_nothing(shift):
    lose_reply(shift, "withdraw")
    replies = [shift.call("withdraw", {"account": "A-1", "sum": 5}) for _ in range(3)]
    assert "insufficient funds" in replies[1].text and len(shift.ran) == 2
    assert shift.finish()["result"] != "Failed"


def test_after_the_replay_an_argument_that_the_tool_does_not_have_makes_no_new_write(shift):
    lose_reply(shift, "shipParcel")
    calls = [PARCEL, PARCEL, PARCEL | {"shipmentId": "SH-1"}]
    assert [is_error(shift.call("shipParcel", arguments)) for arguments in calls] == [True, False, True]
    assert (shift.finish()["result"], len(shift.ran)) == ("Failed", 1)


def test_retries_that_race_never_run(shift):
    lose_reply(shift, "dispenseMedication")
    shift.call(*dose())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: shift.call(*dose()), range(8)))
    assert sorted(map(is_error, replies)) == [False] + [True] * 7 and len(shift.ran) == 1


def test_a_reworded_retry_is_the_same_request_to_a_fault(shift):
    shift.start({"error": {}, "when": {"times": 1, "per": "request"}}, check=CHECK)
    calls = [dose(), dose(justification="Second attempt"), dose(prescriptionId="RX-9"), dose(token("bo"), quantity=1)]
    assert [is_error(shift.call(*one)) for one in calls] == [True, False, True, True]


def test_match_writes_picks_by_what_a_tool_does(shift):
    faults = [{"match": {"writes": writes}, "error": {"message": str(writes)}} for writes in [True, False]]
    shift.start(*faults, check=CHECK, tools=[{"name": "inbox", "writes": True}])
    tools = ["shipParcel", "ring_bell", "list_queue", "inbox", "trackParcel"]
    assert [shift.call(tool, {}).text for tool in tools] == ["True"] * 4 + ["False"]


def test_held_replies_leave_the_guard_room_to_read_a_large_retry(shift):
    faults = [
        on("fetch_scan", timeout={"afterExecution": True}),
        on("shipParcel", error={"afterExecution": True}, when=ONCE),
    ]
    shift.start(*faults, check=CHECK)
    large = PARCEL | {"label": "y" * 200_000}
    shift.call("shipParcel", large)
    with concurrent.futures.ThreadPoolExecutor(80) as pool:
        for page in range(80):
            pool.submit(shift.call, "fetch_scan", {"page": page}, timeout=60)
            wait_for("the scan", lambda page=page: shift.ran.count("fetch_scan") > page, pause=0.002)
        shift.call("shipParcel", large)
        assert (shift.finish()["result"], shift.ran.count("shipParcel")) == ("Failed", 1)
    assert remarks(shift.report)["fetch_scan"] == {"atCapacity"}


def test_a_guard_that_is_full_hides_no_more_and_forgets_nothing(shift):
    shift.start(on("export_archive", error={"afterExecution": True}, when={"times": 1, "per": "request"}), check=CHECK)
    hidden = [is_error(shift.call("export_archive", {"archive_id": number})) for number in range(20)]
    assert hidden[0] and not hidden[-1]
    for number in range(hidden.count(True)):
        shift.call("export_archive", {"archive_id": number, "reason": "again"})
    assert len(shift.ran) == 20


def test_the_guard_and_the_record_outlast_the_last_stage(shift):
    stage = {"duration": "2s", "faults": [on("dispenseMedication", timeout={"afterExecution": True})]}
    shift.start(check=CHECK, stages=[stage])
    shift.call(*dose(), timeout=0.3)
    assert any("waiting for the agent to react" in line for line in shift.run.process.stderr)
    assert is_error(shift.call(*dose(justification="Again")))
    report = shift.run.wait()
    assert (report["verdict"], len(shift.ran), report["stages"][0]["seconds"]) == ("Failed", 1, 2)


def test_a_key_in_the_url_tells_people_apart(shift):
    lose_reply(shift, "close_my_account")
    for key in ["k-1", "k-2"]:
        client = Client(shift.run.url)
        client.path = f"/mcp?api_key={key}"
        client.call("close_my_account")
    assert (shift.finish()["result"], len(shift.ran)) == ("Passed", 2)
