"""Traffic that no fault hits is as it would be direct."""

import asyncio
import gzip
import json
import queue
import random
import socket
import ssl
import threading
import time
from urllib.parse import urlsplit

import httpx
import hypercorn.asyncio
import pytest
import trustme

from harness.client import LEGACY, Client
from harness.experiments import experiment, on
from harness.programs import free_port, listens, wait_for
from harness.raw import STREAM, call, chunk, connect, post, reply, unchunked
from harness.server import Server, raw_server, read_message

ARMED = experiment(on("faulted", partial={"drop": ["gone"]}), on("refused", error={}), on("cut", disconnect={}))


@pytest.fixture(params=["fresh", "after a GET"])
def exchange(stack, start, request):
    """Sends a request through the proxy to a server that answers in these pieces. Gives what each side got."""
    is_after_a_get = request.param == "after a GET"
    replies, requests = queue.Queue(), queue.Queue()

    def handle(connection):
        while True:
            requests.put(read_message(connection))
            for piece in replies.get():
                connection.sendall(piece)

    run = start(ARMED, stack.enter_context(raw_server(handle)))

    def exchange(request, *pieces):
        with connect(run.url) as connection:
            if is_after_a_get:
                replies.put([reply(b"ok")])
                connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                assert read_message(connection) and requests.get(timeout=30)
            replies.put(pieces)
            connection.sendall(request)
            response = read_message(connection)
        return b"".join(requests.get(timeout=30)), b"".join(response)

    exchange.run = run
    return exchange


ODD_CALL = b' { "params" : {"arguments":{"n":1e400,"s":"\\ud83d"}, "n\\u0061me":"oth\\u0065r"},\r\n'
ODD_CALL += b'"id":1.0,"id":"x","method":"tools\\/call" }\n'
ODD_RESULT = b'{"result":{"content":[{"text":"a\\u0062c","type":"text"}],'
ODD_RESULT += b'"big":123456789012345678901234567890},"id":"\\u0078" ,"new":null}'


def test_any_spelling_and_any_header_arrive_as_sent_and_are_understood(exchange):
    odd = b"X-NeVer-Heard-Of: 1\r\nX-NeVer-Heard-Of: \xe9\r\nOrigin: https://app.example\r\n"
    events = (
        b"\xef\xbb\xbf: hi\r\rretry:5\nid\n\nx:y\r\ndata:"
        + ODD_RESULT.replace(b" ,", b"\rdata\ndata: ,")
        + b"\r\n\r\n\n: bye"
    )
    packed, zipped = gzip.compress(ODD_RESULT), b"Content-Encoding: gzip\r\n"
    for request, response in [
        (post(ODD_CALL, odd), reply(ODD_RESULT, b"Application/JSON; charset=utf-8", odd)),
        (post(ODD_CALL), reply(events, b"text/event-stream")),
        (post(gzip.compress(ODD_CALL), zipped), reply(packed, headers=zipped)),
    ]:
        assert exchange(request, response) == (request, response)
    report = exchange.run.finish()
    assert [(line["tool"], line["outcome"], line["responseTokens"]) for line in exchange.run.trace] == [
        ("other", "ok", 1)
    ] * 3
    assert report["unread"] == {}


def test_trailers_arrive_in_both_directions(exchange):
    framing = b"Trailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n%s0\r\nX-Sum: 7\r\n\r\n"
    for tool in ["other", "faulted"]:
        request = b"POST /mcp HTTP/1.1\r\nHost: a\r\nTE: trailers\r\n" + framing % chunk(call(tool))
        response = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n" + framing % chunk(b'{"id":1,"result":{}}')
        assert [message.lower() for message in exchange(request, response)] == [request.lower(), response.lower()]


