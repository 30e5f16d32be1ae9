"""Servers and clients whose protocol we did not write."""

import sys
from contextlib import AbstractContextManager

from .programs import BINARIES, NODE, NODE_MODULES, ROOT, TOOLS, free_port, serving

PEERS = ROOT / "e2e/peers"
CLIENTS = {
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
    return serving(
        port, NODE, NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js", kind, PORT=str(port)
    )
