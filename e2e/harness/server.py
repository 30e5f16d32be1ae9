"""A scripted MCP server for every revision, framing and compression, which keeps count of what it was made to do."""

import collections
import contextlib
import json
import queue
import secrets
import socket
import ssl
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import brotli
import zstandard

from .client import LEGACY, MODERN
from .experiments import Json

SCHEMA = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string"},
        "runs": {"type": "integer"},
        "items": {"type": "array", "minItems": 3},
    },
    "required": ["order_id", "runs", "items"],
    "additionalProperties": False,
}
QUESTION = {
    "method": "elicitation/create",
    "params": {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {"sure": {"type": "boolean"}}}},
}


def encoder(encoding: str | None) -> Callable[[bytes, bool], bytes]:
    """Compresses a stream piece by piece. The flag marks the last piece."""
    if encoding == "br":
        br = brotli.Compressor()
        return lambda data, last: br.process(data) + (br.finish() if last else br.flush())
    if encoding == "zstd":
        zstd = zstandard.ZstdCompressor().compressobj()
        return lambda data, last: (
            zstd.compress(data)
            + zstd.flush(zstandard.COMPRESSOBJ_FLUSH_FINISH if last else zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        )
    deflate = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
    return lambda data, last: (
        deflate.compress(data) + deflate.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH) if encoding else data
    )


