"""The fast lane: it relays the very bytes, and hands a connection over with no call lost or counted twice."""

import queue
import random
import socket
import struct
import threading

import pytest

from harness.experiments import experiment, on
from harness.raw import STREAM, call, chunk, connect, post, reply
from harness.server import raw_server, read_message

RESULT = b'{"id":1,"result":{"content":[{"type":"text","text":"hello"}]}}'
JSON = b"Content-Type: application/json\r\n"


@pytest.fixture
def link(stack, start):
    """A run, a client's socket to it, and the server's end of that connection."""
    accepted, done = queue.Queue(), threading.Event()
    url = stack.enter_context(raw_server(lambda connection: accepted.put(connection) or done.wait()))
    stack.callback(done.set)
    run = start(experiment(on("flaky", error={}, when={"times": 1})), url)
    # The run has seen that the server can be reached.
    assert accepted.get(timeout=30).recv(1) == b""
    client, server = stack.enter_context(connect(run.url)), accepted.get(timeout=30)
    server.settimeout(30)
    return run, client, server


def passes(data, sender, receiver, rng=None):
    cuts = sorted(rng.sample(range(len(data)), 5)) if rng else []
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        sender.sendall(data[start:end])
    with receiver.makefile("rb") as received:
        return received.read(len(data)) == data


def outcomes(run):
    assert run.finish()["unread"] == {}
    return [line["outcome"] for line in run.trace]


def test_every_framing_arrives_byte_for_byte_on_one_connection(link):
    run, client, server = link
    chunks = b"5 ;a=b\r\n%s\r\n%s0\r\nX-Sum:7\r\n\r\n" % (RESULT[:5], chunk(RESULT[5:]))
    responses = [
        reply(RESULT, headers=b"X-Odd:  a \r\nx-odd:b\r\n"),
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + reply(RESULT),
        b"HTTP/1.1 200\r\n%sTransfer-Encoding: Chunked\r\n\r\n%s" % (JSON, chunks),
        STREAM + chunk(b"data: %s\n\n" % RESULT) + b"0\r\n\r\n",
        b"HTTP/1.1 429 Slow Down\r\nRetry-After: 3\r\nContent-Length: 0\r\n\r\n",
    ]
    rng = random.Random(1)
    for response in responses * 10:
        assert passes(post(call("other"), b"X-Odd:a \r\n"), client, server) and passes(response, server, client, rng)
    assert passes(post(call("other")), client, server)
    assert passes(b"HTTP/1.0 200 OK\r\n%s\r\n%s" % (JSON, RESULT), server, client)
    server.close()
    assert client.recv(1) == b""
    assert outcomes(run) == ["ok", "ok", "ok", "ok", "http_error"] * 10 + ["ok"]
    assert run.trace[4]["retryAfterMs"] == 3000


def test_a_faulted_call_takes_its_one_turn_and_the_connection_goes_on(link):
    run, client, server = link
    assert passes(post(call("other")), client, server) and passes(reply(RESULT), server, client)
    client.sendall(post(call("flaky")))
    assert b'"isError":true' in read_message(client)[1]
    assert passes(post(call("flaky")), client, server) and passes(reply(RESULT), server, client)
    assert outcomes(run) == ["ok", "tool_error", "ok"]


@pytest.mark.parametrize("together", [True, False])
def test_a_request_that_is_sent_early_waits_its_turn(link, together):
    run, client, server = link
    first, second = post(call("other")), post(call("other", b'{"n":2}'))
    client.sendall(first + second * together)
    assert b"".join(read_message(server)) == first
    client.sendall(second * (not together))
    assert passes(reply(RESULT), server, client) and b"".join(read_message(server)) == second
    assert passes(reply(RESULT), server, client) and outcomes(run) == ["ok", "ok"]


def test_the_server_may_answer_a_request_that_has_only_begun(link):
    _, client, server = link
    assert passes(post(b"a long upload").replace(b"application/json", b"text/plain")[:-5], client, server)
    assert passes(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", server, client)


@pytest.mark.parametrize("begun", [b"", STREAM + chunk(b": working\n\n")])
def test_a_client_that_leaves_is_seen_to_by_the_server(link, begun):
    run, client, server = link
    assert passes(post(call("other")), client, server) and passes(begun, server, client)
    client.close()
    assert server.recv(1) == b"" and outcomes(run) == ["no_reply"]


@pytest.mark.parametrize("response", [b"not HTTP\r\n\r\n", STREAM + b"no size\r\n"])
def test_a_response_that_cannot_be_followed_arrives_and_ends_the_connection(link, response):
    run, client, server = link
    assert passes(post(call("other")), client, server) and passes(response, server, client)
    assert client.recv(1) == b"" and outcomes(run) == ["no_reply"]


def test_a_reset_does_not_pass_for_the_end_of_a_body(link):
    run, client, server = link
    assert passes(post(call("other")), client, server) and passes(b"HTTP/1.1 200 OK\r\n%s\r\n{" % JSON, server, client)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    server.close()
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert outcomes(run) == ["no_reply"]
