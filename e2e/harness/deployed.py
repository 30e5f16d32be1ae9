"""The demo's agents as workloads, and sweeps of them."""

import json
import subprocess
from pathlib import Path

from .experiments import Json
from .kube import Namespace, demo_manifests
from .programs import BINARIES

BOTH_SERVERS = "app in (airline-tools,billing-tools)"


def agent(policy: str, *flags: str) -> Json:
    [deployment] = demo_manifests(f"{policy}-agent")
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] += flags
    return deployment


def start_sweep(namespace: Namespace, out: Path, *flags: object) -> "subprocess.Popen[str]":
    command = [BINARIES / "mcpfault", "sweep", "-n", namespace.name, "--out", out, "--yes", *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def sweep(namespace: Namespace, out: Path, *flags: object, status: int) -> tuple[Json, str]:
    """Its results, and all that it printed."""
    with start_sweep(namespace, out, *flags) as process:
        return finish(process, out, status)


def finish(process: "subprocess.Popen[str]", out: Path, status: int) -> tuple[Json, str]:
    try:
        said = process.communicate(timeout=1200)[0]
    finally:
        process.kill()
    assert process.returncode == status, said
    return json.loads((out / "sweep.json").read_text()), said


def verdicts(results: Json, agent: str | None) -> dict[str, str]:
    """Of one agent's cells, by `TOOL FAULT`."""
    cells = [cell for cell in results["cells"] if cell.get("agent") == agent]
    return {f"{cell['tool']} {cell['fault']}": cell["verdict"] for cell in cells}


def done_twice(namespace: Namespace) -> list[str]:
    """The bookings that the demo airline really refunded or rebooked more than once."""
    ledger = namespace.ledger()
    assert ledger["refunds"]
    refunded = [booking for booking, refunds in ledger["refunds"].items() if len(refunds) > 1]
    return refunded + [booking for booking, times in ledger["rebookings"].items() if times > 1]
