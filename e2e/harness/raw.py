"""HTTP/1.1, byte by byte."""

import socket
from urllib.parse import urlsplit

STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def connect(url: str) -> socket.socket:
    connection = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port or 80), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def post(body: bytes, headers: bytes = b"") -> bytes:
    start = b"POST /mcp?a=%20b HTTP/1.1\r\nHost: tools.example\r\nContent-Type: application/json\r\n"
    return start + b"%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


def call(tool: str, arguments: bytes = b"{}") -> bytes:
    params = b'{"name":"%s","arguments":%s}' % (tool.encode(), arguments)
    return b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}' % params


def reply(body: bytes, kind: bytes = b"application/json", headers: bytes = b"") -> bytes:
    return b"HTTP/1.1 200 Fine\r\nContent-Type: %s\r\n%sContent-Length: %d\r\n\r\n%s" % (kind, headers, len(body), body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def unchunked(body: bytes) -> bytes:
    data = b""
    while size := int(body[: (end := body.index(b"\r\n"))].split(b";")[0], 16):
        data, body = data + body[end + 2 : end + 2 + size], body[end + 4 + size :]
    return data
