"""HTTP/2 through the relay, frame by frame: interim replies and trailers arrive, and no stream holds up another."""

import collections
import json
import socket

import h2.config
import h2.connection
import h2.settings
import pytest
from h2.events import (
    DataReceived,
    InformationalResponseReceived,
    RemoteSettingsChanged,
    RequestReceived,
    ResponseReceived,
    TrailersReceived,
)

from harness.experiments import experiment, on
from harness.link import open_link
from harness.model import on_model
from harness.programs import free_port
from harness.raw import call
from model_formats import CHAT, Answer, sse

RESULT = b'{"id":1,"result":{"content":[{"type":"text","text":"hello"}]}}'
TARGET = [(":scheme", "http"), (":authority", "tools.example"), (":path", "/mcp")]
POST = [(":method", "POST"), *TARGET, ("content-type", "application/json"), ("te", "trailers")]
OK = [(":status", "200"), ("content-type", "application/json")]
MAX_STREAMS = h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS
GET = [(":method", "GET"), *TARGET]
TRAILERS = [("x-sum", "7"), ("x-sum", "8")]
FAULTS = [on("earlier", error={}), on("delayed", delay={"duration": "1ms"})]


class End:
    """One end of a connection, which has one stream open at a time."""

    def __init__(self, socket, is_client, most_streams=100):
        self.socket, self.events, self.stream = socket, collections.deque(), None
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(is_client, header_encoding="utf-8"))
        self.h2.local_settings = h2.settings.Settings(is_client, {MAX_STREAMS: most_streams})
        self.h2.initiate_connection()
        self.socket.sendall(self.h2.data_to_send())

    def begin(self, headers, end=False):
        self.stream = self.h2.get_next_available_stream_id()
        self.send_headers(headers, end)

    def send_headers(self, headers, end=False):
        self.h2.send_headers(self.stream, headers, end_stream=end)
        self.socket.sendall(self.h2.data_to_send())

    def send_data(self, data, end=False):
        self.h2.send_data(self.stream, data, end_stream=end)
        self.socket.sendall(self.h2.data_to_send())

    def next(self, kind):
        """Passes over events of other kinds."""
        while True:
            while not self.events:
                self.socket.sendall(self.h2.data_to_send())
                assert (data := self.socket.recv(1 << 16)), "the connection ended"
                self.events += self.h2.receive_data(data)
            if isinstance(event := self.events.popleft(), kind):
                self.stream = getattr(event, "stream_id", self.stream)
                return event

    def body_and_trailers(self):
        body = b""
        while isinstance(event := self.next(DataReceived | TrailersReceived), DataReceived):
            assert not event.stream_ended, "the stream ended with no trailers"
            body += event.data
        return body, event.headers


@pytest.fixture(params=["fresh", "after a GET", "after a fault"])
def history(request):
    return request.param


@pytest.fixture(params=["other", "delayed", "unread"])
def tool(request):
    """Calls of `unread` are outside the experiment's traffic."""
    return request.param


@pytest.fixture
def ends(stack, start, history, tool):
    scope = {"traffic": {"headers": {"x-in-scope": "yes"}}} if tool == "unread" else {}
    link = open_link(stack, start, experiment(*FAULTS, guard=False, **scope))
    client, server = End(link.client, is_client=True), End(link.server, is_client=False)
    if history == "after a GET":
        client.begin(GET, end=True)
        server.next(RequestReceived)
        server.send_headers([(":status", "405")], end=True)
        assert client.next(ResponseReceived).headers == [(":status", "405")]
    if history == "after a fault":
        client.begin([*POST, ("x-in-scope", "yes")])
        client.send_data(call("earlier"), end=True)
        assert b'"isError":true' in client.next(DataReceived).data
    return client, server


def test_trailers_arrive_in_both_directions(ends, tool):
    client, server = ends
    client.begin(POST)
    client.send_data(call(tool))
    client.send_headers(TRAILERS, end=True)
    assert sorted(server.next(RequestReceived).headers) == sorted(POST)
    assert server.body_and_trailers() == (call(tool), TRAILERS)
    server.send_headers(OK)
    server.send_data(RESULT)
    server.send_headers(TRAILERS, end=True)
    client.next(ResponseReceived)
    assert client.body_and_trailers() == (RESULT, TRAILERS)


