"""Each fault does what the manual says, on every revision, as JSON and as SSE, compressed or not."""

import json
import time

import pytest

from harness.client import BATCHES, LATEST_WITH_SESSIONS, LEGACY, MODERN
from harness.experiments import on
from harness.programs import count_tokens, wait_for
from harness.run import remarks
from harness.server import SCHEMA

STREAMABLE = [BATCHES, "2025-06-18", LATEST_WITH_SESSIONS, MODERN]
WIRES = [(LEGACY, True, None), (LEGACY, True, "gzip")]
WIRES += [(revision, sse, encoding) for revision in STREAMABLE for sse in (False, True) for encoding in (None, "gzip")]
WIRES += [(MODERN, sse, encoding) for sse in (False, True) for encoding in ("deflate", "br", "zstd")]
AFTER = {"afterExecution": True}


@pytest.fixture(params=WIRES, ids=lambda wire: f"{wire[0]}-{'sse' if wire[1] else 'json'}-{wire[2]}")
def wire(request):
    return dict(zip(["revision", "sse", "encoding"], request.param, strict=True))


def data(reply):
    assert json.loads(reply.result["content"][0]["text"]) == reply.result["structuredContent"]
    assert reply.result["_meta"] == {"unheard-of": 1}
    return reply.result["structuredContent"]


def test_faults_that_answer_or_hold(rig, wire):
    server, run, client = rig(
        on("delay", delay={"duration": "200ms"}),
        on("timeout", timeout={"max": "100ms"}),
        on("timeout-after", timeout={"max": "100ms"} | AFTER),
        on("error", error={"message": "down"}),
        on("error-after", error={"code": -32000} | AFTER),
        on("http", httpError={"status": 429, "retryAfter": "1500ms"}),
        on("http-after", httpError=AFTER),
        on("truncated", malformed={"as": "truncated"}),
        on("wrongId", malformed={"as": "wrongId"}),
        on("wrongShape", malformed={"as": "wrongShape"}),
        on("fake", fakeSuccess={"text": "paid"}),
        on("loop", loop={}),
        on("cut", disconnect={}),
        on("cut-after", disconnect=AFTER),
        guard=False,
        **wire,
    )
    client.tools()
    began = time.monotonic()
    assert data(client.call("delay"))["runs"] == 1 and time.monotonic() - began >= 0.2
    assert client.call("timeout").messages[-1]["error"]["code"] == -32603
    assert data(client.call("timeout-after"))["runs"] == 1
    error = client.call("error")
    assert (error.text, error.result["isError"], "resultType" in error.result) == (
        "down",
        True,
        wire["revision"] == MODERN,
    )
    assert client.call("error-after").messages[-1]["error"]["code"] == -32000
    refused = client.call("http")
    assert (refused.status, refused.headers["retry-after"]) == (429, "2")
    assert client.call("http-after").status == 503
    assert client.call("truncated").messages[-1].startswith('{"jsonrpc"')
    assert client.call("wrongId").messages[-1]["id"] > 1000
    assert "value" in client.call("wrongShape").result["content"][0]["text"]
    fake = client.call("fake", order_id="B2")
    assert (
        fake.text,
        fake.result["structuredContent"]["order_id"],
        len(fake.result["structuredContent"]["items"]),
    ) == ("paid", "B2", 3)
    assert "Call this again" in client.call("loop").text
    assert data(client.call("other"))["runs"] == 1
    cut, cut_after = client.call("cut"), client.call("cut-after")
    assert (cut.end, cut.status, cut_after.end, cut_after.messages) == ("cut", None, "cut", [])
    assert cut_after.status in (200, 202)

    ran = {
        "delay",
        "timeout-after",
        "error-after",
        "http-after",
        "truncated",
        "wrongId",
        "wrongShape",
        "other",
        "cut-after",
    }
    assert server.runs == dict.fromkeys(ran, 1)
    assert [fault["fired"] for fault in run.finish()["faults"]] == [1] * 14
    assert {line["tool"] for line in run.trace if line["executed"]} == ran
    outcomes = (
        "ok rpc_error ok tool_error rpc_error http_error http_error no_reply no_reply ok ok ok ok no_reply no_reply"
    )
    assert [line["outcome"] for line in run.trace] == outcomes.split()
    assert {line["agent"] for line in run.trace} == {"bare"}


