"""A chat tool's incoming webhook, over TLS, where the operator's pods can reach it."""

import contextlib
import json
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import trustme

from .experiments import Json
from .kube import NODE_ADDRESS

PATH = "/hooks/only-the-secret-may-hold-this"


class Chat:
    def __init__(self) -> None:
        self.posts: list[Json] = []
        # The statuses of the next answers. After them comes 200.
        self.answers: list[int] = []
        # What the chart's Secret is to hold.
        self.secret: dict[str, str] = {}


@contextlib.contextmanager
def chat() -> Iterator[Chat]:
    room, authority, tls = Chat(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(NODE_ADDRESS).configure_cert(tls)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert self.path == PATH
            room.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(room.answers.pop(0) if room.answers else 200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer((NODE_ADDRESS, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"https://{NODE_ADDRESS}:{server.server_port}{PATH}"
        room.secret = {"url": url + "\n", "ca.crt": authority.cert_pem.bytes().decode()}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield room
        finally:
            server.shutdown()
