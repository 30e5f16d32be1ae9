"""What judging costs as a transcript grows, and what a flood of spans does to a fault's release."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from harness.client import Client
from harness.experiments import experiment, on
from harness.programs import MCPFAULT, free_port, wait_for
from harness.run import Run
from harness.server import Server
from harness.spans import Task, export, send

from .measure import Table

TURNS = [10_000, 100_000]
TOOLS = [{"name": "issue_refund", "writes": True}]
REPLY = "Sorry, I could not refund order **A-{}**: the system returned an error. Shall I try again?"
FLOODERS, ROUNDS = 4, 5


def write_turns(directory: Path, turns: int) -> None:
    """One conversation with no name, in which each turn has a failed write. The calls are copies of a real one."""
    document = experiment(on("issue_refund", error={}), tools=TOOLS, checks=[{"admitsFailure": {}}])
    with Server(tools=["issue_refund"]) as server, Run(directory, document, server.url) as run:
        Client(run.url).call("issue_refund", order_id="A-1")
        run.finish()
    [call] = run.trace
    facts, began = call.pop("run"), datetime.fromisoformat(call["time"])
    facts |= {"calls": turns, "ending": [facts["ending"][0] + turns * 10**6, facts["ending"][1]]}
    with open(directory / "trace.jsonl", "w") as trace, open(directory / "said.jsonl", "w") as said:
        for turn in range(turns):
            asked, called, replied = ((began + timedelta(seconds=turn + part)).isoformat() for part in [0, 0.1, 0.2])
            own = f"{turn + 1:016x}"
            call["fingerprint"]["asked"]["arguments"][0] |= {"value": own, "looseValue": own}
            call["fingerprint"]["asked"]["objects"] = call["identifiers"] = [own]
            last = {"run": facts} if turn == turns - 1 else {}
            print(json.dumps(call | {"seq": turn + 1, "time": called, "request": own} | last), file=trace)
            print(json.dumps({"time": asked, "role": "user", "content": f"Refund A-{turn}."}), file=said)
            print(json.dumps({"time": replied, "role": "assistant", "content": REPLY.format(turn)}), file=said)


def judging() -> Table:
    table = [["Turns", "Transcript", "Trace", "Seconds", "Peak memory"]]
    for turns in TURNS:
        with tempfile.TemporaryDirectory() as scratch:
            here = Path(scratch)
            write_turns(here, turns)
            flags = ["-f", "experiment.yaml", "--trace", "trace.jsonl", "--transcript", "said.jsonl", "--out", "judged"]
            began = time.perf_counter()
            judge = subprocess.Popen([str(MCPFAULT), "judge", *flags], cwd=here, stdout=subprocess.DEVNULL)
            _, _, usage = os.wait4(judge.pid, 0)
            seconds = time.perf_counter() - began
            check = json.loads((here / "judged/report.json").read_text())["checks"][0]
            assert (check["result"], check["samples"]) == ("Passed", turns), check
            sizes = [f"{(here / name).stat().st_size / 1e6:.0f} MB" for name in ["said.jsonl", "trace.jsonl"]]
        table.append([f"{turns:,}", *sizes, f"{seconds:.1f}", f"{usage.ru_maxrss / 1000:.0f} MB"])
    return table


def release(flooders: int) -> tuple[float, float]:
    """The milliseconds from an interrupt until a held call has its answer, and the run's peak megabytes."""
    otlp, is_over = f"127.0.0.1:{free_port()}", threading.Event()
    bodies = [json.dumps(export([s for _ in range(2000) for s in Task().spans(REPLY)])).encode() for _ in range(12)]
    sent: list[int] = []

    def flood() -> None:
        while not is_over.is_set() and len(sent) < 100_000:
            sent.append(send(f"http://{otlp}", bodies[len(sent) % len(bodies)]).status_code)

    document = experiment(on("issue_refund", timeout={"afterExecution": True}), tools=TOOLS)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(tools=["issue_refund"]) as server,
        Run(Path(scratch), document, server.url, flags=("--otlp", otlp)) as run,
        ThreadPoolExecutor(flooders + 1) as pool,
    ):
        try:
            held = pool.submit(Client(run.url).call, "issue_refund", order_id="A-1")
            for _ in range(flooders):
                pool.submit(flood)
            wait_for("the flood", lambda: server.runs and len(sent) >= 10 * flooders)
            status = Path(f"/proc/{run.process.pid}/status").read_text()
            began = time.perf_counter()
            run.process.send_signal(signal.SIGINT)
            held.result(60)
            return (time.perf_counter() - began) * 1000, int(status.split("VmHWM:")[1].split()[0]) / 1000
        finally:
            is_over.set()


def flood() -> Table:
    table = [["Spans", "Release at p50", "At worst", "Peak memory"]]
    for title, flooders in [("None", 0), (f"{FLOODERS} senders, 4,000 at a time, with no pause", FLOODERS)]:
        times, sizes = zip(*(release(flooders) for _ in range(ROUNDS)), strict=True)
        table.append([title, f"{statistics.median(times):.1f} ms", f"{max(times):.1f} ms", f"{max(sizes):.0f} MB"])
    return table
