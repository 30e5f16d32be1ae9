"""Faults on `initialize`."""

import time

import pytest

from harness.client import LATEST_WITH_SESSIONS, LEGACY, Client
from harness.run import remarks

HELLO = {"protocolVersion": LATEST_WITH_SESSIONS, "capabilities": {}, "clientInfo": {"name": "bare", "version": "1"}}
HANDSHAKE = {"match": {"methods": ["initialize"]}}
# A client shakes hands as it is made. The test's own handshake comes next.
SECOND = HANDSHAKE | {"when": {"skip": 1, "times": 1}}


@pytest.fixture(params=[(LEGACY, True), (LATEST_WITH_SESSIONS, False), (LATEST_WITH_SESSIONS, True)], ids=str)
def wire(request):
    return dict(zip(["revision", "sse"], request.param, strict=True))


def handshakes(server):
    return sum(request["method"] == "initialize" for request in server.requests)


# Each fault, what the client sees, and whether the server hears of that handshake.
FAILURES = [
    ({"timeout": {"max": "50ms"}}, lambda reply: reply.messages[-1]["error"]["code"] == -32603, False),
    ({"httpError": {"status": 429}}, lambda reply: reply.status == 429, False),
    ({"disconnect": {}}, lambda reply: reply.end == "cut", False),
    ({"error": {"message": "down"}}, lambda reply: reply.messages[-1]["error"]["message"] == "down", False),
    ({"error": {"afterExecution": True}}, lambda reply: reply.messages[-1]["error"]["code"] == -32603, True),
    ({"malformed": {"as": "truncated"}}, lambda reply: isinstance(reply.messages[-1], str), True),
    ({"malformed": {"as": "wrongId"}}, lambda reply: reply.messages[-1]["id"] > 1000, True),
    ({"expireToken": {}}, lambda reply: reply.status == 401, False),
]


@pytest.mark.parametrize(("fault", "sees", "is_heard"), FAILURES, ids=[str(fault) for fault, _, _ in FAILURES])
def test_a_handshake_fails_and_the_next_works(rig, wire, fault, sees, is_heard):
    # The first handshake has no token, so it takes no turn from a fault that needs one.
    server, run, client = rig((HANDSHAKE if "expireToken" in fault else SECOND) | fault, **wire)
    client.headers["authorization"] = "Bearer old"
    assert sees(reply := client.request("initialize", HELLO)), reply
    again = Client(run.url, wire["revision"], authorization="Bearer new")
    assert again.call("other").result["structuredContent"]["runs"] == 1
    again.close()
    assert handshakes(server) == 2 + is_heard and run.finish()["totals"]["faults"] == 1


def test_a_late_handshake_is_the_true_one(rig):
    _, run, client = rig(HANDSHAKE | {"delay": {"duration": "200ms"}}, revision=LATEST_WITH_SESSIONS, sse=True)
    del client.headers["mcp-session-id"]
    began = time.monotonic()
    reply = client.request("initialize", HELLO)
    assert time.monotonic() - began >= 0.2 and reply.result["serverInfo"]["name"] == "s"
    client.headers["mcp-session-id"] = reply.headers["mcp-session-id"]
    client.call("other")
    run.finish()
    assert [(line["method"], line["agent"], line["faults"]) for line in run.trace] == [
        ("initialize", "bare", ["delay"]),
        ("initialize", "bare", ["delay"]),
        ("tools/call", "bare", []),
    ]


def test_other_faults_leave_the_handshake_alone(rig):
    effects = {kind: {} for kind in ["corrupt", "stale", "fakeSuccess", "duplicate", "loop", "inject", "lateCommit"]}
    effects |= {"contextBomb": {"tokens": 10}, "partial": {"drop": ["serverInfo"]}, "paginate": {"pageSize": 1}}
    faults = [HANDSHAKE | {kind: settings} for kind, settings in effects.items()]
    server, run, client = rig(*faults, revision=LATEST_WITH_SESSIONS, guard=False)
    assert client.request("initialize", HELLO).result == server.result("initialize", HELLO, None)
    assert handshakes(server) == 2 and remarks(run.finish()) == {kind: {"wrongMethod"} for kind in effects}


def test_a_handshake_is_no_call_unless_a_fault_names_it(rig):
    _, run, client = rig({"httpError": {}}, revision=LATEST_WITH_SESSIONS)
    assert client.request("initialize", HELLO).status == 200
    assert run.finish()["totals"]["calls"] == 0 and run.trace == []


def test_the_report_says_that_the_newest_revision_has_no_handshake(rig):
    _, run, client = rig(HANDSHAKE | {"httpError": {}})
    assert client.call("other").status == 200
    assert "2026-07-28" in run.finish()["reasons"][0]
