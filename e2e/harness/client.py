"""A bare MCP client that shows just what came over the wire, on any revision."""

import contextlib
import http.client
import itertools
import json
import queue
import socket
import ssl
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import brotli
import zstandard

from .experiments import Json

LEGACY, BATCHES, LATEST_WITH_SESSIONS, MODERN = "2024-11-05", "2025-03-26", "2025-11-25", "2026-07-28"


@dataclass
class Reply:
    """`end` is `whole`, `cut` or `timeout`. A message that is not JSON is kept as text."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    messages: list[Any] = field(default_factory=list)
    end: str = "whole"
    last_event_id: str | None = None

    @property
    def result(self) -> Any:
        return self.messages[-1]["result"]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.result["content"])


def decoder(encoding: str | None) -> Callable[[bytes], bytes]:
    if encoding == "br":
        return brotli.Decompressor().process  # type: ignore[no-any-return]
    if encoding == "zstd":
        return zstandard.ZstdDecompressor().decompressobj().decompress
    return zlib.decompressobj(47).decompress if encoding else bytes


def parse(text: str) -> list[Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return [text]
    return value if isinstance(value, list) else [value]


def read(response: http.client.HTTPResponse, reply: Reply) -> Iterator[Any]:
    """The messages of a response, as they come."""
    decode, pending = decoder(response.getheader("content-encoding")), b""
    is_stream = "event-stream" in (response.getheader("content-type") or "")
    while chunk := response.read1():
        pending = (pending + decode(chunk)).replace(b"\r\n", b"\n")
        while is_stream and b"\n\n" in pending:
            event, pending = pending.split(b"\n\n", 1)
            fields = [line.partition(":")[::2] for line in event.decode().split("\n")]
            reply.last_event_id = dict(fields).get("id", reply.last_event_id or "").strip() or None
            if data := "\n".join(value.strip() for name, value in fields if name == "data"):
                yield from parse(data)
    response.close()
    if response.length:
        raise http.client.IncompleteRead(pending)
    if pending and not is_stream:
        yield from parse(pending.decode())


class Client:
    def __init__(self, url: str, revision: str = MODERN, tls: ssl.SSLContext | None = None, **headers: str) -> None:
        self.url, self.revision, self.tls, self.path = urlsplit(url), revision, tls, "/mcp"
        self.headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        self.headers |= {name.replace("_", "-"): value for name, value in headers.items()}
        self.ids = itertools.count(1)
        self.heard: queue.Queue[Any] = queue.Queue()
        self.sockets: list[socket.socket] = []
        # Set this to keep one connection for every request.
        self.kept: http.client.HTTPConnection | None = None
        if revision == LEGACY:
            self.listen("GET", "/sse")
            self.endpoint = self.heard.get(timeout=10)
            self.path = self.endpoint.removeprefix(f"http://{self.url.netloc}")
        if revision != MODERN:
            hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "bare", "version": "1"}}
            session = self.request("initialize", hello).headers.get("mcp-session-id")
            self.headers |= {"mcp-session-id": session} if session else {}
        if revision != LEGACY:
            self.headers["mcp-protocol-version"] = revision

    def connect(self, timeout: float | None) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(self.url.netloc, timeout=timeout, context=self.tls)
        return http.client.HTTPConnection(self.url.netloc, timeout=timeout)

    def close(self) -> None:
        for stream in self.sockets:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def listen(self, method: str, path: str, body: Json | None = None, **headers: str) -> None:
        """Opens a stream whose messages go to `heard`, followed by None when it ends."""
        connection = self.connect(None)
        connection.request(method, path, json.dumps(body) if body else None, self.headers | headers)
        self.sockets.append(connection.sock)
        response = connection.getresponse()

        def hear() -> None:
            with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
                for message in read(response, Reply()):
                    self.heard.put(message)
            self.heard.put(None)

        threading.Thread(target=hear, daemon=True).start()

    def message(self, method: str, params: Json | None = None) -> Json:
        params = dict(params or {})
        if self.revision == MODERN:
            meta = {"protocolVersion": MODERN, "clientCapabilities": {}, "clientInfo": {"name": "bare", "version": "1"}}
            named = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
            params["_meta"] = params.get("_meta", {}) | named
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def request(self, method: str, params: Json | None = None, timeout: float = 20) -> Reply:
        return self.send(self.message(method, params), timeout)

    def call(self, tool: str, timeout: float = 20, **arguments: Any) -> Reply:
        return self.request("tools/call", {"name": tool, "arguments": arguments}, timeout)

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.request("tools/list").result["tools"]}

    def send(self, body: Any, timeout: float = 20, on_question: Callable[[Json], Json] | None = None) -> Reply:
        reply, connection, headers = Reply(), self.kept or self.connect(timeout), dict(self.headers)
        if self.revision == MODERN and isinstance(body, dict):
            name = body["params"].get("name") or body["params"].get("uri")
            headers |= {"mcp-method": body["method"]} | ({"mcp-name": name} if name else {})
        try:
            connection.request("POST", self.path, body if isinstance(body, bytes) else json.dumps(body), headers)
            response = connection.getresponse()
            reply.status, reply.headers = response.status, {k.lower(): v for k, v in response.getheaders()}
            messages = read(response, reply)
            if self.revision == LEGACY and response.status == 202 and "id" in body and "method" in body:
                messages = self.until_answer(timeout)
            for message in messages:
                reply.messages.append(message)
                if on_question and "method" in message and "id" in message:
                    self.send({"jsonrpc": "2.0", "id": message["id"], "result": on_question(message)})
        except (TimeoutError, queue.Empty):
            reply.end = "timeout"
        except (OSError, http.client.HTTPException):
            reply.end = "cut"
        if not self.kept:
            connection.close()
        return reply

    def until_answer(self, timeout: float) -> Iterator[Any]:
        while (message := self.heard.get(timeout=timeout)) is not None:
            yield message
            if isinstance(message, str) or "method" not in message:
                return
        raise ConnectionError("the stream ended")
