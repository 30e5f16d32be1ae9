"""A connection through a run, of which a test holds both ends."""

import contextlib
import queue
import random
import socket
import threading
from collections.abc import Callable
from typing import NamedTuple

from .experiments import Json
from .raw import connect
from .run import Run
from .server import raw_server


class Link(NamedTuple):
    run: Run
    client: socket.socket
    server: socket.socket


def open_link(stack: contextlib.ExitStack, start: Callable[[Json, str], Run], document: Json) -> Link:
    accepted: queue.Queue[socket.socket] = queue.Queue()
    done = threading.Event()

    def keep_open(connection: socket.socket) -> None:
        connection.settimeout(30)
        accepted.put(connection)
        done.wait()

    url = stack.enter_context(raw_server(keep_open))
    stack.callback(done.set)
    run = start(document, url)
    # The run has seen that the server can be reached.
    assert accepted.get(timeout=30).recv(1) == b""
    client = stack.enter_context(connect(run.url))
    return Link(run, client, accepted.get(timeout=30))


def receive(connection: socket.socket, length: int) -> bytes:
    """That many bytes and no more, or fewer if the connection ends."""
    data = b""
    while len(data) < length and (more := connection.recv(length - len(data))):
        data += more
    return data


def passes(data: bytes, sender: socket.socket, receiver: socket.socket, rng: random.Random | None = None) -> bool:
    """Whether the very bytes arrive. With `rng`, they are sent in pieces."""
    cuts = sorted(rng.sample(range(len(data)), 5)) if rng else []
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        sender.sendall(data[start:end])
    return receive(receiver, len(data)) == data
