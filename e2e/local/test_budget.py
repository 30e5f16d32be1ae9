"""Replies that faults hold or pad share one memory budget. Past it a fault is skipped, and no reply is lost."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import Client
from harness.experiments import experiment
from harness.raw import STREAM, chunk, reply
from harness.run import remarks
from harness.server import raw_server, read_message

# Holds stop at 32 MiB, which 40 of the first overfill, and 12 of the second.
MEGABYTE = "word " * 200_000
PADDING = {"contextBomb": {"tokens": 1_000_000}}
HOLD = {"delay": {"duration": "2s"}}


@pytest.fixture(params=["json", "sse"])
def answering(stack, request):
    """Starts a server that answers with this text, once it has that many calls to answer together."""

    def answering(text, together):
        everyone = threading.Barrier(together, timeout=30)

        def handle(connection):
            call = json.loads(read_message(connection)[1])
            body = json.dumps({"id": call["id"], "result": {"content": [{"type": "text", "text": text}]}}).encode()
            everyone.wait()
            as_event = STREAM + chunk(b"data: %s\n\n" % body) + b"0\r\n\r\n"
            connection.sendall(as_event if request.param == "sse" else reply(body))

        return stack.enter_context(raw_server(handle))

    return answering


def contents(run, calls, at_once):
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda n: Client(run.url).call("get_scan", n=n).result["content"], range(calls)))


def test_a_reply_that_there_is_no_room_to_hold_goes_out_at_once(start, answering):
    run = start(experiment(HOLD, guard=False), answering(MEGABYTE, together=40))
    assert all(content == [{"type": "text", "text": MEGABYTE}] for content in contents(run, 40, at_once=40))
    report = run.finish()
    assert 0 < report["faults"][0]["fired"] < 40 and "atCapacity" in remarks(report)["delay"]


def test_padding_counts_towards_what_is_held(start, answering):
    run = start(experiment(PADDING, HOLD, guard=False), answering("true", together=12))
    replies = contents(run, 12, at_once=12)
    assert [content[0]["text"] for content in replies] == ["true"] * 12
    report = run.finish()
    assert report["faults"][0]["fired"] == sum(len(content) == 2 for content in replies)
    assert 0 < sum(line["faults"] == ["contextBomb", "delay"] for line in run.trace) < 12
    assert set().union(*remarks(report).values()) == {"atCapacity"}


def test_a_reply_that_has_gone_out_gives_its_room_back(start, answering):
    run = start(experiment(PADDING, {"delay": {"duration": "1ms"}}, guard=False), answering("true", together=1))
    assert [len(content) for content in contents(run, 12, at_once=1)] == [2] * 12
    assert [fault["fired"] for fault in run.finish()["faults"]] == [12, 12]