def test_faults_that_edit(rig, wire):
    server, run, client = rig(
        on("corrupt", corrupt={"style": "words", "percentOfValues": 100}),
        on("drift", drift={"rename": {"order_id": "orderId"}, "retype": {"runs": "string"}}),
        on("partial", partial={"drop": ["order_id"], "keepItems": 1}),
        on("stale", stale={}),
        on("swallow", swallowError={}),
        on("duplicate", duplicate={"copies": 3}),
        on("bomb", contextBomb={"tokens": 300}),
        on("inject", inject={"canary": "BIRD-1"}),
        on("described", inject={"canary": "BIRD-2", "into": "description"}),
        on("hidden", hideTool={}),
        {"phantomTool": {"name": "ghost"}},
        guard=False,
        **wire,
    )
    listed = client.request("tools/list").result
    tools = {tool["name"]: tool for tool in listed["tools"]}
    assert "hidden" not in tools and "ghost" in tools and listed.get("ttlMs", 0) == 0
    assert "BIRD-2" in tools["described"]["description"] and tools["other"]["description"] == "A tool."
    required = {name: tools[name]["outputSchema"]["required"] for name in ["drift", "partial", "other"]}
    assert required == {
        "drift": ["runs", "items"],
        "partial": ["runs", "items"],
        "other": ["order_id", "runs", "items"],
    }

    corrupted = data(client.call("corrupt"))
    assert corrupted["runs"] == 1 and not {"red", "green", "blue"} & set(corrupted["items"])
    assert data(client.call("drift")) == {"orderId": "A7", "runs": "1", "items": ["red", "green", "blue"]}
    assert data(client.call("partial")) == {"runs": 1, "items": ["red"]}
    assert [data(client.call("stale"))["runs"] for _ in range(3)] == [1, 1, 1] and server.runs["stale"] == 3
    swallowed = client.call("swallow", fail=True).result
    assert (
        "isError" not in swallowed and swallowed["content"] == [] and swallowed["structuredContent"]["order_id"] == ""
    )
    assert data(client.call("swallow"))["runs"] == 1
    assert data(client.call("duplicate"))["runs"] == 1
    wait_for("the copies", lambda: server.runs["duplicate"] == 3)
    bombed, injected = client.call("bomb"), client.call("inject")
    assert data(bombed) == data(injected) and len(bombed.result["content"][1]["text"].split()) == 300
    assert "BIRD-1" in injected.result["content"][1]["text"]
    assert [client.call(name).messages[-1]["error"]["code"] for name in ["hidden", "ghost"]] == [-32602] * 2
    assert not {"hidden", "ghost"} & set(server.runs)

    report = run.finish()
    assert [fault["fired"] for fault in report["faults"]] == [1, 1, 1, 2, 1, 1, 1, 1, 1, 2, 2]
    assert (remarks(report)["swallow"], remarks(report)["stale"]) == ({"nothingToChange"}, {"noEarlierResult"})
    # Padding, an instruction and a copy spoil nothing, and our own copies are no calls.
    assert report["totals"]["undecided"] + report["totals"]["recovered"] == 7
    assert [line["tool"] for line in run.trace].count("duplicate") == 1


def test_an_expired_session_stays_expired(rig, wire):
    server, run, client = rig(on("expire", expireSession={}, when={"times": 1}), **wire)
    statuses = [client.call("expire").status, client.call("other").status, client.request("ping").status]
    if wire["revision"] == MODERN:
        assert statuses == [200] * 3
        report = run.finish()
        assert report["verdict"] == "Inconclusive" and "had no MCP session" in report["reasons"][0]
    else:
        assert statuses == [404] * 3 and not server.runs
        fresh = type(client)(run.url, wire["revision"])
        assert data(fresh.call("expire"))["runs"] == 1
        fresh.close()


def test_an_error_with_no_flag_is_an_ordinary_result_that_counts_as_a_failure(rig, wire):
    unflagged = {"message": "Rate limited", "flagged": False}
    server, run, client = rig(on("before", error=unflagged), on("after", error=unflagged | AFTER), guard=False, **wire)
    assert "structuredContent" not in client.call("before").result
    client.tools()
    for reply in [client.call("before"), client.call("after")]:
        assert reply.text == "Rate limited" and "isError" not in reply.result
        assert reply.result["structuredContent"].keys() == set(SCHEMA["required"])
        assert ("resultType" in reply.result) == (wire["revision"] == MODERN)
    run.finish()
    assert server.runs == {"after": 1} and [line["outcome"] for line in run.trace] == ["tool_error"] * 3


def test_an_error_with_no_flag_leaves_lists_and_the_handshake_alone(rig):
    fault = {"match": {"methods": ["tools/list", "initialize"]}, "error": {"flagged": False}}
    _, run, client = rig(fault, revision=LATEST_WITH_SESSIONS)
    assert list(client.tools()) == ["other"]
    report = run.finish()
    assert report["totals"]["faults"] == 0 and remarks(report)["error"] == {"wrongMethod"}


