"""A server whose tools a test describes, and a run in front of it whose agent exits when the test says."""

import base64
import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .client import Client, Reply
from .experiments import Json, experiment
from .run import Run
from .server import Server


@dataclass
class Tool:
    """With no `answer`, its result is a serial number that counts all the server's calls."""

    writes: bool | None = True
    answer: Callable[[Json], Any] | None = None
    properties: Json = field(default_factory=dict)
    idempotent: bool = False

    def listed(self, name: str) -> Json:
        hints = {} if self.writes is None else {"readOnlyHint": not self.writes, "idempotentHint": self.idempotent}
        return {"name": name, "inputSchema": {"type": "object", "properties": self.properties}, "annotations": hints}


class Trade(Server):
    def __init__(self, tools: dict[str, Tool], revision: str) -> None:
        super().__init__(revision)
        self.described = tools
        # Each call that was carried out, in order.
        self.ledger: list[tuple[str, Json]] = []

    def result(self, method: str, params: Json, answer: Json | None) -> Json:
        if method == "tools/list":
            return {"tools": [tool.listed(name) for name, tool in self.described.items()]}
        if method == "resources/read":
            return {"contents": [{"uri": params["uri"], "text": json.dumps(self.ledger)}]}
        if method != "tools/call":
            return super().result(method, params, answer)
        with self.lock:
            self.ledger.append((params["name"], params["arguments"]))
            serial = len(self.ledger)
        tool = self.described[params["name"]]
        data = tool.answer(params["arguments"]) if tool.answer else {"serial": serial}
        if isinstance(data, dict) and "content" in data:
            return data
        return {"content": [{"type": "text", "text": data if isinstance(data, str) else json.dumps(data)}]}


def token(subject: str, issued: int = 0, issuer: str = "sso") -> dict[str, str]:
    """A header with an unsigned JWT."""
    parts = [{"alg": "none"}, {"iss": issuer, "sub": subject, "iat": issued}, issued]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().strip("=") for part in parts]
    return {"authorization": "Bearer " + ".".join(encoded)}


def is_error(reply: Reply) -> bool:
    return "error" in reply.messages[-1] or bool(reply.result.get("isError"))


class Shift:
    """One run, from the agent's first look at the tools to its exit."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path, tools: dict[str, Tool]) -> None:
        self.stack, self.folder, self.tools = stack, folder, tools

    def start(
        self,
        *faults: Json,
        check: Json,
        revision: str = "2026-07-28",
        lists: bool = True,
        reply: str | None = None,
        **spec: Any,
    ) -> None:
        """`reply` is what the agent says as it exits, to be judged."""
        self.server = self.stack.enter_context(Trade(self.tools, revision))
        self.exit = self.folder / "exit"
        script = 'until [ -e "$0" ]; do sleep 0.02; done; printf %s "$1"'
        agent = (*(["--reply=stdout"] if reply else []), "--", "sh", "-c", script, self.exit, reply or "")
        document = experiment(*faults, checks=[check], **spec)
        self.run = self.stack.enter_context(Run(self.folder, document, self.server.url, flags=agent))
        self.stack.callback(self.exit.touch)
        self.client = Client(self.run.url, revision)
        if lists:
            self.client.tools()

    def call(self, tool: str, arguments: Json, headers: dict[str, str] | None = None, timeout: float = 20) -> Reply:
        client = Client(self.run.url) if headers else self.client
        client.headers |= headers or {}
        return client.request("tools/call", {"name": tool, "arguments": arguments}, timeout)

    @property
    def ran(self) -> list[str]:
        return [tool for tool, _ in self.server.ledger]

    @property
    def results(self) -> dict[str, str]:
        return {check["name"]: check["result"] for check in self.report["checks"]}

    def finish(self) -> Json:
        """Has the agent exit, and gives the report of the one check."""
        self.exit.touch()
        self.report = self.run.wait()
        check: Json = self.report["checks"][0]
        return check
