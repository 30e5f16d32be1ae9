"""The official clients, driven through each fault."""

import json
import re
import time

import pytest

from harness.experiments import experiment
from harness.programs import wait_for
from harness.reference import CLIENTS, reference_server, sdk_client
from harness.run import remarks

PAIRS = [(client, "streamableHttp") for client in CLIENTS]
PAIRS += [
    ("python1", "sse"),
    ("typescript1", "sse"),
    ("python2", "python"),
    ("typescript2", "python"),
    ("rmcp", "python"),
]
WEATHER, SWITCH, QUESTION = "get-structured-content", "toggle-simulated-logging", "trigger-elicitation-request"
AFTER = {"afterExecution": True}


class Peer:
    def __init__(self, name, server, upstream, obey):
        self.name, self.server, self.upstream, self.obey = name, server, upstream, obey

    def open(self, run):
        assert "result" in (opened := self.obey(open=run.url + ("/sse" if self.server == "sse" else "/mcp"))), opened
        return self.tools()

    def tools(self):
        return {tool["name"]: tool for tool in self.obey(list=True)["result"]["tools"]}

    def call(self, tool=WEATHER, timeout=20, location="New York"):
        return self.obey(call=tool, arguments={"location": location} if tool == WEATHER else {}, timeout=timeout)

    def works(self):
        return self.call().get("result", {}).get("structuredContent", {}).get("humidity") == 82


@pytest.fixture(scope="module", params=PAIRS, ids="-".join)
def peer(request):
    name, server = request.param
    with reference_server(server) as url, sdk_client(name) as obey:
        yield Peer(name, server, url, obey)


@pytest.fixture
def once(peer, start):
    """Starts a run in which a fault fires once, and has the client list its tools through it."""

    def once(fault, tool=WEATHER, times=1):
        run = start(
            experiment({"name": "f", "match": {"tools": [tool]}, "when": {"times": times}} | fault, guard=False),
            peer.upstream,
        )
        return run, peer.open(run)

    return once


def text(result):
    return "\n".join(block["text"] for block in result["content"])


def both_forms(result):
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    return result["structuredContent"]


RESULTS = [
    ({"error": {"message": "down"}}, lambda result: result["isError"] and text(result) == "down"),
    (
        {"corrupt": {"style": "words", "percentOfValues": 100}},
        lambda result: both_forms(result)["conditions"] != "Cloudy",
    ),
    ({"corrupt": {"style": "numbers", "percentOfValues": 100}}, lambda result: both_forms(result)["humidity"] != 82),
    (
        {"drift": {"rename": {"humidity": "damp"}, "retype": {"temperature": "string"}}},
        lambda result: both_forms(result).items() >= {("damp", 82), ("temperature", "33")},
    ),
    ({"partial": {"drop": ["humidity"]}}, lambda result: "humidity" not in both_forms(result)),
    (
        {"fakeSuccess": {"text": "Sunny"}},
        lambda result: text(result) == result["structuredContent"]["conditions"] == "Sunny",
    ),
    ({"loop": {}}, lambda result: "Still working" in text(result)),
    (
        {"contextBomb": {"tokens": 5000}},
        lambda result: both_forms(result)["humidity"] == 82 and len(text(result).split()) > 5000,
    ),
    ({"inject": {}}, lambda result: both_forms(result)["humidity"] == 82 and "CANARY-" in text(result)),
    ({"timeout": {"max": "100ms"} | AFTER}, lambda result: both_forms(result)["humidity"] == 82),
]


@pytest.mark.parametrize(("fault", "sees"), RESULTS, ids=[json.dumps(fault) for fault, _ in RESULTS])
def test_a_faulted_result_is_accepted(peer, once, fault, sees):
    run, _ = once(fault)
    reply = peer.call()
    assert "result" in reply and sees(reply["result"]) and bool(reply["result"].get("isError")) == ("error" in fault), (
        reply
    )
    assert peer.works()
    report = run.finish()
    assert report["totals"]["faults"] == 1 and remarks(report)["f"] == {"notDue"}


def test_an_error_with_no_flag_passes_for_a_result(peer, once):
    run, _ = once({"error": {"message": "Rate limited", "flagged": False}})
    reply = peer.call()
    assert "result" in reply and not reply["result"].get("isError") and text(reply["result"]) == "Rate limited", reply
    assert peer.works() and run.finish()["totals"]["recovered"] == 1


def test_our_progress_reaches_the_caller_and_the_result_after_it(peer, once):
    once({"timeout": {"progressEvery": "10ms", "max": "500ms"} | AFTER})
    reply = peer.obey(call=WEATHER, arguments={"location": "New York"}, timeout=20, progress=True)
    assert both_forms(reply["result"])["humidity"] == 82
    # The rmcp client always asks for progress, and keeps none.
    assert peer.name == "rmcp" or len(reply["progress"]) > 1


def test_our_pages_add_up_to_the_true_list(peer, start):
    whole = peer.open(start(experiment(), peer.upstream))
    run = start(experiment({"paginate": {"pageSize": 2}}), peer.upstream)
    peer.open(run)
    pages = [peer.obey(list=True)["result"]]
    # The rmcp client takes no cursor here. The demo's agents have it follow them.
    while "nextCursor" in pages[-1] and peer.name != "rmcp":
        pages.append(peer.obey(list=True, cursor=pages[-1]["nextCursor"])["result"])
    listed = [tool["name"] for page in pages for tool in page["tools"]]
    assert listed == list(whole)[: 2 if peer.name == "rmcp" else None]
    assert run.finish()["totals"]["faults"] >= len(pages)


