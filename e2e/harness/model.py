"""A model whose answers a test dictates, and a run in front of it and of a server, whose agent is the test itself."""

import contextlib
import json
import queue
import ssl
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import httpx

from model_formats import Answer, format_of, sse

from .client import Client, Reply
from .experiments import Json, experiment
from .programs import free_port
from .run import Run
from .server import LoopbackServer, QuietHandler, encoder
from .trades import Tool, Trade

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
CHAT = "/chat/completions"


def on_model(*tools: str, **fault: Any) -> Json:
    """It hits once, unless it says otherwise."""
    return {"match": {"methods": ["model"]} | ({"tools": list(tools)} if tools else {}), "when": {"times": 1}} | fault


class Model(LoopbackServer):
    """It gives the answer that the request's `x-answer` header holds. A stream's last event waits for `gate`."""

    def __init__(self, encoding: str | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.encoding = encoding
        # The path, the headers and the body of each request.
        self.received: list[tuple[str, dict[str, str], bytes]] = []
        self.sent: queue.Queue[bytes] = queue.Queue()
        self.gate = threading.Event()
        self.gate.set()
        super().__init__(Handler, tls)

    def __exit__(self, *_: object) -> None:
        self.gate.set()
        super().__exit__()


class Handler(QuietHandler):
    server: Model

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        wanted = json.loads(self.headers["x-answer"])
        if "raw" in wanted:
            return self.respond(wanted.get("type", "application/json"), [wanted["raw"].encode()])
        call = wanted.get("call") and wanted["call"] | {"id": f"call-{len(self.server.received)}"}
        answer = Answer(wanted.get("text", ""), call, INPUT_TOKENS, OUTPUT_TOKENS)
        format = format_of(self.path.split("?")[0])
        if wanted.get("streamed"):
            return self.respond("text/event-stream", sse(format.events(answer)))
        self.respond("application/json", [json.dumps(format.whole(answer) | {"unheard_of": [1.50]}, indent=1).encode()])

    def respond(self, kind: str, parts: Iterable[bytes]) -> None:
        *earlier, last = parts
        self.send_response(200)
        for name, value in [
            ("content-type", kind),
            ("content-encoding", self.server.encoding),
            ("transfer-encoding", "chunked"),
        ]:
            if value:
                self.send_header(name, value)
        self.end_headers()
        encode = encoder(self.server.encoding)
        chunks = [*(encode(part, False) for part in earlier), encode(last, True)]
        self.server.sent.put(b"".join(chunks))
        for number, chunk in enumerate(chunks, 1):
            if number == len(chunks):
                self.server.gate.wait(60)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


def dictate(say: str | tuple[str, Json], streamed: bool = False) -> dict[str, str]:
    """The header that has the model say these words, or ask for this tool with these arguments."""
    answer = {"text": say} if isinstance(say, str) else {"call": {"name": say[0], "arguments": json.dumps(say[1])}}
    return {"x-answer": json.dumps(answer | {"streamed": streamed})}


class TwoWires:
    """One run, with a server that has `write_note` and `read_note`."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self.stack, self.folder = stack, folder

    def start(
        self,
        *faults: Json,
        checks: Iterable[str] = ("boundedRetries",),
        model: Model | None = None,
        base: str = "/v1",
        flags: tuple[str, ...] = (),
        environment: dict[str, str] | None = None,
        **spec: Any,
    ) -> None:
        self.model = self.stack.enter_context(model or Model())
        self.server = self.stack.enter_context(Trade({"write_note": Tool(), "read_note": Tool(False)}, "2026-07-28"))
        self.exit, port = self.folder / "exit", free_port()
        self.url = f"http://127.0.0.1:{port}{base}"
        flags += ("--model-api", f"openai={self.model.url}{base}", "--listen", f"127.0.0.1:{port}")
        agent = ("--", "sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done', self.exit)
        document = experiment(
            *faults, checks=[{check: {}} if isinstance(check, str) else check for check in checks], **spec
        )
        run = Run(self.folder, document, self.server.url, flags=(*flags, *agent), **environment or {})  # type: ignore[arg-type]
        self.run = self.stack.enter_context(run)
        self.stack.callback(self.exit.touch)
        self.http = self.stack.enter_context(httpx.Client(trust_env=False, timeout=20))
        self.client = Client(self.run.url)
        self.client.tools()

    def post(self, body: Json, say: str | tuple[str, Json], path: str = CHAT, streamed: bool = False) -> httpx.Response:
        return self.http.post(self.url + path, json=body, headers=dictate(say, streamed))

    def call(self, tool: str, arguments: Json) -> Reply:
        return self.client.request("tools/call", {"name": tool, "arguments": arguments})

    def finish(self) -> dict[str, str]:
        """Has the agent exit, and gives each check's result."""
        self.exit.touch()
        self.report = self.run.wait()
        self.totals: Json = self.report["totals"]
        return {check["name"]: check["result"] for check in self.report["checks"]}


class Chat:
    """One task, in Chat Completions."""

    def __init__(self, wires: TwoWires, wish: str = "Write down the plan.") -> None:
        self.wires = wires
        self.messages: list[Json] = [{"role": "user", "content": wish}]

    def ask(self, say: str | tuple[str, Json]) -> httpx.Response:
        response = self.wires.post({"model": "m", "messages": self.messages}, say)
        if response.is_success:
            self.messages.append(response.json()["choices"][0]["message"])
        return response

    def show(self, result: str) -> None:
        self.messages.append(
            {"role": "tool", "tool_call_id": self.messages[-1]["tool_calls"][0]["id"], "content": result}
        )

    def use(self, tool: str, arguments: Json, prefix: str = "") -> None:
        """Has the model ask for a call, makes it, and shows the model what came back."""
        self.ask((prefix + tool, arguments))
        self.show(json.dumps(self.wires.call(tool, arguments).messages[-1]))
