"""The demo's agents as workloads, and sweeps of them."""

import collections
import contextlib
import itertools
import json
import subprocess
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .experiments import Json
from .kube import NODE_ADDRESS, Namespace, api, demo_manifests
from .programs import BINARIES, wait_for

BOTH_SERVERS = "app in (airline-tools,billing-tools)"


def agent(policy: str, *flags: str) -> Json:
    [deployment] = demo_manifests(f"{policy}-agent")
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] += flags
    return deployment


def patient_agent(policy: str, *flags: str, pause_ms: int = 300) -> Json:
    """It makes a few calls a second, and gives up only on one that is faulted, however busy the node."""
    return agent(policy, "--timeout-ms=3000", f"--pause-ms={pause_ms}", *flags)


def as_deployment(pod: Json) -> Json:
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec}


@contextlib.contextmanager
def repeatedly(act: Callable[[int], object], pause: float) -> Iterator[None]:
    """Calls it with 1, 2 and so on, in a thread."""
    stopping = threading.Event()

    def run() -> None:
        for number in itertools.takewhile(lambda _: not stopping.wait(pause), itertools.count(1)):
            act(number)

    (thread := threading.Thread(target=run, daemon=True)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


@contextlib.contextmanager
def shop_ledger() -> Iterator[tuple[str, collections.Counter[str]]]:
    """The URL for the shop's SHOP_LEDGER, and how often each order has been refunded."""
    refunds = collections.Counter[str]()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            _, order, more = self.path.split("/")
            refunds[order] += int(more)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(refunds[order]).encode())

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer((NODE_ADDRESS, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{NODE_ADDRESS}:{server.server_port}", refunds
        finally:
            server.shutdown()


def experiments(namespace: Namespace) -> list[Json]:
    """In the order in which one sweep has made them."""
    found = api().get(namespace.path("experiment")).json()["items"]
    return sorted(found, key=lambda experiment: int(experiment["metadata"]["name"].split("-")[2]))


def until_it_hits(namespace: Namespace, number: int) -> str:
    """Waits for a hit in the sweep's experiment of this number, or a later one. Gives that one's name."""

    def hitting() -> list[str]:
        later = experiments(namespace)[number:]
        return [one["metadata"]["name"] for one in later if one.get("status", {}).get("totals", {}).get("faults")]

    return wait_for("a hit", hitting, 120, pause=0.1)[0]


def start_sweep(namespace: Namespace, out: Path, *flags: object) -> "subprocess.Popen[str]":
    command = [BINARIES / "mcpfault", "sweep", "-n", namespace.name, "--out", out, "--yes", *flags]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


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
