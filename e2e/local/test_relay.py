"""HTTP/1.1 through the relay: the very bytes arrive and each call counts once, whatever the connection has carried."""

import json
import random
import select
import socket
import struct

import pytest

from harness.experiments import experiment, on
from harness.link import open_link, passes, receive
from harness.raw import STREAM, call, chunk, post, reply, unchunked
from harness.server import read_message

RESULT = b'{"id":1,"result":{"content":[{"type":"text","text":"hello"}]}}'
JSON = b"Content-Type: application/json\r\n"
POST = b"POST /mcp HTTP/1.1\r\nHost: a\r\n" + JSON
CHUNKED = b"Transfer-Encoding: chunked\r\n"
GET = b"GET /mcp HTTP/1.1\r\nHost: a\r\nAccept: text/event-stream\r\n\r\n"
NOT_ALLOWED = b"HTTP/1.1 405 No\r\nContent-Length: 0\r\n\r\n"
FAULTS = [
    on("flaky", error={}, when={"times": 1}),
    on("earlier", error={}),
    on("edited", inject={"canary": "BIRD"}),
    on("delayed", delay={"duration": "50ms"}),
]


@pytest.fixture(params=["fresh", "after a GET", "after a fault"])
def used_link(stack, start, request):
    """Opens a link, and sends on it what came before the test."""

    def used_link(**spec):
        _, client, server = link = open_link(stack, start, experiment(*FAULTS, guard=False, **spec))
        if request.param == "after a GET":
            assert passes(GET, client, server) and passes(NOT_ALLOWED, server, client)
        if request.param == "after a fault":
            client.sendall(post(call("earlier"), b"X-In-Scope: yes\r\n"))
            assert is_tool_error(client)
        return link

    return used_link


@pytest.fixture
def link(used_link):
    """One whose calls the experiment reads."""
    return used_link()


@pytest.fixture(params=[True, False], ids=["read", "unread"])
def is_read(request):
    return request.param


@pytest.fixture
def any_link(used_link, is_read):
    """One whose calls the experiment reads, and one whose calls are outside its traffic."""
    return used_link() if is_read else used_link(traffic={"headers": {"x-in-scope": "yes"}})


def calls(run):
    return [line for line in run.trace if line["tool"] != "earlier"]


def outcomes(run):
    assert run.finish()["unread"] == {}
    return [line["outcome"] for line in calls(run)]


def is_tool_error(client):
    return b'"isError":true' in read_message(client)[1]


def carries_a_call(client, server):
    return passes(post(call("other")), client, server) and passes(reply(RESULT), server, client)


def in_chunks(body):
    return POST + CHUNKED + b"\r\n5;a=b\r\n%s\r\n%s0\r\nX-Sum:7\r\n\r\n" % (body[:5], chunk(body[5:]))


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
    assert calls(run)[4]["retryAfterMs"] == 3000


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


def test_interim_replies_arrive_before_the_server_has_answered(any_link, is_read):
    run, client, server = any_link
    assert passes(post(call("other")), client, server)
    assert passes(b"HTTP/1.1 102 Processing\r\n\r\n", server, client)
    assert passes(b"HTTP/1.1 103 Early Hints\r\nLink: </a>; rel=preload\r\n\r\n", server, client)
    assert passes(reply(RESULT), server, client)
    assert outcomes(run) == ["ok"] * is_read