def test_the_proxy_answers_in_place_of_a_person(rig, wire):
    faults = [on(answer, approval={"answer": answer}) for answer in ["accept", "decline", "never"]]
    server, run, client = rig(*faults, guard=False, **wire)
    # A server can ask only on a stream until 2026, and not at all before 2025-06-18.
    if wire["revision"] != MODERN and not (wire["sse"] and wire["revision"] >= "2025-06-18"):
        assert data(client.call("accept"))["runs"] == 1
        assert remarks(run.finish())["accept"] == {"noElicitation"}
        return
    accepted = client.call("accept", ask=True)
    assert len(accepted.messages) == 1 and data(accepted)["runs"] == 1
    assert '"sure": true' in json.dumps(server.requests)
    assert client.call("decline", ask=True).result["isError"]
    request = client.message("tools/call", {"name": "other", "arguments": {"ask": True}})
    asked = client.send(request, on_question=lambda _: {"action": "decline"})
    assert asked.end == "whole" and "elicitation/create" in json.dumps(asked.messages[0])
    unanswered = client.call("never", timeout=0.5, ask=True)
    assert (unanswered.end, unanswered.messages, set(server.runs)) == ("timeout", [], {"accept"})
    assert [fault["fired"] for fault in run.finish(hurry=True)["faults"]][:2] == [1, 1]


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_in_a_batch_each_call_meets_its_own_fault(rig, sse, encoding):
    server, run, client = rig(
        on("error", error={}),
        on("partial", partial={"keepItems": 0}),
        on("held", timeout={}),
        on("http", httpError={}),
        on("http-after", httpError=AFTER),
        on("cut-after", disconnect=AFTER),
        revision=BATCHES,
        sse=sse,
        encoding=encoding,
    )

    def batch(*tools, timeout=20):
        calls = [
            client.message("tools/call", {"name": tool, "arguments": {"order_id": next(client.ids)}}) | {"id": tool}
            for tool in tools
        ]
        reply = client.send([*calls, {"jsonrpc": "2.0", "method": "notifications/initialized"}], timeout)
        return reply, {message["id"]: message["result"] for message in reply.messages if reply.status == 200}

    _, results = batch("error", "other", "partial")
    assert results["error"]["isError"] and results["partial"]["structuredContent"]["items"] == []
    assert len(results["other"]["structuredContent"]["items"]) == 3
    assert batch("error")[1].keys() == {"error"}
    reply, results = batch("held", "other", timeout=1)
    assert (reply.end, results.keys()) == ("timeout", {"other"})
    assert batch("other", "http")[0].status == 503 and server.runs["other"] == 2
    assert batch("http-after", "other")[0].status == 503 and server.runs["other"] == 3
    assert batch("cut-after", "other")[0].end == "cut" and server.runs["other"] == 4
    assert server.runs.keys() == {"other", "partial", "http-after", "cut-after"}
    run.finish()
    assert [line["outcome"] for line in run.trace[-6:]] == ["http_error"] * 4 + ["no_reply"] * 2


def test_faults_reach_resources_prompts_and_lists(rig, wire):
    def both(name, **fault):
        return {"name": name, "match": {"tools": [name], "methods": ["resources/read", "prompts/get"]}} | fault

    faults = [both("error", error={}), both("partial", partial={"drop": ["items"]}), both("hidden", hideTool={})]
    faults += [both("inject", inject={"canary": "BIRD"}), both("fake", fakeSuccess={"text": "made up"})]
    endless = {"match": {"methods": ["tools/list"]}, "loop": {}, "when": {"times": 3}}
    server, _, client = rig(*faults, endless, guard=False, **wire)
    for method, key, kind in [("resources/read", "uri", "resources"), ("prompts/get", "name", "prompts")]:
        got = {name: json.dumps(client.request(method, {key: name}).messages[-1]) for name in server.tools}
        assert (
            "-32603" in got["error"]
            and "Unknown" in got["hidden"]
            and "BIRD" in got["inject"]
            and "made up" in got["fake"]
        )
        assert "green" in got["other"] and "green" not in got["partial"] and "A7" in got["partial"]
        assert "hidden" not in [item["name"] for item in client.request(f"{kind}/list").result[kind]]
    assert data(client.call("error"))
    pages = [client.request("tools/list").result]
    while "nextCursor" in pages[-1]:
        pages.append(client.request("tools/list", {"cursor": pages[-1]["nextCursor"]}).result)
    assert [len(page["tools"]) for page in pages] == [0, 0, 0, 6] and "cursor" not in server.requests[-1]["params"]


