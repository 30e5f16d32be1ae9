"""`timeout.progressEvery`: a call that shows signs of life for ever, and never ends."""

import pytest

from harness.client import BATCHES, LATEST_WITH_SESSIONS, LEGACY, MODERN
from harness.experiments import on
from harness.programs import wait_for

ENDLESS = {"progressEvery": "10ms"}
AFTER = {"afterExecution": True}
WIRES = [(LEGACY, True, None), (LATEST_WITH_SESSIONS, False, None), (LATEST_WITH_SESSIONS, True, "gzip")]
WIRES += [(MODERN, False, "gzip"), (MODERN, True, None)]


@pytest.fixture(params=WIRES, ids=lambda wire: f"{wire[0]}-{'sse' if wire[1] else 'json'}-{wire[2]}")
def wire(request):
    return dict(zip(["revision", "sse", "encoding"], request.param, strict=True))


def asking(client, token, tool="slow", **arguments):
    return client.message("tools/call", {"name": tool, "arguments": arguments, "_meta": {"progressToken": token}})


def heard(client):
    """The next message. On the older HTTP+SSE, the POST's own body and its end are heard too."""
    while not isinstance(message := client.heard.get(timeout=20), dict):
        pass
    return message


def progress(notices, token):
    assert {(notice["method"], notice["params"]["progressToken"]) for notice in notices} == {
        ("notifications/progress", token)
    }
    return [notice["params"]["progress"] for notice in notices]


def increases(values):
    return values == sorted(set(values))


@pytest.mark.parametrize("runs", [False, True])
def test_progress_goes_on_until_the_fault_ends(rig, wire, runs):
    server, run, client = rig(on("slow", timeout=ENDLESS | {"afterExecution": runs}), **wire)
    client.listen("POST", client.path, asking(client, 'a "token"'))
    assert increases(progress([heard(client) for _ in range(10)], 'a "token"'))
    report = run.finish()
    while "method" in (last := heard(client)):
        pass
    assert ("result" if runs else "error") in last
    assert server.runs["slow"] == runs and report["totals"]["faults"] == 1


def test_progress_goes_on_from_where_the_servers_own_stopped(rig):
    server, _, client = rig(on("slow", timeout=ENDLESS | AFTER), sse=True)

    def far_along(request):
        notice = {"progressToken": 7, "progress": 80.5, "total": 100}
        yield {"jsonrpc": "2.0", "method": "notifications/progress", "params": notice}
        yield {"jsonrpc": "2.0", "id": request["id"], "result": {"content": []}}

    server.messages_for = far_along
    client.listen("POST", "/mcp", asking(client, 7))
    values = progress([heard(client) for _ in range(10)], 7)
    assert 80.5 in values[:-1] and increases(values)


def test_it_is_a_plain_timeout_for_a_call_that_cannot_take_progress(rig):
    _, run, client = rig(on("slow", timeout=ENDLESS | {"max": "200ms"}))
    unasked = client.call("slow")
    client.headers["accept"] = "application/json"
    no_stream = client.send(asking(client, 7))
    for reply in [unasked, no_stream]:
        assert [message["error"]["code"] for message in reply.messages] == [-32603]
    assert no_stream.headers["content-type"] == "application/json" and run.finish()["totals"]["faults"] == 2


def test_in_a_batch_the_other_calls_are_answered_meanwhile(rig):
    _, _, client = rig(on("slow", timeout=ENDLESS), revision=BATCHES)
    client.listen("POST", "/mcp", [asking(client, "held"), asking(client, "free", "other") | {"id": "free"}])
    while "method" in (answer := heard(client)):
        pass
    assert answer["id"] == "free" and increases(progress([heard(client) for _ in range(3)], "held"))


@pytest.mark.parametrize("how", ["cancels", "leaves"])
def test_a_client_that_gives_up_had_no_reply(rig, how):
    server, run, client = rig(on("slow", timeout=ENDLESS), revision=LATEST_WITH_SESSIONS)
    client.listen("POST", "/mcp", request := asking(client, 7))
    assert progress([heard(client)], 7)
    if how == "cancels":
        client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}})
    else:
        client.close()
    [line] = wait_for("the record", lambda: run.trace)
    assert line["outcome"] == "no_reply" and not server.runs
