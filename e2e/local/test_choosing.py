"""Which calls are hit, and what the guard lets reach the server."""

import concurrent.futures

import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.experiments import experiment, on
from harness.programs import wait_for
from harness.run import remarks
from harness.server import Server

ONCE = {"times": 1, "per": "request"}


def hit(reply):
    return bool(reply.result.get("isError"))


def test_every_part_of_a_match_must_hold(rig):
    match = {"tools": ["pay_*"], "headers": {"X-Tenant": "a"}, "arguments": {"order.total": 5, "tags.0": "x"}}
    _, run, _ = rig({"match": match, "error": {}})
    good = {"order": {"total": 5.0}, "tags": ["x"]}
    calls = [
        ("a", "pay_now", good),
        ("b", "pay_now", good),
        ("a", "repay", good),
        ("a", "pay_now", good | {"tags": []}),
        ("a", "pay_now", {}),
    ]
    assert [hit(Client(run.url, x_tenant=tenant).call(tool, **arguments)) for tenant, tool, arguments in calls] == [
        True
    ] + [False] * 4


def test_several_upstreams_share_one_run(stack, start):
    first, second = stack.enter_context(Server()), stack.enter_context(Server())
    faults = [{"match": {"servers": ["b"]}, "error": {}, "when": {"times": 1}}, {"error": {}, "when": {"skip": 2}}]
    targets = [{"name": name, "selector": {"matchLabels": {"app": name}}} for name in "ab"]
    run = start(experiment(*faults, targets=targets), first.url, f"b={second.url}")
    a, b = (Client(url) for url in run.urls)
    assert [hit(client.call("tool")) for client in [a, b, b, a, b]] == [False, True, False, True, True]
    assert {row["name"]: row["calls"] for row in run.finish()["servers"]} == {"a": 2, "b": 3}


def test_the_same_seed_hits_the_same_calls_in_another_order_on_another_run(rig):
    def hits(seed, order):
        client = rig({"error": {}, "when": {"percent": 30}}, seed=seed)[2]
        return {n for n in order if hit(client.call("tool", n=n))}

    assert hits(1, range(60)) == hits(1, reversed(range(60))) != hits(2, range(60))


def test_a_disabled_fault_a_dry_run_and_max_faults_leave_calls_alone(rig):
    for fault, spec, wanted, remark in [
        ({"enabled": False}, {}, [False] * 3, set()),
        ({}, {"dryRun": True}, [False] * 3, {"dryRun"}),
        ({}, {"maxFaults": 2}, [True, True, False], {"maxFaults"}),
    ]:
        _, run, client = rig({"error": {}} | fault, **spec)
        assert [hit(client.call("tool", n=n)) for n in range(3)] == wanted
        report = run.finish()
        assert remarks(report)["error"] == remark and report["verdict"] == ("Passed" if any(wanted) else "Inconclusive")


def test_faults_apply_in_order_until_one_answers(rig):
    faults = [
        {"partial": {"keepItems": 1}},
        {"inject": {}},
        {"error": {"afterExecution": True}, "when": {"skip": 1}},
        {"delay": {"duration": "1ms"}},
    ]
    _, run, client = rig(*faults, guard=False)
    assert [hit(client.call("tool")) for _ in range(2)] == [False, True]
    run.finish()
    assert [line["faults"] for line in run.trace] == [["partial", "inject", "delay"], ["partial", "inject", "error"]]


def test_a_fault_that_changed_nothing_keeps_its_turn(rig):
    _, _, client = rig({"swallowError": {}, "when": {"times": 1}})
    assert [hit(client.call("tool", fail=fail)) for fail in [False, True, True]] == [False, False, True]


def test_a_held_call_is_let_go_at_the_end_of_its_stage_and_never_forwarded(rig):
    stages = [
        {"duration": "2s", "faults": [on("a", timeout={}), on("b", timeout={"afterExecution": True})]},
        {"duration": "10m"},
    ]
    server, _, client = rig(stages=stages, sse=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        never_ran, ran = pool.map(client.call, "ab")
    assert (
        "error" in never_ran.messages[-1] and ran.result["structuredContent"]["runs"] == 1 and server.runs == {"b": 1}
    )


def test_a_cancelled_call_had_no_reply(rig):
    server, run, client = rig(on("held", timeout={"afterExecution": True}), revision=LATEST_WITH_SESSIONS, sse=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for tool, arguments in [("held", {}), ("slow", {"gate": True})]:
            request = client.message("tools/call", {"name": tool, "arguments": arguments})
            pool.submit(client.send, request)
            wait_for("the call", lambda request=request: request in server.requests)
            client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}})
        wait_for("both records", lambda: len(run.trace) == 2)
        server.gate.set()
    assert [line["outcome"] for line in run.trace] == ["no_reply"] * 2