class LoopbackServer(ThreadingHTTPServer):
    """It serves on a free port from when it is made, so a subclass sets its own fields first."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, handler: type["QuietHandler"], tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.socket.close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Faults cut connections on purpose."""


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(LoopbackServer):
    """Any tool name works. Its result says how often it has run; these arguments change what it does:

    `fail`: a tool error. `ask`: asks a person first. `task`: answers with a task. `gate`: sends progress, then waits
    for `gate` to be set. `hang_up`: closes its stream, to be resumed for the result.
    """

    def __init__(
        self,
        revision: str = MODERN,
        sse: bool = False,
        encoding: str | None = None,
        tools: Iterable[str] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.revision, self.sse, self.encoding, self.tools = revision, sse, encoding, list(tools)
        self.runs: collections.Counter[str] = collections.Counter()
        self.requests: list[Json] = []
        self.streams: dict[str, queue.Queue[Json | None]] = collections.defaultdict(queue.Queue)
        self.answers: queue.Queue[Json] = queue.Queue()
        self.later: dict[str, Json] = {}
        self.gate = threading.Event()
        self.lock = threading.Lock()
        super().__init__(Handler, tls)

    def __exit__(self, *_: object) -> None:
        self.gate.set()
        for stream in list(self.streams.values()):
            stream.put(None)
        super().__exit__()

    def messages_for(self, request: Json) -> Iterator[Json]:
        self.requests.append(request)
        if "method" not in request:
            self.answers.put(request["result"])
        elif request["method"] == "server/discover" and self.revision != MODERN:
            yield {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "Method not found"}}
        elif "id" in request:
            params = request.get("params", {})
            arguments = params.get("arguments", {})
            if arguments.get("gate"):
                yield {
                    "jsonrpc": "2.0",
                    "method": "notifications/progress",
                    "params": {"progressToken": 1, "progress": 1},
                }
                self.gate.wait(60)
            answer = params.get("inputResponses", {}).get("q")
            if arguments.get("ask") and self.revision != MODERN:
                yield {"jsonrpc": "2.0", "id": "q"} | QUESTION
                answer = self.answers.get(timeout=60)
            result = self.result(request["method"], params, answer)
            if self.revision == MODERN:
                result = {"resultType": "complete"} | result
            yield {"jsonrpc": "2.0", "id": request["id"], "result": result}

    def result(self, method: str, params: Json, answer: Json | None) -> Json:
        cache = {"ttlMs": 60000, "cacheScope": "public"} if self.revision == MODERN else {}
        if method == "tools/list":
            return {
                "tools": [
                    {"name": name, "description": "A tool.", "inputSchema": {}, "outputSchema": SCHEMA}
                    for name in self.tools
                ]
            } | cache
        if method in ("prompts/list", "resources/list"):
            return {method.split("/")[0]: [{"name": name, "uri": name} for name in self.tools]} | cache
        if method in ("tasks/result", "tasks/get"):
            result = self.later[params["taskId"]]
            return (
                result
                if method == "tasks/result"
                else {"taskId": params["taskId"], "status": "completed", "result": result}
            )
        if method not in ("tools/call", "resources/read", "prompts/get"):
            return {"protocolVersion": self.revision, "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
        name, arguments = params.get("name") or params["uri"], params.get("arguments", {})
        if arguments.get("ask") and not answer:
            return {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "state"}
        if arguments.get("fail") or (answer and answer["action"] != "accept"):
            return {"content": [{"type": "text", "text": "it failed"}], "isError": True}
        with self.lock:
            self.runs[name] += 1
            data = {
                "order_id": arguments.get("order_id", "A7"),
                "runs": self.runs[name],
                "items": ["red", "green", "blue"],
            }
        block = {"type": "text", "text": json.dumps(data)}
        if method == "resources/read":
            return {"contents": [{"uri": name, "text": block["text"]}]} | cache
        if method == "prompts/get":
            return {"messages": [{"role": "user", "content": block}]}
        result = {"content": [block], "structuredContent": data, "_meta": {"unheard-of": 1}}
        if not arguments.get("task"):
            return result
        task = {"taskId": secrets.token_hex(4), "status": "working"}
        self.later[task["taskId"]] = result
        return {"resultType": "task"} | task if self.revision == MODERN else {"task": task}


class Handler(QuietHandler):
    server: Server

    def do_GET(self) -> None:
        session = secrets.token_hex(4)
        if resumed := self.headers["last-event-id"]:
            self.stream([self.server.later[resumed]])
        else:
            first = (
                f"event: endpoint\r\ndata: {self.server.url}/messages?sessionId={session}\r\n\r\n"
                if self.server.revision == LEGACY
                else ": open\n\n"
            )
            self.stream(iter(self.server.streams[session].get, None), first)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        requests = body if isinstance(body, list) else [body]
        messages = (message for request in requests for message in self.server.messages_for(request))
        first = requests[0]
        if self.server.revision == LEGACY or not any("id" in request and "method" in request for request in requests):
            self.whole(202, b"")
            for message in messages:
                self.server.streams[self.path.split("=")[1]].put(message)
        elif first["method"] == "subscriptions/listen":
            acknowledged = {
                "jsonrpc": "2.0",
                "method": "notifications/subscriptions/acknowledged",
                "params": first["params"],
            }
            self.stream(
                iter(self.server.streams[secrets.token_hex(4)].get, None), f"data: {json.dumps(acknowledged)}\n\n"
            )
        elif self.server.sse:
            event_id = secrets.token_hex(4)
            kept = (self.keep(event_id, message) for message in messages)
            hang_up = first.get("params", {}).get("arguments", {}).get("hang_up")
            self.stream(list(kept)[:0] if hang_up else kept, f"id: {event_id}\r\ndata:\r\n\r\n")
        else:
            replies = [message for message in messages if "method" not in message]
            self.whole(200, json.dumps(replies if isinstance(body, list) else replies[0]).encode())

    def head(self, status: int, headers: dict[str, str | None]) -> None:
        self.send_response(status)
        session = self.headers["mcp-session-id"] or secrets.token_hex(4)
        headers |= {"mcp-session-id": session if self.server.revision not in (LEGACY, MODERN) else None}
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def whole(self, status: int, body: bytes) -> None:
        encoding = self.server.encoding if body else None
        body = encoder(encoding)(body, True)
        self.head(
            status, {"content-type": "application/json", "content-encoding": encoding, "content-length": str(len(body))}
        )
        self.wfile.write(body)

    def keep(self, event_id: str, message: Json) -> Json:
        self.server.later[event_id] = message
        return message

    def stream(self, messages: Iterable[Json], first: str = "") -> None:
        self.head(
            200,
            {
                "content-type": "text/event-stream",
                "content-encoding": self.server.encoding,
                "transfer-encoding": "chunked",
            },
        )
        encode = encoder(self.server.encoding)

        def send(text: str, last: bool = False) -> None:
            if chunk := encode(text.encode(), last):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

        send(first)
        for message in messages:
            send(f"event: message\r\ndata: {json.dumps(message)}\r\n\r\n")
        send("", last=True)
        self.wfile.write(b"0\r\n\r\n")


@contextlib.contextmanager
def raw_server(handle: Callable[[socket.socket], object]) -> Iterator[str]:
    """Gives each connection to `handle`, and closes it afterwards."""

    def serve(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, EOFError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle(connection)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def read_message(connection: socket.socket) -> tuple[bytes, bytes]:
    """One HTTP/1.1 message's head, and its body as it was framed."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += (byte := connection.recv(1))
        if not byte:
            raise EOFError
    lengths = [int(line[15:]) for line in head.lower().split(b"\r\n") if line.startswith(b"content-length:")]
    chunked, body = b"transfer-encoding: chunked" in head.lower(), bytearray()
    while not (body.endswith(b"\r\n\r\n") and b"\r\n0\r\n" in body[-200:]) if chunked else len(body) < sum(lengths):
        body += (more := connection.recv(1 << 20 if chunked else sum(lengths) - len(body)))
        if not more:
            raise EOFError
    return head, bytes(body)