def test_a_faulted_reply_keeps_the_rest_however_it_is_split(exchange):
    data = b'{"id":1,"result":{"structuredContent":{ "big":1.10, "gone":1, "s":"\\u00e9" },"new":[]}}'
    stream = b": hi\r\n\r\nid: 1\r\nx-new: 2\r\ndata: %s\r\n\r\n: bye\r\n\r\n"
    rng = random.Random(1)
    for _ in range(40):
        whole, cuts = stream % data, sorted(rng.sample(range(1, len(stream % data)), rng.randrange(1, 100)))
        pieces = [chunk(whole[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        _, response = exchange(post(call("faulted", b'{"n":%d}' % rng.getrandbits(30))), STREAM, *pieces, b"0\r\n\r\n")
        assert response.startswith(STREAM) and unchunked(response[len(STREAM) :]) == stream % data.replace(
            b' "gone":1,', b""
        )


def test_what_cannot_be_read_is_relayed_and_counted(exchange):
    fine, huge = reply(b'{"id":1,"result":{}}'), b'"%s"' % (b"x" * (17 << 20))
    result = b'{"id":1,"result":{"structuredContent":{"gone":%s}}}'
    deep = b"[" * 200 + b"]" * 200
    for request, response in [
        (post(call("refused", huge)), fine),
        (post(call("refused", deep)), fine),
        (post(call("refused")[:-1]), fine),
        (post(call("refused"), b"Content-Encoding: compress\r\n"), fine),
        (post(call("faulted")), reply(result % huge)),
        (post(call("faulted")), reply(result % deep)),
        (post(call("other")), reply(gzip.compress(result % huge), headers=b"Content-Encoding: gzip\r\n")),
    ]:
        assert exchange(request, response) == (request, response)
    event = b"data: " + result % huge + b"\n\n"
    assert unchunked(exchange(post(call("faulted")), STREAM, chunk(event), b"0\r\n\r\n")[1][len(STREAM) :]) == event
    report = exchange.run.finish()
    assert report["unread"] == {"too_large": 4, "too_deep": 2, "not_json": 1, "unknown_encoding": 1}
    assert report["totals"]["faults"] == 0


def test_health_probes_are_neither_faulted_nor_counted(stack, start):
    server = stack.enter_context(Server())
    run = start(experiment({"httpError": {}}), server.url)
    assert listens(urlsplit(run.url).port) and Client(run.url).request("ping").status == 200
    with httpx.stream("GET", f"{run.url}/healthz", trust_env=False) as response:
        assert response.status_code == 200
    report = run.finish()
    assert (report["totals"]["calls"], report["unread"], report["verdict"]) == (0, {}, "Inconclusive")
    assert "no call reached the proxy" in report["reasons"][0]


@pytest.mark.parametrize("tool", ["other", "faulted", "delayed"])
@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_progress_arrives_while_the_tool_still_runs(rig, tool, encoding):
    server, _, client = rig(
        on("faulted", partial={"keepItems": 1}), on("delayed", delay={"duration": "1ms"}), sse=True, encoding=encoding
    )
    client.listen("POST", "/mcp", client.message("tools/call", {"name": tool, "arguments": {"gate": True}}))
    assert client.heard.get(timeout=20)["method"] == "notifications/progress" and not server.runs
    server.gate.set()
    assert "result" in client.heard.get(timeout=20)


def test_a_minute_of_silence_times_nothing_out(rig):
    server, _, client = rig(on("faulted", error={}), sse=True)
    client.listen("POST", "/mcp", client.message("tools/call", {"name": "other", "arguments": {"gate": True}}))
    client.heard.get(timeout=20)
    # The scripted server gives up on its gate after a minute.
    assert "result" in client.heard.get(timeout=90) and not server.gate.is_set()


def test_an_absolute_legacy_endpoint_leads_through_the_proxy(rig):
    _, run, client = rig({"error": {}}, revision=LEGACY)
    assert client.endpoint.startswith(f"{run.url}/messages?sessionId=") and client.call("tool").result["isError"]


def test_the_server_gets_its_own_name_and_its_redirects_lead_back(stack, start):
    heads = queue.Queue()

    def handle(connection):
        heads.put(read_message(connection)[0])
        connection.sendall(b"HTTP/1.1 307 Moved\r\nLocation: %s/mcp/\r\nContent-Length: 0\r\n\r\n" % url.encode())

    url = stack.enter_context(raw_server(handle))
    run = start(ARMED, url)
    assert Client(run.url, origin=run.url).call("other").headers["location"] == f"{run.url}/mcp/"
    assert heads.get().count(urlsplit(url).netloc.encode()) == 2
    Client(run.url).call("other")
    assert run.finish()["totals"]["retries"] == 0


def test_a_server_that_is_down_or_dies_is_seen_to_at_once(stack, start):
    assert Client(start(ARMED, f"http://127.0.0.1:{free_port()}").url).call("other").end == "cut"
    for partial in [reply(b'{"id":1,"result":{"content":[]}}')[:-9], STREAM + chunk(b'data: {"id":1,"res')]:
        run = start(
            ARMED,
            stack.enter_context(
                raw_server(lambda connection, partial=partial: read_message(connection) and connection.sendall(partial))
            ),
        )
        for tool in ["other", "faulted"]:
            with connect(run.url) as connection:
                connection.sendall(post(call(tool)))
                assert connection.makefile("rb").read().lower() == partial.lower()
        run.finish()
        assert [line["outcome"] for line in run.trace] == ["no_reply"] * 2


def test_connections_open_and_close_as_the_server_has_them(stack, start):
    served = queue.Queue()

    def handle(connection):
        for _ in range(2):
            read_message(connection)
            served.put(connection.getpeername())
            connection.sendall(reply(b'{"id":1,"result":{}}'))

    with connect(start(ARMED, stack.enter_context(raw_server(handle))).url) as connection:
        for tool in ["other", "refused", "other"]:
            connection.sendall(post(call(tool)))
            read_message(connection)
        assert connection.recv(1) == b"" and served.get() == served.get()


@pytest.mark.parametrize("tool", ["other", "faulted"])
def test_a_slow_reader_holds_the_server_back(stack, start, tool):
    sent, event = (
        [0],
        chunk(b"data: %s\n\n" % json.dumps({"method": "notifications/message", "params": "x" * 60_000}).encode()),
    )

    def handle(connection):
        read_message(connection)
        connection.sendall(STREAM)
        while sent[0] < 1 << 30:
            connection.sendall(event)
            sent[0] += len(event)

    def stalled():
        before = sent[0]
        time.sleep(0.5)
        return 0 < before == sent[0]

    with connect(start(ARMED, stack.enter_context(raw_server(handle))).url) as connection:
        connection.sendall(post(call(tool)))
        wait_for("the server to stall", stalled)
        assert sent[0] < 64 << 20


UPGRADE = b"GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.mark.parametrize(
    ("opening", "greeting", "counted"),
    [
        (UPGRADE, SWITCHED, "upgraded"),
        (b"", b"220 hello\r\n", "not_http"),
        (b"\x00\x01", b"ok", "not_http"),
        (b"PING", b"PONG", "not_http"),
        (b"\x16\x03\x01\x00\x01\x01", b"\x16", "tls"),
    ],
)
def test_other_protocols_pass_through(stack, start, opening, greeting, counted):
    def handle(connection):
        if not opening or connection.recv(len(opening), socket.MSG_WAITALL) == opening:
            connection.sendall(greeting)
            connection.sendall(connection.makefile("rb").read()[::-1])

    run = start(ARMED, stack.enter_context(raw_server(handle)))
    with connect(run.url) as connection:
        connection.sendall(opening)
        with connection.makefile("rb") as received:
            assert received.read(len(greeting)) == greeting
            connection.sendall(b"\xff\x00abc")
            connection.shutdown(socket.SHUT_WR)
            assert received.read() == b"cba\x00\xff"
    assert run.finish()["unread"] == {counted: 1}


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    return str(tmp_path / "ca.pem"), str(tmp_path / "server.pem")


def test_an_https_upstream_must_be_trusted(stack, start, certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates[1])
    server = stack.enter_context(Server(tls=context))
    run = start(experiment({"partial": {"keepItems": 1}}), server.url, SSL_CERT_FILE=certificates[0])
    assert Client(run.url).call("tool").result["structuredContent"]["items"] == ["red"]
    distrustful = start(ARMED, server.url)
    assert Client(distrustful.url).call("tool").end == "cut" and "certificate" in distrustful.said


async def echo(scope, receive, send):
    if scope["type"] == "http":
        request = json.loads((await receive())["body"])
        data = {
            "gone": 1,
            "version": scope["http_version"],
            "port": scope["client"][1],
            "odd": dict(scope["headers"])[b"x-odd"].decode(),
        }
        await send(
            {
                "type": "http.response.start",
                "status": 200,
                "headers": [(b"content-type", b"text/event-stream"), (b"x-odd", b"back")],
            }
        )
        await send(
            {
                "type": "http.response.body",
                "body": b"data: %s\n\n"
                % json.dumps({"id": request["id"], "result": {"structuredContent": data}}).encode(),
            }
        )


@pytest.mark.parametrize("tls", [False, True])
def test_http2_is_faulted_stream_by_stream(start, certificates, tls):
    config, stop, port = hypercorn.Config(), threading.Event(), free_port()
    config.bind, config.errorlog, config.graceful_timeout = [f"127.0.0.1:{port}"], None, 0
    config.certfile = config.keyfile = certificates[1] if tls else None
    serving = hypercorn.asyncio.serve(echo, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait))
    threading.Thread(target=asyncio.run, args=[serving], daemon=True).start()
    wait_for("the server", lambda: listens(port))
    try:
        run = start(ARMED, f"http{'s' if tls else ''}://127.0.0.1:{port}", SSL_CERT_FILE=certificates[0])
        with httpx.Client(http1=False, http2=True, trust_env=False, headers={"x-odd": "there"}) as client:

            def data(tool):
                response = client.post(run.url, json=json.loads(call(tool)))
                assert (response.http_version, response.headers["x-odd"]) == ("HTTP/2", "back")
                return json.loads(response.text[6:])["result"]["structuredContent"]

            first = data("other")
            assert first == {"gone": 1, "version": "2", "port": first["port"], "odd": "there"}
            assert client.post(run.url, json=json.loads(call("refused"))).json()["result"]["isError"]
            with pytest.raises(httpx.RemoteProtocolError, match="StreamReset"):
                data("cut")
            assert data("faulted") == {"version": "2", "port": first["port"], "odd": "there"}
    finally:
        stop.set()