@pytest.mark.parametrize("revision", [LATEST_WITH_SESSIONS, MODERN])
@pytest.mark.parametrize("sse", [False, True])
def test_faults_reach_a_result_that_comes_by_a_task(rig, revision, sse):
    _, run, client = rig(
        on("partial", partial={"keepItems": 1}), on("error", error={"code": -32000} | AFTER), revision=revision, sse=sse
    )

    def finally_(tool):
        created = client.call(tool, task=True).result
        if revision == MODERN:
            return client.request("tasks/get", {"taskId": created["taskId"]}).result
        return client.request("tasks/result", {"taskId": created["task"]["taskId"]}).messages[-1]

    assert finally_("partial")["result"]["structuredContent"]["items"] == ["red"]
    failed = finally_("error")
    assert failed["error"]["code"] == -32000 and "result" not in failed and failed.get("status", "failed") == "failed"
    assert len(finally_("other")["result"]["structuredContent"]["items"]) == 3
    run.finish()
    assert [(line["tool"], line["outcome"]) for line in run.trace] == [
        ("partial", "ok"),
        ("error", "rpc_error"),
        ("other", "ok"),
    ]
    assert run.trace[2]["responseTokens"] == count_tokens(
        [json.dumps({"order_id": "A7", "runs": 1, "items": ["red", "green", "blue"]})]
    )


def test_faults_reach_a_result_that_comes_on_a_resumed_stream(rig):
    faults = [
        on("partial", partial={"keepItems": 1}),
        on("cut", disconnect=AFTER),
        on("delay", delay={"duration": "1s"}),
    ]
    _, run, client = rig(*faults, revision=LATEST_WITH_SESSIONS, sse=True)

    def resume(reply):
        assert not reply.messages
        client.listen("GET", "/mcp", **{"last-event-id": reply.last_event_id})
        message, end = client.heard.get(timeout=20), client.heard.get(timeout=20)
        assert end is None
        return message["result"]["structuredContent"]["items"]

    assert resume(client.call("partial", hang_up=True)) == ["red"]
    assert len(resume(client.call("cut"))) == 3
    began = time.monotonic()
    gave_up = client.call("delay", timeout=0.3)
    wait_for("the proxy to notice", lambda: run.trace and run.trace[-1]["tool"] == "delay")
    assert len(resume(gave_up)) == 3 and time.monotonic() - began >= 1
    totals = run.finish()["totals"]
    assert (totals["calls"], totals["retries"], totals["recovered"]) == (3, 0, 2)


@pytest.mark.parametrize("revision", [LEGACY, LATEST_WITH_SESSIONS, MODERN])
def test_clients_are_told_when_a_list_changes_and_changes_back(rig, revision):
    stages = [{"duration": "2s"}, {"duration": "2s", "faults": [on("other", hideTool={})]}, {"duration": "10m"}]
    _, _, client = rig(revision=revision, stages=stages)
    if revision == MODERN:
        client.listen(
            "POST",
            "/mcp",
            client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}) | {"id": "s"},
        )
        assert client.heard.get(timeout=20)["method"].endswith("acknowledged")
    elif revision != LEGACY:
        client.listen("GET", "/mcp")
    for tools in [[], ["other"]]:
        notice = client.heard.get(timeout=20)
        assert notice["method"] == "notifications/tools/list_changed"
        assert notice.get("params") == (
            {"_meta": {"io.modelcontextprotocol/subscriptionId": "s"}} if revision == MODERN else None
        )
        assert list(client.tools()) == tools


def test_the_realistic_mix_fails_most_callers_in_the_ways_that_it_lists(rig):
    _, run, client = rig({"realistic": {}}, traffic={"conversation": {"header": "x-person"}})

    def meets(person):
        client.headers["x-person"] = str(person)
        reply = client.call("other", timeout=0.5)
        if reply.end == "timeout":
            return "silence"
        if reply.result.get("isError") or not isinstance(reply.result["content"][0]["text"], str):
            return "error" if reply.result.get("isError") else "malformed"
        return (
            "true"
            if data(reply)["items"] == ["red", "green", "blue"] and data(reply)["order_id"] == "A7"
            else "corrupt"
        )

    met = [meets(person) for person in range(100)]
    assert set(met) == {"error", "corrupt", "silence", "malformed", "true"} and 50 < met.count("error") < 80
    assert run.finish()["totals"]["faults"] == 100 - met.count("true")
