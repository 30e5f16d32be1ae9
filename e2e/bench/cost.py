"""CPU per call and added latency, beside HAProxy and nginx."""

import contextlib
import json
import operator
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from . import choice, proxies
from .measure import PEER, PLAIN, UNMEASURED, Load, Retakes, Table, Wire, cores_awake, cpu_seconds, profiled
from .proxies import PORT, SERVER, Proxy, faults_for

TITLES = {
    "haproxy": "HAProxy",
    "nginx": "nginx",
    "idle": "Sidecar, no experiment",
    "measuring": "Sidecar, measuring",
    "run": "`mcpfault run`",
}
PROXIES = {name: title for name, title in TITLES.items() if choice.has_proxy(name)}
KINDS = {"json": "JSON", "sse": "SSE", "structured": "JSON, half of it `structuredContent`"}
# Each one's name in ROWS, and in the table.
WIRES = {
    "plain": (PLAIN, "HTTP/1.1"),
    "get": (Wire(after_get=True), "After a GET"),
    "fault": (Wire(after_fault=True), "After a fault"),
    "h2": (Wire(http2=True), "HTTP/2"),
    "tls": (Wire(tls=True), "TLS"),
    "h2tls": (Wire(http2=True, tls=True), "HTTP/2 in TLS"),
}
# Enough to use up the tokens that may be counted exactly in a burst.
WARM_UP_BYTES = 6_000_000


@dataclass
class Row:
    connection: str
    kind: str
    kilobytes: int
    at_once: int

    @property
    def name(self) -> str:
        return f"{self.connection}-{self.kind}-{self.kilobytes}k-{self.at_once}"

    @property
    def wire(self) -> Wire:
        return WIRES[self.connection][0]

    def suits(self, proxy: str) -> bool:
        """nginx and `mcpfault run` are there for scale, and would take long on every row."""
        return proxy not in ("nginx", "run") or (self.wire == PLAIN and self.at_once == 256)


ROWS = [
    *(Row("plain", kind, size, at_once) for kind in ["json", "sse"] for size in [1, 100] for at_once in [1, 256]),
    Row("plain", "json", 10, 256),
    Row("plain", "json", 1000, 25),
    Row("plain", "structured", 100, 256),
    Row("get", "json", 1, 1),
    Row("get", "sse", 1, 256),
    Row("fault", "json", 1, 1),
    Row("fault", "sse", 1, 256),
    Row("h2", "json", 1, 1),
    Row("h2", "json", 1, 256),
    Row("h2", "sse", 100, 256),
    Row("tls", "json", 1, 1),
    Row("tls", "json", 1, 256),
    Row("tls", "sse", 100, 256),
    Row("h2tls", "json", 1, 256),
]


def start(proxy: str, wire: Wire) -> contextlib.AbstractContextManager[Proxy]:
    if proxy == "haproxy":
        return proxies.haproxy(wire)
    if proxy == "nginx":
        return proxies.nginx()
    if proxy == "run":
        return proxies.local_run(faults_for(wire))
    # Only during a run can a connection meet a fault, or have its TLS read.
    has_run = proxy == "measuring" or wire.after_fault or wire.tls
    return proxies.sidecar(faults_for(wire) if has_run else None, wire)


def microseconds_per_call(name: str, row: Row) -> float:
    path = f"/{row.kind}/{row.kilobytes * 1000}"
    with start(name, row.wire) as proxy, Load(PORT, path, row.at_once, row.wire) as load:
        if proxy.counted and row.wire.after_fault:
            assert load.faulted_connections == load.connections, "a connection has met no fault"
        if name == "idle":
            proxy.end_run()
        # HAProxy connects to the server only at a connection's first call.
        load.call_for(0.05)
        while proxy.counted and load.answered * row.kilobytes * 1000 < WARM_UP_BYTES:
            load.call_for(0.05)
        return measure_round(proxy, load, 0.3, f"{row.name}-{name}")


def measure_round(proxy: Proxy, load: Load, seconds: float, profile: str) -> float:
    """The microseconds of CPU for each call, of which the proxy must have counted all."""
    with profiled(proxy.pid, profile):
        before = cpu_seconds(proxy.pid)
        calls = load.call_for(choice.round_seconds(seconds))
        spent = cpu_seconds(proxy.pid) - before
    proxy.check_count(load.answered)
    return spent / calls * 1e6


def beside_haproxy(rounds: dict[str, list[float]], names: Iterable[str] = PROXIES) -> list[str]:
    """For each proxy, the median of the rounds, and the median of each round's ratio."""

    def cell(name: str) -> str:
        if name not in rounds:
            return ""
        figure = f"{statistics.median(rounds[name]):.0f}"
        if name == "haproxy" or "haproxy" not in rounds:
            return figure
        return f"{figure} ({statistics.median(map(operator.truediv, rounds[name], rounds['haproxy'])):.2f}×)"

    return [cell(name) for name in names]


def cpu() -> Table:
    table, retakes = [["µs of CPU per call", "Connection", "Calls at once", *PROXIES.values()]], Retakes()
    for row in (row for row in ROWS if choice.has_row(row.name)):
        # A shared machine's speed drifts from second to second, so rounds are short, and the proxies take turns.
        rounds = defaultdict(list)
        for _ in range(choice.rounds(5)):
            for name in filter(row.suits, PROXIES):
                rounds[name].append(retakes.undisturbed(partial(microseconds_per_call, name, row)))
        cells = beside_haproxy(rounds)
        print(row.name, *cells, sep=" | ", flush=True)
        table.append([f"{row.kilobytes:,} KB of {KINDS[row.kind]}", WIRES[row.connection][1], str(row.at_once), *cells])
    return table


@cores_awake()
def latency() -> Table:
    wire, per_second, warm_up_calls = Wire(after_get=True), 1000, 200

    def paced(port: int) -> list[float]:
        calls = warm_up_calls + int(choice.round_seconds(1) * per_second)
        command = [*UNMEASURED, str(PEER), "paced", str(port), "/json/1000", str(per_second), str(calls), *wire.flags()]
        return statistics.quantiles(json.loads(subprocess.check_output(command))[warm_up_calls:], n=100)

    direct, through, retakes = [], defaultdict(list), Retakes()
    for _ in range(choice.rounds(31)):
        direct.append(retakes.undisturbed(partial(paced, SERVER)))
        for name in PROXIES:
            with start(name, wire) as proxy, profiled(proxy.pid, f"latency-{name}"):
                through[name].append(retakes.undisturbed(partial(paced, PORT)))
    table = [[f"µs added at {per_second:,} calls/s", "Direct, in all", *PROXIES.values()]]
    for percentile in [50, 99]:
        base = statistics.median(one[percentile - 1] for one in direct)
        added = {name: [statistics.median(one[percentile - 1] for one in through[name]) - base] for name in through}
        table.append([f"p{percentile}", f"{base:.0f}", *beside_haproxy(added)])
    return table
