"""What stdio adds to a call, and what a sweep adds to a run."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.command import saved
from harness.experiments import Json, experiment, on
from harness.programs import MCPFAULT
from harness.run import Run
from harness.stdio import SHOP, Folder

from . import choice
from .measure import Table

SIZES = {"1 KB": 1000, "100 KB": 100_000}
CALLS = 2000
# As an agent's calls do, each finds every process asleep.
PAUSE_SECONDS = 0.001
# It answers each line with a result of this many bytes, and does little else.
SERVER = """
import json, sys
text = json.dumps(json.dumps([{"row": n, "city": "Oslo"} for n in range(int(sys.argv[1]) // 34)])).encode()
reply = b'{"jsonrpc":"2.0","id":%d,"result":{"content":[{"type":"text","text":%s}]}}\\n'
for number, _ in enumerate(sys.stdin.buffer):
    sys.stdout.buffer.write(reply % (number, text))
    sys.stdout.buffer.flush()
"""
CALL = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"get_order","arguments":{"id":"A-%d"}}}\n'
# A fault that matches none of the calls, as for most calls of a run.
EXPERIMENT = experiment(on("refund", timeout={"afterExecution": True}))


def median_microseconds(command: list[str]) -> float:
    times = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 18) as server:
        assert server.stdin and server.stdout
        for number in range(CALLS):
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            server.stdin.write(CALL % (number, number))
            server.stdin.flush()
            assert server.stdout.readline()
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


@contextmanager
def ways_to(server: list[str], directory: Path) -> Iterator[dict[str, list[str]]]:
    """By name, the command that starts the server."""
    file = saved(directory / "wrap.yaml", EXPERIMENT)
    wrap = [str(MCPFAULT), "wrap", "-f", str(file), "--out", str(directory / "wrapped"), "--", *server]
    config = saved(directory / "mcp.json", {"mcpServers": {"shop": {"command": server[0], "args": server[1:]}}})
    with Run(directory, EXPERIMENT, config=config) as run:
        entry = run.server("shop")
        yield {"direct": server, "wrap": wrap, "config": [entry["command"], *entry["args"]]}
        reports: list[Json] = [run.finish(), json.loads((directory / "wrapped/report.json").read_text())]
    assert all(report["totals"]["calls"] >= CALLS for report in reports), "the calls were not read"


def stdio() -> Table:
    table = [["µs a call, at p50", "Direct", "`wrap`", "`run --config`"]]
    for name, size in SIZES.items():
        with (
            tempfile.TemporaryDirectory() as scratch,
            ways_to([sys.executable, "-Sc", SERVER, str(size)], Path(scratch)) as ways,
        ):
            rounds = [[median_microseconds(command) for command in ways.values()] for _ in range(choice.rounds(5))]
        direct, *others = (statistics.median(column) for column in zip(*rounds, strict=True))
        table.append(
            [f"A result of {name}", f"{direct:.0f}", *(f"{time:.0f} (+{time - direct:.0f})" for time in others)]
        )
    return table


def sweep() -> Table:
    """The faults are those that this agent gets through with no wait, so that it takes as long as with none."""
    agent, repeats = [*SHOP, "careless"], 10
    with tempfile.TemporaryDirectory() as scratch:
        here = Folder(Path(scratch))
        began = time.perf_counter()
        for _ in range(repeats):
            subprocess.run(agent, env={"MCPFAULT_CONFIG": str(here.config)}, capture_output=True, check=True)
        alone = (time.perf_counter() - began) / repeats
        flags = [
            "--config",
            str(here.config),
            "--out",
            str(here.out),
            "--yes",
            "--live",
            f"--repeats={repeats}",
            "--fault=error*",
        ]
        began = time.perf_counter()
        subprocess.run([str(MCPFAULT), "sweep", *flags, "--", *agent], capture_output=True, check=True)
        seconds = time.perf_counter() - began
        runs = 1 + sum(cell["runs"] for cell in here.read("sweep.json")["cells"])
    return [
        ["Seconds a run", "The agent alone", "In a sweep"],
        [f"Over {runs} runs", f"{alone:.3f}", f"{seconds / runs:.3f} (+{seconds / runs - alone:.3f})"],
    ]
