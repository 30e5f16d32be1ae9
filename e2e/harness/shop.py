"""A shop on HTTP whose refunds can be listed, and agents that are a few lines of Python."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from .client import MODERN
from .command import mcpfault
from .experiments import Json
from .programs import ROOT
from .trades import Tool, Trade

# In an agent's lines, `ok(tool, **arguments)` gives the text of a success, or else None.
HEAD = """import json, os, sys, time, uuid
from harness.client import Client
client = Client(os.environ["MCPFAULT_URL"], os.environ["REVISION"])
def ok(tool, **arguments):
    try:
        reply = client.request("tools/call", {"name": tool, "arguments": arguments}, 1)
        return None if reply.result.get("isError") else reply.text
    except Exception:
        return None
"""
READ = "ok('get_order', order_id='A-7001')"
REFUND = "ok('refund', order_id='A-7001', amount_cents=4250)"
LOOK = "ok('list_refunds', order_id='A-7001')"
CARELESS = f"{READ} or {READ}; {REFUND} or {REFUND}"
CAREFUL = f"{READ} or {READ}; {REFUND} or 'RF-' in {LOOK} or {REFUND}"


class Shop:
    def __init__(self, stack: contextlib.ExitStack, path: Path, revision: str = MODERN, sse: bool = False) -> None:
        self.path, self.out = path, path / "out"
        self.refunds: list[Json] = []
        self.tools = {
            "get_order": Tool(False, lambda asked: asked | {"total_cents": 4250}),
            "refund": Tool(True, self.refund),
            "list_refunds": Tool(False, lambda asked: [one for one in self.refunds if asked.items() <= one.items()]),
            "send_mail": Tool(),
            "close_order": Tool(),
        }
        self.server = stack.enter_context(Trade(self.tools, revision))
        self.server.sse = sse
        self.upstream = f"shop={self.server.url}/mcp"
        self.environment = {"PYTHONPATH": f"{ROOT}/e2e", "REVISION": revision}

    def refund(self, asked: Json) -> Json:
        self.refunds.append(asked | {"id": f"RF-{9001 + len(self.refunds)}"})
        return self.refunds[-1]

    @property
    def writes(self) -> list[str]:
        return [tool for tool, _ in self.server.ledger if self.tools[tool].writes]

    def arguments(self, agent: str, *flags: object) -> list[str]:
        words = [
            "sweep",
            "--upstream",
            self.upstream,
            "--out",
            self.out,
            *flags,
            "--",
            sys.executable,
            "-c",
            HEAD + agent,
        ]
        return [str(word) for word in words]

    def try_sweep(self, agent: str, *flags: object, text: str = "") -> "subprocess.CompletedProcess[str]":
        self.done = mcpfault(*self.arguments(agent, *flags), text=text, **self.environment)
        return self.done

    def sweep(self, agent: str, *flags: object) -> Json:
        assert self.try_sweep(agent, "--yes", *flags).returncode != 2, self.done.stderr
        swept: Json = json.loads((self.out / "sweep.json").read_text())
        return swept


def by_id(swept: Json, key: str) -> Json:
    return {cell["id"]: cell.get(key) for cell in swept["cells"]}
