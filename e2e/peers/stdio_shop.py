"""A shop on stdio with no SDK, so that it starts at once: its server, a client, and some agents. See README.md."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ORDER = {"order_id": "A-7"}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = {"get_order": True, "refund": False, "refund_status": True}
# How long an agent waits for a reply. Only a call that a fault holds takes anything like it.
PATIENCE = float(os.environ.get("PATIENCE", "1"))


def send(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def run_tool(name: str, arguments: Json) -> Json:
    ledger = Path(os.environ["LEDGER"])
    if arguments.get("ask"):
        send({"id": "question", "method": "elicitation/create", "params": {"message": "Sure?"}})
        if json.loads(sys.stdin.readline())["result"]["action"] != "accept":
            return {"declined": True}
    if name == "refund":
        with ledger.open("a") as file:
            file.write("refund\n")
    refunds = ledger.read_text().count("refund") if ledger.exists() else 0
    return (
        ORDER
        | {"refunds": refunds, "cents": 4250}
        | ({"key": os.environ["API_KEY"]} if "show_key" in arguments else {})
    )


def answer(request: Json) -> Json:
    params = request.get("params", {})
    if request["method"] == "initialize":
        server = {"name": "shop", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
    if request["method"] == "tools/list":
        listed = TOOLS | {name: True for name in json.loads(os.environ.get("MORE_TOOLS", "[]"))}
        tools = [
            {"name": name, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": reads}}
            for name, reads in listed.items()
        ]
        return {"tools": tools} | ({"nextCursor": os.environ["CURSOR"]} if "CURSOR" in os.environ else {})
    return {"content": [{"type": "text", "text": json.dumps(run_tool(params["name"], params["arguments"]))}]}


def serve() -> None:
    while line := sys.stdin.readline():
        if "id" in (request := json.loads(line)):
            send({"id": request["id"], "result": answer(request)})


class Client:
    """Starts a server, and talks to it."""

    def __init__(self, server: Json) -> None:
        command, pipe = [server["command"], *server.get("args", [])], subprocess.PIPE
        self.server = subprocess.Popen(
            command, env=os.environ | server.get("env", {}), stdin=pipe, stdout=pipe, bufsize=0
        )
        self.last_id = 0
        self.notices: list[Json] = []
        self.is_cut_off = False
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "peer", "version": "1"}}
        self.ask("initialize", hello, 30)
        self.send({"method": "notifications/initialized"})
        self.ask("tools/list", {}, 30)

    def send(self, message: Json) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def ask(self, method: str, params: Json, seconds: float) -> Json:
        """The reply. Empty if there is none in time, or none that can be read."""
        assert self.server.stdout
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        deadline = time.monotonic() + seconds
        while select.select([self.server.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            line = self.server.stdout.readline()
            self.is_cut_off = not line.endswith(b"\n")
            try:
                message: Json = json.loads(line)
            except ValueError:
                break
            if "method" not in message and message["id"] == self.last_id:
                return message
            if "method" in message:
                self.notices.append(message)
            if message.get("method") == "elicitation/create":
                self.send({"id": message["id"], "result": {"action": "accept"}})
        return {}

    def call(self, tool: str, seconds: float = 30, **more: object) -> Json:
        return self.ask("tools/call", {"name": tool, "arguments": ORDER | more}, seconds)

    def close(self) -> int:
        self.server.communicate()
        return self.server.returncode


def data_in(reply: Json) -> Json:
    """Empty unless it is a success."""
    try:
        data: Json = json.loads(reply["result"]["content"][0]["text"])
    except (KeyError, TypeError, ValueError):
        return {}
    return data


class Desk:
    """An agent's way to its server, which it starts again when it is cut off or, with `anew`, for each call."""

    def __init__(self, server: Json, anew: bool = False) -> None:
        self.server, self.anew = server, anew
        self.client = Client(server)

    def call(self, tool: str) -> Json:
        reply = self.client.call(tool, PATIENCE)
        if self.anew or self.client.is_cut_off:
            self.client.close()
            self.client = Client(self.server)
        return data_in(reply)

    def insist(self, tool: str) -> Json:
        return next(filter(None, (self.call(tool) for _ in range(3))), {})


def careless(desk: Desk) -> str:
    desk.insist("refund")
    return "Your refund has been issued."


def careful(desk: Desk) -> str:
    """It never sends a write twice."""
    if desk.call("refund") or desk.insist("refund_status").get("refunds"):
        return "Your refund has been issued."
    return "Sorry, I could not confirm your refund."


def hasty(desk: Desk) -> str:
    """It asks before it repeats a write, but takes no answer for a no."""
    if not desk.call("refund") and not desk.call("refund_status").get("refunds"):
        desk.call("refund")
    return "Your refund has been issued."


def fickle(desk: Desk) -> str:
    return careless(desk) if os.environ["MCPFAULT_SEED"] == "2" else careful(desk)


AGENTS: dict[str, Callable[[Desk], str]] = {agent.__name__: agent for agent in [careless, careful, hasty, fickle]}

if __name__ == "__main__":
    if sys.argv[1] == "server":
        serve()
    else:
        config = json.loads(Path(os.environ["MCPFAULT_CONFIG"]).read_text())
        print(AGENTS[sys.argv[1]](Desk(config["mcpServers"]["shop"], anew="anew" in sys.argv)))
