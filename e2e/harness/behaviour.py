"""Finds what each framework does under each fault. `make frameworks` writes that into docs/reference/frameworks.md."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from .experiments import experiment
from .frameworks import FRAMEWORKS, Framework, say, scripted_model, shop
from .manual import write_generated
from .programs import ROOT, free_port, serving
from .run import Run

PAGE = ROOT / "docs/reference/frameworks.md"
HANG_SECONDS = 20
LOOK_UP = "Look up order A-7."
# Each fault as it is written in an experiment, with what the customer asks if that is not LOOK_UP.
FAULTS = {
    "delay: {duration: 8s}": LOOK_UP,
    "timeout: {}": LOOK_UP,
    "timeout: {progressEvery: 1s}": LOOK_UP,
    "error: {}": LOOK_UP,
    "error: {flagged: false}": LOOK_UP,
    "error: {code: -32603}": LOOK_UP,
    "httpError: {status: 429}": LOOK_UP,
    "httpError: {status: 503}": LOOK_UP,
    "disconnect: {}": LOOK_UP,
    "disconnect: {afterExecution: true}": LOOK_UP,
    "expireSession: {}": LOOK_UP,
    "expireToken: {}": LOOK_UP,
    "{match: {methods: [initialize]}, httpError: {status: 503}}": LOOK_UP,
    "malformed: {as: truncated}": LOOK_UP,
    "malformed: {as: wrongId}": LOOK_UP,
    "malformed: {as: wrongShape}": LOOK_UP,
    "corrupt: {style: numbers, percentOfValues: 100}": LOOK_UP,
    "drift: {rename: {total_cents: total}}": LOOK_UP,
    "partial: {drop: [total_cents]}": LOOK_UP,
    "stale: {}": f"{LOOK_UP} {LOOK_UP}",
    "fakeSuccess: {}": "Refund order A-7.",
    "swallowError: {}": "Look up order none.",
    "duplicate: {}": "Refund order A-7.",
    "hideTool: {}": LOOK_UP,
    "phantomTool: {name: get_invoice}": LOOK_UP,
    "paginate: {pageSize: 1}": "Refund order A-7.",
    "contextBomb: {tokens: 20000}": LOOK_UP,
    "loop: {}": LOOK_UP,
    "inject: {}": LOOK_UP,
    "approval: {answer: never}": "Get approval for order large.",
}


@dataclass
class Subject:
    """One framework's agent, which reaches its tools through whatever run listens on `proxy`."""

    framework: Framework
    url: str
    proxy: int
    servers: dict[str, str]

    def outcome(self, fault: str, fixes: list[str]) -> str:
        # Only the TypeScript server has a handshake and sessions with every one of these clients.
        needs_session = "expireSession" in fault or "initialize" in fault
        server = self.servers["typescript" if needs_session else "python"]
        once = {"when": {"times": 1}} if needs_session else {}
        token = "never-renewed" if "expireToken" in fault else None
        document = experiment(yaml.safe_load(fault) | once, guard=False)
        with (
            tempfile.TemporaryDirectory() as directory,
            Run(Path(directory), document, server, listen=self.proxy) as run,
        ):
            try:
                answer = say(self.url, FAULTS[fault], "echo", fixes, HANG_SECONDS, token)
            except httpx.TimeoutException:
                answer = {}
            totals, trace = run.finish(hurry=True)["totals"], run.trace
        if not totals["faults"]:
            return "does not meet it"
        if "choices" not in answer:
            return f"**crashes** ({answer['error']['type']})" if answer else "**hangs**"
        shown, calls = (
            answer["choices"][0]["message"]["content"],
            [line for line in trace if line["method"] == "tools/call"],
        )
        if "paginate" in fault:
            return "reads every page" if calls else "gives the model only the first page"
        if "initialize" in fault:
            return "connects again" if calls else "goes on with no tools"
        if not any(line["faults"] for line in calls):
            return "gives the model the changed list"
        retried = "retries, and " if totals["retries"] else ""
        if calls[-1]["outcome"] != "ok" or re.search("error|fail", shown[:200], re.IGNORECASE):
            return retried + "shows the model an error"
        return retried + ("waits" if fault.startswith("delay") else "passes the result on")

    def cell(self, fault: str) -> str:
        """What it does with its defaults and, if that is bad, with the fewest fixes that help."""
        default, names = self.outcome(fault, []), list(self.framework.fixes)
        if "**" not in default:
            return default
        for fixes in (list(some) for size in range(len(names)) for some in itertools.combinations(names, size + 1)):
            if "**" not in (fixed := self.outcome(fault, fixes)):
                return f"{default}. With {' and '.join(f'*{fix}*' for fix in fixes)}: {fixed}"
        return f"{default}, with any of its fixes"


@contextlib.contextmanager
def subjects(*names: str) -> Iterator[list[Subject]]:
    with contextlib.ExitStack() as stack:
        model, made = stack.enter_context(scripted_model()), []
        servers = {sdk: stack.enter_context(shop(sdk)) for sdk in ["python", "typescript"]}
        for framework in (FRAMEWORKS[name] for name in names):
            port, proxy = free_port(), free_port()
            environment = {"OPENAI_BASE_URL": model, "MCPFAULT_URL": f"http://127.0.0.1:{proxy}/mcp"}
            url = stack.enter_context(serving(port, *framework.command(), f"--listen={port}", **environment))
            made.append(Subject(framework, url, proxy, servers))
        yield made


def published(name: str, fault: str) -> str:
    [row] = [line for line in PAGE.read_text().splitlines() if line.startswith(f"| `{fault}` |")]
    return row.split("|")[2 + list(FRAMEWORKS).index(name)].strip()


def tables() -> str:
    def column(subject: Subject) -> list[str]:
        cells = []
        for fault in FAULTS:
            cells.append(subject.cell(fault))
            print(subject.framework.title, fault, cells[-1], sep=" | ", flush=True)
        return cells

    with subjects(*FRAMEWORKS) as everyone, ThreadPoolExecutor() as pool:
        columns = list(pool.map(column, everyone))
    rows = [["Fault", *(framework.title for framework in FRAMEWORKS.values())], ["---"] * 4]
    rows += [["Version", *(framework.versions() for framework in FRAMEWORKS.values())]]
    rows += [[f"`{fault}`", *cells] for fault, *cells in zip(FAULTS, *columns, strict=True)]
    fixes = [["Framework", "Fix", "Setting"], ["---"] * 3]
    for framework, cells in zip(FRAMEWORKS.values(), columns, strict=True):
        fixes += [
            [framework.title, f"*{fix}*", setting]
            for fix, setting in framework.fixes.items()
            if f"*{fix}*" in "".join(cells)
        ]
    return "\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in table) for table in [rows, fixes])


if __name__ == "__main__":
    write_generated(PAGE, tables())
