import contextlib
import itertools
import signal

import pytest

from harness.client import Client
from harness.experiments import experiment
from harness.model import TwoWires
from harness.programs import DEMO, free_port, serving
from harness.run import Run
from harness.server import Server
from harness.stdio import Folder
from harness.trades import Shift

# Under nohup, every program that a test starts would ignore SIGHUP too. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    """A sweep keeps its recording there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def here(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def start(stack, tmp_path):
    """Starts a run in front of some URLs."""
    numbers = itertools.count()
    return lambda document, *urls, **more: stack.enter_context(
        Run(tmp_path / str(next(numbers)), document, *urls, **more)
    )


@pytest.fixture
def rig(stack, start):
    """Starts a scripted server, a run with these faults in front of it, and a client."""

    def rig(*faults, revision="2026-07-28", sse=False, encoding=None, **spec):
        tools = [tool for fault in faults for tool in fault.get("match", {}).get("tools", [])]
        server = stack.enter_context(Server(revision, sse, encoding, ["other", *tools]))
        run = start(experiment(*faults, **spec), server.url)
        return server, run, stack.enter_context(contextlib.closing(Client(run.url, revision)))

    return rig


@pytest.fixture
def demo_server(stack):
    """Starts one of the demo's servers, and gives its MCP endpoint."""

    def start(tools="airline"):
        port = free_port()
        return (
            stack.enter_context(serving(port, DEMO, "server", f"--tools={tools}", f"--listen=127.0.0.1:{port}"))
            + "/mcp"
        )

    return start


@pytest.fixture
def shift(stack, tmp_path, request):
    """A run to be started in front of the test module's TOOLS."""
    return Shift(stack, tmp_path, getattr(request.module, "TOOLS", {}))


@pytest.fixture
def wires(stack, tmp_path):
    """A run to be started in front of a server and a model."""
    return TwoWires(stack, tmp_path)