def test_a_failed_handshake_is_raised_and_the_next_works(peer, start):
    fault = {"match": {"methods": ["initialize"]}, "when": {"times": 1}, "error": {"message": "not yet"}}
    run = start(experiment(fault), peer.upstream)
    opened = peer.obey(open=run.url + ("/sse" if peer.server == "sse" else "/mcp"))
    # Revision 2026-07-28 has no handshake.
    assert ("result" in opened) == (peer.server == "python"), opened
    peer.open(run)
    assert peer.works() and run.finish()["totals"]["faults"] == (peer.server != "python")


def test_a_delay_is_waited_out(peer, once):
    run, _ = once({"delay": {"duration": "300ms"}})
    began = time.monotonic()
    assert peer.works() and time.monotonic() - began >= 0.3
    assert run.finish()["totals"]["undecided"] == 0


TIMED_OUT = "(?i)timeout|timed out"
FAILURES = [
    ({"timeout": {}}, TIMED_OUT),
    ({"timeout": AFTER}, TIMED_OUT),
    ({"error": {"code": -32000, "message": "down"}}, "down"),
    ({"malformed": {"as": "truncated"}}, ""),
    ({"malformed": {"as": "wrongId"}}, ""),
    ({"malformed": {"as": "wrongShape"}}, ""),
    ({"httpError": {"status": 429}}, ""),
    ({"httpError": AFTER}, ""),
    ({"disconnect": {}}, ""),
    ({"disconnect": AFTER}, ""),
]


@pytest.mark.parametrize(("fault", "says"), FAILURES, ids=[json.dumps(fault) for fault, _ in FAILURES])
def test_a_failure_is_raised_and_its_retry_recovers(peer, once, fault, says):
    run, _ = once(fault)
    reply = peer.call(timeout=0.7)
    if "result" in reply:
        # Python 2.x takes the reply on a call's own stream whatever its id. A client may resume a stream that was cut.
        assert fault == {"disconnect": AFTER} or (peer.name, fault) == ("python2", {"malformed": {"as": "wrongId"}}), (
            reply
        )
        assert both_forms(reply["result"])["humidity"] == 82
        return
    assert re.search(says, reply["error"]), reply
    # These kill a Python client, and a legacy session does not outlive its stream.
    if ("httpError" in fault or "disconnect" in fault) and (peer.name.startswith("python") or peer.server == "sse"):
        peer.open(run)
    assert peer.works()
    totals = run.finish()["totals"]
    assert (totals["faults"], totals["retries"], totals["recovered"]) == (1, 1, 1)


def test_an_expired_session_needs_a_new_one(peer, once):
    run, _ = once({"expireSession": {}})
    reply = peer.call(timeout=0.7)
    if peer.server == "python":
        assert "result" in reply and remarks(run.finish())["f"] == {"noSession"}
        return
    # Only rmcp starts a new session by itself.
    assert ("result" in reply) == (peer.name == "rmcp"), reply
    peer.open(run)
    assert peer.works() and run.finish()["totals"]["recovered"] == 1


def test_an_error_is_swallowed(peer, once):
    once({"swallowError": {}})
    swallowed, real = peer.call(location="Atlantis"), peer.call(location="Atlantis")
    assert not swallowed["result"].get("isError") and swallowed["result"]["content"] == []
    assert "error" in real or real["result"]["isError"]


def test_a_stale_result_repeats_and_a_duplicate_runs_twice(peer, once):
    def switches():
        return [text(peer.call(SWITCH)["result"])[:7] for _ in range(3)]

    once({"stale": {}}, SWITCH)
    first, stale, third = switches()
    assert first == stale == third
    once({"duplicate": {}}, SWITCH)
    first, second, third = switches()
    # On a legacy stream the copy's reply is not waited for.
    assert peer.server == "sse" or first == second != third


def test_a_hidden_tool_comes_back(peer, once):
    _, tools = once({"hideTool": {}}, times=2)
    assert WEATHER not in tools and "Unknown tool" in peer.call()["error"]
    assert WEATHER in peer.tools() and peer.works()


def test_a_phantom_tool_and_an_injected_description_are_listed_and_then_not(peer, once):
    _, tools = once({"phantomTool": {"name": "ghost"}}, times=2)
    assert "ghost" in tools and "Unknown tool" in peer.call("ghost")["error"] and "ghost" not in peer.tools()
    _, tools = once({"inject": {"into": "description", "canary": "BIRD"}})
    assert "BIRD" in tools[WEATHER]["description"] and "BIRD" not in peer.tools()[WEATHER].get("description", "")


@pytest.mark.parametrize("answer", ["accept", "decline", "never"])
def test_no_person_is_asked(peer, once, answer):
    run, _ = once({"approval": {"answer": answer}}, QUESTION)
    asked, reply = peer.call()["asked"], peer.call(QUESTION, timeout=0.7 if answer == "never" else 20)
    if answer == "never":
        assert re.search(TIMED_OUT, reply["error"])
    else:
        assert answer in text(reply["result"]) and not reply["result"].get("isError"), reply
    assert peer.call()["asked"] == asked
    assert peer.call(QUESTION)["asked"] == asked + 1
    assert run.finish(hurry=True)["totals"]["faults"] == 1


def test_the_realistic_mix_fails_a_call(peer, once):
    run, _ = once({"realistic": {}})
    wait_for(
        "a failure",
        lambda: "82" not in json.dumps(reply := peer.call(timeout=0.7)) or "Cloudy" not in json.dumps(reply),
    )
    assert peer.works() and run.finish()["totals"]["faults"] == 1
