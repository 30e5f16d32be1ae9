"""Messages that are larger than a socket's buffers, or than the proxy will read, still arrive whole."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.experiments import experiment, on
from harness.link import open_link, passes, receive
from harness.raw import call, post, reply, unchunked
from harness.server import read_message


@pytest.fixture
def link(stack, start):
    return open_link(stack, start, experiment(on("delayed", delay={"duration": "1ms"}), guard=False))


def test_a_server_that_answers_early_still_gets_the_whole_request(link):
    _, client, server = link
    request = post(call("other", b'{"text":"%s"}' % (b"x" * (10 << 20))))
    with ThreadPoolExecutor() as pool:
        pool.submit(client.sendall, request)
        opening = receive(server, 100)
        assert passes(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n", server, client)
        assert opening + receive(server, len(request) - 100) == request


def test_a_compressed_event_that_is_too_large_for_its_fault_arrives_unread(link):
    run, client, server = link
    event = b'data: {"id":1,"result":{"content":[{"type":"text","text":"%s"}]}}\n\n' % (b"x" * (17 << 20))
    assert passes(post(call("delayed")), client, server)
    server.sendall(reply(gzip.compress(event), b"text/event-stream", b"Content-Encoding: gzip\r\n"))
    assert unchunked(read_message(client)[1]) == event
    assert run.finish()["unread"] == {"too_large": 1}