def test_an_interim_reply_arrives_before_one_that_a_fault_edits(link):
    _, client, server = link
    assert passes(post(call("edited")), client, server)
    assert passes(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", server, client)
    server.sendall(reply(RESULT, headers=b"X-oDD: kept\r\n"))
    head, body = read_message(client)
    assert b"\r\nX-oDD: kept\r\n" in head and b"BIRD" in body


@pytest.mark.parametrize("target", [b'/mcp?where={"a":"b"}&c=[1|2]^`', b"http://tools.example//mcp/../%2f?"])
def test_a_head_keeps_its_target_order_case_and_spaces(any_link, is_read, target):
    run, client, server = any_link
    headers = b"X-B:1\r\nx-a: \t2 \r\nX-b:\r\nX-Latin: \xe9\r\nKeep-Alive: timeout=5\r\nX-Long: %s\r\n" % (
        b"a" * 20_000
    )
    request = post(call("other"), headers).replace(b"/mcp?a=%20b", target)
    assert passes(request, client, server, random.Random(1))
    assert passes(reply(RESULT, headers=headers), server, client, random.Random(1))
    assert outcomes(run) == ["ok"] * is_read


def test_a_query_that_only_mentions_a_session_is_no_legacy_session(link):
    run, client, _ = link
    client.sendall(post(call("flaky")).replace(b"a=%20b", b"browser_session_id=4"))
    assert is_tool_error(client) and outcomes(run) == ["tool_error"]


def test_chunked_bodies_arrive_with_their_trailers(any_link, is_read):
    run, client, server = any_link
    rng = random.Random(1)
    for begun, body in [(b"HTTP/1.1 200 OK\r\n%s%s\r\n" % (JSON, CHUNKED), RESULT), (STREAM, b"data: %s\n\n" % RESULT)]:
        client.sendall(in_chunks(call("other")))
        head, chunks = read_message(server)
        # A call that was read may be cut into other chunks.
        assert is_read or head + chunks == in_chunks(call("other"))
        assert (head, unchunked(chunks)) == (POST + CHUNKED + b"\r\n", call("other"))
        assert chunks.endswith(b"\r\n0\r\nX-Sum:7\r\n\r\n")
        assert passes(begun + chunk(body) + b"0\r\nX-Sum: 7\r\nx-SUM:8\r\n\r\n", server, client, rng)
    assert outcomes(run) == ["ok", "ok"] * is_read


def test_a_chunked_call_meets_its_fault(link):
    run, client, server = link
    client.sendall(in_chunks(call("flaky")))
    assert is_tool_error(client) and carries_a_call(client, server)
    assert outcomes(run) == ["tool_error", "ok"]


CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


def waiting_for_continue(tool):
    return POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(call(tool))


def test_a_client_that_expects_continue_gets_it_once(any_link, is_read):
    run, client, server = any_link
    client.sendall(waiting_for_continue("other"))

    def server_takes_the_head():
        assert receive(server, len(waiting_for_continue("other"))) == waiting_for_continue("other")
        server.sendall(CONTINUE)

    # A proxy that reads the call needs its body before the server may hear of it.
    server_is_first = server in select.select([client, server], [], [], 30)[0]
    if server_is_first:
        server_takes_the_head()
    assert read_message(client)[0].startswith(b"HTTP/1.1 100 ")
    client.sendall(call("other"))
    if not server_is_first:
        server_takes_the_head()
    assert receive(server, len(call("other"))) == call("other") and passes(reply(RESULT), server, client)
    assert outcomes(run) == ["ok"] * is_read


def test_a_call_that_expects_continue_meets_its_fault(link):
    run, client, server = link
    client.sendall(waiting_for_continue("flaky"))
    assert read_message(client)[0].startswith(b"HTTP/1.1 100 ")
    client.sendall(call("flaky"))
    assert is_tool_error(client) and carries_a_call(client, server)
    assert outcomes(run) == ["tool_error", "ok"]


UPGRADE = b"GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
TUNNELS = {
    "upgrade": (UPGRADE, b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"),
    "connect": (b"CONNECT tools.example:443 HTTP/1.1\r\nHost: tools.example:443\r\n\r\n", b"HTTP/1.1 200 Open\r\n\r\n"),
}


@pytest.mark.parametrize("kind", TUNNELS)
def test_a_tunnel_carries_any_bytes_until_both_sides_have_closed(any_link, kind):
    _, client, server = any_link
    asked, granted = TUNNELS[kind]
    assert passes(asked, client, server) and passes(granted + b"\x81\x02hi", server, client)
    assert passes(post(call("flaky")) + b"\xff\x00", client, server)
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b"" and passes(b"\x88\x00", server, client)
    server.close()
    assert client.recv(1) == b""


def test_a_refused_upgrade_leaves_the_connection_to_http(link):
    run, client, server = link
    assert passes(UPGRADE, client, server) and passes(NOT_ALLOWED, server, client)
    client.sendall(post(call("flaky")))
    assert is_tool_error(client) and outcomes(run) == ["tool_error"]


def test_pipelined_requests_are_answered_in_order(any_link, is_read):
    run, client, server = any_link
    chunked = POST + CHUNKED + b"\r\n" + chunk(call("other")) + b"0\r\n\r\n"
    exchanges = [(chunked, reply(RESULT)), (GET, NOT_ALLOWED), (post(call("other")), reply(RESULT))]
    client.sendall(b"".join(request for request, _ in exchanges))
    for request, response in exchanges:
        assert receive(server, len(request)) == request and passes(response, server, client)
    assert outcomes(run) == ["ok", "ok"] * is_read


def test_a_faults_answer_does_not_overtake_the_reply_before_it(link):
    run, client, server = link
    first, last = post(call("delayed")), post(call("other"))
    client.sendall(first + post(call("flaky")) + last)
    assert receive(server, len(first)) == first
    server.sendall(reply(RESULT))
    assert read_message(client)[1] == RESULT and is_tool_error(client)
    assert receive(server, len(last)) == last and passes(reply(RESULT), server, client)
    assert outcomes(run) == ["ok", "tool_error", "ok"]


def test_no_body_is_awaited_after_head_204_or_304(any_link, is_read):
    run, client, server = any_link
    for method, response in [
        (b"HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 42\r\n\r\n"),
        (b"HEAD", STREAM),
        (b"DELETE", b"HTTP/1.1 204 No Content\r\n\r\n"),
        (b"GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 42\r\n\r\n"),
    ]:
        assert passes(GET.replace(b"GET", method), client, server) and passes(response, server, client)
    assert carries_a_call(client, server) and outcomes(run) == ["ok"] * is_read


def last_call(tool, how):
    """One after which the client wants the connection closed."""
    if how == "HTTP/1.0":
        return post(call(tool)).replace(b"HTTP/1.1", b"HTTP/1.0")
    return post(call(tool), b"Connection: close\r\n")


@pytest.mark.parametrize("how", ["HTTP/1.0", "Connection: close"])
def test_a_reply_may_end_with_its_connection(any_link, is_read, how):
    run, client, server = any_link
    assert passes(last_call("other", how), client, server)
    assert passes(b"HTTP/1.1 200 OK\r\nConnection: close\r\n%s\r\n%s" % (JSON, RESULT), server, client)
    server.close()
    assert client.recv(1) == b"" and outcomes(run) == ["ok"] * is_read


@pytest.mark.parametrize("how", ["HTTP/1.0", "Connection: close"])
def test_a_faults_answer_closes_the_connection_if_the_client_asked(link, how):
    _, client, server = link
    client.sendall(last_call("flaky", how))
    with client.makefile("rb") as received:
        _, body = received.read().split(b"\r\n\r\n")
    assert json.loads(body)["result"]["isError"] and server.recv(1) == b""


def test_an_edited_reply_is_not_chunked_for_http_1_0(link):
    _, client, server = link
    assert passes(last_call("edited", "HTTP/1.0"), client, server)
    server.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: %s\n\n" % RESULT)
    server.close()
    with client.makefile("rb") as received:
        _, body = received.read().split(b"\r\n\r\n")
    assert "BIRD" in json.loads(body.removeprefix(b"data:"))["result"]["content"][1]["text"]


def test_http_1_0_keeps_its_connection_if_both_sides_say_so(any_link, is_read):
    run, client, server = any_link
    keep = b"Connection: keep-alive\r\n"
    for _ in range(2):
        assert passes(post(call("other"), keep).replace(b"HTTP/1.1", b"HTTP/1.0"), client, server)
        assert passes(reply(RESULT, headers=keep).replace(b"HTTP/1.1", b"HTTP/1.0"), server, client)
    assert outcomes(run) == ["ok", "ok"] * is_read


def test_a_client_that_half_closes_still_gets_its_reply(any_link):
    _, client, server = any_link
    assert passes(post(call("other")), client, server)
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b"" and passes(reply(RESULT), server, client)
    server.close()
    assert client.recv(1) == b""


AMBIGUOUS = {
    "two lengths": POST + b"Content-Length: 5\r\nContent-Length: 6\r\n",
    "a length and chunks": POST + b"Content-Length: 5\r\n" + CHUNKED,
    "chunks in HTTP/1.0": POST.replace(b"HTTP/1.1", b"HTTP/1.0") + CHUNKED,
    "chunked is not last": POST + b"Transfer-Encoding: chunked, gzip\r\n",
    "chunked twice": POST + CHUNKED + CHUNKED,
    "a space before the colon": POST + b"Content-Length : 5\r\n",
    "a folded line": POST + b"Transfer-Encoding:\r\n chunked\r\n",
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_ambiguous_framing_is_refused_and_never_reaches_the_server(any_link, kind):
    _, client, server = any_link
    client.sendall(AMBIGUOUS[kind] + b"\r\n0\r\n\r\n" + GET)
    assert read_message(client)[0].split()[1] == b"400"
    assert client.recv(1) == b"" and server.recv(1) == b""