def test_an_interim_reply_arrives_before_the_server_has_answered(ends, tool):
    client, server = ends
    hints = [(":status", "103"), ("link", "</a>; rel=preload")]
    client.begin(POST)
    client.send_data(call(tool), end=True)
    server.next(RequestReceived)
    server.send_headers(hints)
    assert client.next(InformationalResponseReceived).headers == hints
    server.send_headers(OK)
    server.send_data(RESULT, end=True)
    assert (":status", "200") in client.next(ResponseReceived).headers


@pytest.fixture
def link(stack, start):
    return open_link(stack, start, experiment(*FAULTS))


def test_the_client_hears_of_the_servers_limit_on_streams(link):
    client, _ = End(link.client, is_client=True), End(link.server, is_client=False, most_streams=2)
    assert client.next(RemoteSettingsChanged).changed_settings[MAX_STREAMS].new_value == 2


def test_a_server_that_answers_early_still_gets_the_whole_request(link):
    client, server = End(link.client, is_client=True), End(link.server, is_client=False)
    client.begin([(":method", "PUT"), *TARGET])
    server.next(RequestReceived)
    server.send_headers([(":status", "202")], end=True)
    client.next(ResponseReceived)
    client.send_data(b"the rest")
    client.send_headers(TRAILERS, end=True)
    assert server.body_and_trailers() == (b"the rest", TRAILERS)


def test_a_burst_of_cancelled_streams_does_not_end_the_connection(link):
    client, server = End(link.client, is_client=True), End(link.server, is_client=False)
    for _ in range(40):
        client.h2.send_headers(stream := client.h2.get_next_available_stream_id(), GET, end_stream=True)
        client.h2.reset_stream(stream)
    client.begin([*GET, ("x-last", "yes")], end=True)
    while ("x-last", "yes") not in server.next(RequestReceived).headers:
        pass
    server.send_headers([(":status", "204")], end=True)
    assert client.next(ResponseReceived).headers == [(":status", "204")]


def test_streams_that_nobody_reads_cannot_use_up_the_connections_window(link):
    client, server = End(link.client, is_client=True), End(link.server, is_client=False)
    client.begin(GET, end=True)
    server.next(RequestReceived)
    assert server.h2.outbound_flow_control_window > 1000 * server.h2.remote_settings.initial_window_size


def test_a_models_stream_is_faulted_cut_off_and_billed(stack, start):
    listener, port = stack.enter_context(socket.create_server(("127.0.0.1", 0))), free_port()
    document = experiment(on_model(httpError={"status": 503}), on_model(cutOff={}), guard=False)
    model_api = f"--model-api=openai=http://127.0.0.1:{listener.getsockname()[1]}"
    run = start(document, flags=(model_api, f"--listen=127.0.0.1:{port}"))
    assert "set the agent's OPENAI_BASE_URL" in run.process.stderr.readline()
    client = End(stack.enter_context(socket.create_connection(("127.0.0.1", port), 20)), is_client=True)
    # The run has tried the port, to see whether it can be reached.
    while not (accepted := stack.enter_context(listener.accept()[0])).recv(1, socket.MSG_PEEK):
        pass
    server = End(accepted, is_client=False)

    def ask():
        client.begin([(name, "/chat/completions" if name == ":path" else value) for name, value in POST])
        client.send_data(json.dumps({"messages": [{"role": "user", "content": "Go."}]}).encode(), end=True)

    ask()
    assert (":status", "503") in client.next(ResponseReceived).headers
    ask()
    server.next(RequestReceived)
    server.send_headers([(":status", "200"), ("content-type", "text/event-stream")])
    asked = {"id": "c", "name": "write", "arguments": '{"text": "abcdefgh"}'}
    server.send_data(b"".join(sse(CHAT.events(Answer("", asked, 100, 20)))), end=True)
    assert (":status", "200") in client.next(ResponseReceived).headers
    body = b""
    while b"[DONE]" not in body:
        body += client.next(DataReceived).data
    assert b"abcd" in body and b"fgh" not in body and b'"length"' in body
    assert run.finish()["totals"]["modelTokens"] == 120
