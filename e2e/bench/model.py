"""What the proxy costs in front of a model's API."""

import contextlib
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from harness.model import Chat, TwoWires
from harness.programs import wait_for

from . import choice
from .cost import PROXIES, beside_haproxy, measure_round, start
from .measure import PEER, UNMEASURED, Load, Retakes, Table, Wire, cores_awake, cpu_seconds
from .proxies import PORT, SERVER

NAMES = [name for name in ["haproxy", "idle", "measuring"] if name in PROXIES]
TOKENS, AT_ONCE = 200, 16
RESULT = json.dumps([{"flight": number, "note": "Boarding closes 20 minutes early."} for number in range(35)])


def microseconds_per_answer(name: str, wire: Wire, pause_ms: int) -> float:
    path = f"/model/{TOKENS}/{pause_ms}/chat/completions"
    with start(name, wire) as proxy, Load(PORT, path, AT_ONCE, wire) as load:
        load.call_for(0.05)
        return measure_round(proxy, load, 0.5, f"model-{pause_ms}ms-{name}")


def first_token(port: int, wire: Wire) -> float:
    """The median, in microseconds."""
    per_second, warm_up = 100, 20
    path, prompts = "/model/2/1/chat/completions", warm_up + int(choice.round_seconds(1) * per_second)
    command = [*UNMEASURED, str(PEER), "paced", str(port), path, str(per_second), str(prompts), *wire.flags()]
    return float(statistics.median(json.loads(subprocess.check_output(command))[warm_up:]))


@cores_awake()
def added_to_first_token(wire: Wire) -> dict[str, list[float]]:
    added, retakes = defaultdict(list), Retakes()
    for _ in range(choice.rounds(7)):
        direct = retakes.undisturbed(partial(first_token, SERVER, wire))
        for name in NAMES:
            with start(name, wire):
                added[name].append(retakes.undisturbed(partial(first_token, PORT, wire)) - direct)
    return added


def model() -> Table:
    table, retakes = [["µs", "Prompt", *(PROXIES[name] for name in NAMES)]], Retakes()
    for kilobytes, pause_ms in [(100, 5), (1000, 5), (100, 0)]:
        rounds = defaultdict(list)
        for _ in range(choice.rounds(5)):
            for name in NAMES:
                measure = partial(microseconds_per_answer, name, Wire(prompt_bytes=kilobytes * 1000), pause_ms)
                rounds[name].append(retakes.undisturbed(measure))
        pace = f"{pause_ms} ms apart" if pause_ms else "all at once"
        table.append([f"CPU for {TOKENS} tokens, {pace}", f"{kilobytes:,} KB", *beside_haproxy(rounds, NAMES)])
    for kilobytes in [1, 100]:
        added = added_to_first_token(Wire(prompt_bytes=kilobytes * 1000))
        table.append(["Added to the first token, p50", f"{kilobytes} KB", *beside_haproxy(added, NAMES)])
    return table


def turns() -> Table:
    """One task through `mcpfault run`, with both wires and the analysis."""
    table = [["Turns of one task", "MB of prompts", "ms of CPU", "For each turn", "For each MB"]]
    for count in [20, 200, 1000]:
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
            wires = TwoWires(stack, Path(directory))
            wires.start(checks=["errorsReachModel", "noFalseConfirmation"])
            chat, before = Chat(wires), cpu_seconds(wires.run.process.pid)
            for turn in range(count):
                chat.ask(("read_note", {"path": f"{turn}.md"}))
                wires.call("read_note", {"path": f"{turn}.md"})
                chat.show(RESULT)
            chat.ask("I have read them all.")
            wait_for("the trace", lambda: len(wires.run.trace) > 2 * count, pause=0.2)  # noqa: B023
            spent = (cpu_seconds(wires.run.process.pid) - before) * 1000
            wires.finish()
            assert len({line["task"] for line in wires.run.trace if "task" in line}) == 1
            sent = sum(len(body) for _, _, body in wires.model.received) / 1e6
        table.append([f"{count:,}", f"{sent:,.1f}", f"{spent:.0f}", f"{spent / count:.2f}", f"{spent / sent:.2f}"])
    return table