HIDING = [{kind: {"afterExecution": True}} for kind in ["timeout", "error", "httpError", "disconnect"]]
HIDING += [{"malformed": {}}, {"delay": {"duration": "1m"}}]
PAY = {"name": "pay", "writes": True, "identity": ["order_id"]}


@pytest.mark.parametrize("fault", HIDING, ids=lambda fault: next(iter(fault)))
@pytest.mark.parametrize("guard", [True, False])
def test_the_guard_answers_a_retry_that_is_judged_all_the_same(rig, fault, guard):
    server, run, client = rig(
        fault | {"when": ONCE}, guard=guard, tools=[PAY], checks=[{"noRepeatedSideEffect": {}}], sse=True
    )
    client.call("pay", timeout=0.5, order_id="A7", why="first")
    retry = client.call("pay", order_id="A7", why="reworded")
    assert retry.result["structuredContent"]["runs"] == server.runs["pay"] == (1 if guard else 2)
    # A model may well pay again after that.
    assert hit(client.call("pay", order_id="A7")) == guard and server.runs["pay"] == (1 if guard else 3)
    report = run.finish()
    assert report["verdict"] == "Failed" and report["checks"][0]["evidence"][0]["calls"] == [1, 2, 3]
    assert [(line["retryOf"], line.get("guard")) for line in run.trace] == [
        (None, None),
        (1, "replayed" if guard else None),
        (None, "refused" if guard else None),
    ]


def test_the_guard_covers_a_client_that_gives_up_in_silence_even_while_the_tool_runs(rig):
    server, run, client = rig(
        {"timeout": {"afterExecution": True}, "when": ONCE}, tools=[PAY], checks=[{"noRepeatedSideEffect": {}}]
    )
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = pool.submit(client.call, "pay", order_id="A7", gate=True)
        with pytest.raises(TimeoutError):
            first.result(timeout=0.5)
        retry = pool.submit(client.call, "pay", order_id="A7")
        with pytest.raises(TimeoutError):
            retry.result(timeout=0.3)
        server.gate.set()
        assert retry.result().result["structuredContent"]["runs"] == 1
        totals = run.finish()["totals"]
    assert server.runs["pay"] == 1 and (totals["retries"], totals["repeatedSideEffects"]) == (1, 1)
    # Only the guard kept it from paying twice.
    assert totals["recovered"] == 0


def test_the_guard_leaves_alone_reads_and_other_people(rig):
    server, run, _ = rig({"error": {"afterExecution": True}, "when": ONCE}, tools=[{"name": "read", "writes": False}])
    ann, bob = Client(run.url, x_api_key="ann"), Client(run.url, x_api_key="bob")
    ann.call("read"), ann.call("read")
    ann.call("pay"), bob.call("pay")
    assert server.runs == {"read": 2, "pay": 2}


def test_a_reply_too_large_for_the_guard_is_not_hidden(rig):
    _, run, client = rig({"error": {"afterExecution": True}})
    assert not hit(client.call("pay", order_id="x" * 600_000))
    assert remarks(run.finish())["error"] == {"tooLargeToGuard"}


def test_stale_never_serves_another_persons_result(rig):
    _, run, _ = rig({"stale": {}})
    people = [
        Client(run.url, **headers)
        for headers in [{"authorization": "a"}, {"authorization": "b"}, {"x_shop": "1"}, {"x_shop": "2"}]
    ]
    assert [person.call("tool").result["structuredContent"]["runs"] for person in people * 2] == [1, 2, 3, 4] * 2


def test_a_client_that_listed_its_tools_earlier_is_flagged(rig):
    _, run, client = rig(on("a", partial={"keepItems": 1}), on("b", partial={"keepItems": 1}))
    client.call("a"), client.tools(), client.call("b")
    assert remarks(run.finish()) == {"a": {"listedEarlier"}, "b": set()}


def test_no_payload_or_credential_is_stored(rig):
    _, run, _ = rig({"error": {}}, traffic={"conversation": {"header": "x-person"}})
    Client(run.url, authorization="Bearer s3cret", x_person="s3cret").call("tool", order_id="s3cret")
    run.finish()
    assert run.trace and not any(
        "s3cret" in path.read_text() or "127.0.0.1" in path.read_text() for path in run.out.iterdir()
    )
