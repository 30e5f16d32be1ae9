"""Servers and clients whose protocol we did not write."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from .programs import BINARIES, NODE, NODE_MODULES, ROOT, TOOLS, free_port, serving

PEERS = ROOT / "e2e/peers"
EVERYTHING = NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
FILESYSTEM = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
CLIENTS: dict[str, list[object]] = {
    "python1": [TOOLS / "python-mcp1/bin/python", PEERS / "client.py"],
    "python2": [sys.executable, PEERS / "client.py"],
    "typescript1": [NODE, PEERS / "client.mjs", "1"],
    "typescript2": [NODE, PEERS / "client.mjs", "2"],
    "rmcp": [BINARIES / "rmcp-peer"],
}


def reference_server(kind: str) -> AbstractContextManager[str]:
    """The official `server-everything` over `streamableHttp` or `sse`, or a server on the `python` SDK."""
    port = free_port()
    if kind == "python":
        return serving(port, sys.executable, PEERS / "server.py", port)
    return serving(port, NODE, EVERYTHING, kind, PORT=str(port))


@contextlib.contextmanager
def sdk_client(name: str) -> Iterator[Callable[..., Any]]:
    """Starts one of `CLIENTS`. Gives a function that has it obey a command of peers/README.md."""
    command, environment = [str(part) for part in CLIENTS[name]], os.environ | {"NODE_PATH": str(NODE_MODULES)}
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as process:

        def obey(**command: Any) -> Any:
            assert process.stdout
            print(json.dumps(command), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield obey
        finally:
            process.kill()
