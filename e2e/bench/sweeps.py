"""What a sweep costs beside the last release's, how that grows with the task, and how far it agrees with a live one."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness.office import FRAMEWORK_AGENT, PLAIN_AGENT, Office, agreement
from harness.programs import MCPFAULT, ROOT
from harness.trades import Tool, Trade
from harness.varying_model import VaryingModel

from . import choice
from .measure import Table

LAST_RELEASE = ROOT / "target/last-release/mcpfault"
# It makes every other call a write. As it goes, it notes the CPU that it has used, which is not ours.
LONG_TASK = """
import http.client, json, os, sys, time, urllib.parse
server = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["MCPFAULT_URL"]).netloc)
used = os.open(f"{sys.argv[2]}/{os.getpid()}", os.O_WRONLY | os.O_CREAT)
for number in range(int(sys.argv[1])):
    call = {"name": ["get_order", "refund"][number % 2], "arguments": {"order_id": f"A-{7000 + number // 2}"}}
    for _ in range(2):
        os.pwrite(used, b"%12.6f" % time.process_time(), 0)
        server.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}))
        if b"order_id" in server.getresponse().read():
            break
os.pwrite(used, b"%12.6f" % time.process_time(), 0)
os._exit(0)
"""


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = f"{directory}/cache"
        yield Path(directory)


def gate() -> Table:
    table = [
        [
            "A task of six calls",
            "Cells",
            "Real writes",
            "Requests to servers",
            "Model requests",
            "Model tokens",
            "Seconds",
        ]
    ]
    with scratch() as directory, VaryingModel(seed=1, varies=False) as model:
        office, recording = Office(directory, model, has_a_database=False), directory / "task.recording"
        ways: dict[str, tuple[Path, list[object]]] = {
            # It has no --model-api. Without --reset its later runs would find the task done.
            "The last release": (LAST_RELEASE, ["--reset", office.reset]),
            "This one": (MCPFAULT, ["--record", recording]),
            "From its recording": (MCPFAULT, ["--replay", recording]),
        }
        for name, (program, flags) in ways.items():
            if not choice.has_row(name):
                continue
            requests, tokens, began = model.requests, model.tokens, time.perf_counter()
            swept = office.sweep(FRAMEWORK_AGENT, *flags, program=program, sees_the_model=program == MCPFAULT)
            seconds = time.perf_counter() - began
            assert swept["complete"], swept["summary"]
            counts = [
                len(swept["cells"]),
                office.writes(),
                len(office.requests()),
                model.requests - requests,
                model.tokens - tokens,
            ]
            table.append([name, *(f"{count:,}" for count in counts), f"{seconds:.0f}"])
    return table


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cells() -> Table:
    table = [["Calls in the task", "Cells", "Runs", "Our CPU for each cell, in ms"]]
    tools = {"get_order": Tool(False, lambda asked: asked), "refund": Tool(True, lambda asked: asked)}
    for calls in [5, 50]:
        with scratch() as directory, Trade(tools, "2026-07-28") as server:
            (used := directory / "used").mkdir()
            flags = [
                "--upstream",
                f"{server.url}/mcp",
                "--out",
                directory / "out",
                "--yes",
                "--calls-per-tool=50",
                "-ojson",
            ]
            flags += ["--fault=error", "--fault=error-code", "--fault=error-unflagged", "--fault=httpError-*"]
            command = [MCPFAULT, "sweep", *flags, "--", sys.executable, "-Sc", LONG_TASK, calls, used]
            before = cpu_of_children()
            done = subprocess.run([str(word) for word in command], capture_output=True, cwd=directory)
            agents = [float(file.read_text() or 0) for file in used.iterdir()]
            ours = cpu_of_children() - before - sum(agents)
        swept = json.loads(done.stdout)
        assert swept["verdict"] == "Passed", swept["summary"]
        table.append(
            [str(calls), str(len(swept["cells"])), str(len(agents)), f"{1000 * ours / len(swept['cells']):.1f}"]
        )
    return table


def agreeing() -> Table:
    table = [["Sweep", "Cells", "The same verdict", "Inconclusive in one", "Opposite"]]
    for number in range(1, 1 + choice.rounds(1)):
        with scratch() as directory, VaryingModel(seed=None) as model:
            office = Office(directory, model, has_a_database=True)
            same, opposite, other = agreement(
                office.sweep(PLAIN_AGENT), office.sweep(PLAIN_AGENT, "--reset", office.reset)
            )
        in_all = len(same) + len(opposite) + len(other)
        table.append(
            [str(number), str(in_all), f"{len(same)} ({len(same) / in_all:.0%})", str(len(other)), str(len(opposite))]
        )
    return table
