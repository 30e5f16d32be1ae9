"""Load, and what it costs a process."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.programs import BINARIES

from . import choice

PEER = BINARIES / "bench-peer"
# What is measured has one core to itself. The load and the server share the others.
*OTHER_CORES, OWN_CORE = sorted(os.sched_getaffinity(0))
MEASURED = ["taskset", "--cpu-list", str(OWN_CORE)]
UNMEASURED = ["taskset", "--cpu-list", ",".join(map(str, OTHER_CORES))]
# The tool that a fault hits, where a connection is to meet one.
FLAKY_TOOL = "get_weather"

T = TypeVar("T")
Table = list[list[str]]


def cpu_seconds(pid: int) -> float:
    """Of all of its threads, in the kernel too."""
    return time.clock_gettime((~pid << 3) | 2)


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Resident memory, the program's own pages included. `VmHWM` is its peak."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def stolen_seconds() -> float:
    """What a hypervisor has taken from each core."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK") / (len(OTHER_CORES) + 1)


class Retakes:
    """Takes a measure once more if a hypervisor stole over 1% of its time. That adds a fifth to a part at most."""

    def __init__(self) -> None:
        self.spare_seconds = 0.0

    def undisturbed(self, measure: Callable[[], T]) -> T:
        def take() -> tuple[T, float, float]:
            before, began = stolen_seconds(), time.monotonic()
            return measure(), stolen_seconds() - before, time.monotonic() - began

        first, stolen, seconds = take()
        self.spare_seconds += seconds / 5
        if stolen <= seconds / 100 or self.spare_seconds < seconds:
            return first
        second, stolen_again, seconds = take()
        self.spare_seconds -= seconds
        return second if stolen_again < stolen else first


@contextlib.contextmanager
def cores_awake() -> Iterator[None]:
    """Spins on each core that has nothing else to do. A virtual core that halts can take milliseconds to wake."""
    spin = "import time\nend = time.monotonic() + 900\nwhile time.monotonic() < end: pass"
    with contextlib.ExitStack() as stack:
        for core in [*OTHER_CORES, OWN_CORE]:
            idle = ["chrt", "--idle", "0", "taskset", "--cpu-list", str(core), sys.executable, "-c", spin]
            stack.callback(subprocess.Popen(idle).kill)
        yield


@contextlib.contextmanager
def profiled(pid: int, name: str) -> Iterator[None]:
    """With PROFILE set, records the process into `name`.data there."""
    if not choice.PROFILE:
        yield
        return
    Path(choice.PROFILE).mkdir(parents=True, exist_ok=True)
    output = f"--output={choice.PROFILE}/{name}.data"
    command = [*UNMEASURED, "perf", "record", "--quiet", "--event=cpu-clock", "-g", f"--pid={pid}", output]
    with subprocess.Popen(command) as perf:
        try:
            yield
        finally:
            perf.send_signal(signal.SIGINT)


@dataclass(frozen=True)
class Wire:
    """How a client speaks, and what each of its connections carries before it is measured."""

    http2: bool = False
    tls: bool = False
    after_get: bool = False
    after_fault: bool = False
    # With any, it asks a model, and calls no tool.
    prompt_bytes: int = 0

    def flags(self) -> list[str]:
        flags = {"--http2": self.http2, "--tls": self.tls, "--first-get": self.after_get}
        flags[f"--first-call={FLAKY_TOOL}"] = self.after_fault
        flags[f"--prompt={self.prompt_bytes}"] = self.prompt_bytes > 0
        return [flag for flag, wanted in flags.items() if wanted]


PLAIN = Wire()


class Load:
    """Opens its connections at once, and calls flat out on them when it is asked to."""

    def __init__(self, port: int, path: str, at_once: int, wire: Wire = PLAIN) -> None:
        command = [*UNMEASURED, str(PEER), "load", str(port), path, str(at_once), *wire.flags()]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        opened = json.loads(self.process.stdout.readline())
        self.connections: int = opened["connections"]
        self.faulted_connections: int = opened["toolErrors"]
        self.answered = self.faulted_connections

    def __enter__(self) -> "Load":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def call_for(self, seconds: float) -> int:
        """Gives the number of calls, once all have been answered. Each caller makes one at least."""
        assert self.process.stdout
        print(seconds, file=self.process.stdin, flush=True)
        assert (calls := self.process.stdout.readline()), "a call failed"
        self.answered += int(calls)
        return int(calls)
