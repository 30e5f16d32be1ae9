"""What a local run leaves behind, however it ends: no process, no copy of a config, and no less than there was."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness.command import judged, mcpfault, saved
from harness.experiments import experiment, on
from harness.programs import MCPFAULT, free_port, wait_for
from harness.stdio import KEY, SHOP, Folder
from peers.stdio_shop import Client

LOST = on("refund", timeout={"afterExecution": True}, when={"times": 1})
NO_REPEAT = [{"noRepeatedSideEffect": {}}]


def flags(here, *faults, **spec):
    return ["-f", here.experiment(*faults, **spec), "--config", here.config]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [("exit", "Inconclusive"), ("timeout", "Failed"), ("SIGTERM", "Inconclusive"), ("SIGHUP", "Inconclusive")],
)
def test_no_process_outlives_a_run_and_each_end_leaves_a_report(here, ending, verdict):
    pids = here.path / "pids"
    script = "import subprocess as s, sys, time\n"
    script += "orphan = ['sh', '-c', 'sleep 300 & echo $! >> $0', sys.argv[1]]\n"
    script += "start = lambda: s.run(orphan, start_new_session=True)\n"
    script += f"start(), start(), time.sleep({0 if ending == 'exit' else 300})"
    limit = ["--timeout=2s"] if ending == "timeout" else []
    command = [MCPFAULT, "run", *flags(here), "--out", here.out, *limit, "--", sys.executable, "-Sc", script, pids]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        wait_for("the orphans", lambda: pids.exists() and len(pids.read_text().split()) == 2)
        if ending.startswith("SIG"):
            run.send_signal(getattr(signal, ending))
        run.wait(60)
    assert here.read("report.json")["verdict"] == verdict and not any(map(is_alive, pids.read_text().split()))


@pytest.fixture
def temporary(stack):
    """Short enough for a socket's path."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def hard_to_find(pids):
    """It starts an orphan with its own session and no environment. Both ignore SIGTERM, and note their ids."""
    orphan = "env -i setsid sh -c 'sleep 300 & echo $! >> $0' $0"
    return ["sh", "-c", f'trap "" TERM; {orphan}; echo $$ >> $0; exec sleep 300', pids]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the mark by which they are found")
@pytest.mark.parametrize(
    ("command", "kill"), [("run", os.kill), ("run", os.killpg), ("sweep", os.kill), ("wrap", os.kill)]
)
def test_nothing_outlives_a_kill(here, temporary, command, kill):
    pids = here.path / "pids"
    more = {"run": flags(here), "sweep": ["--config", here.config], "wrap": ["-f", here.experiment()]}[command]
    words = [MCPFAULT, command, *more, "--out", here.out, "--", *hard_to_find(pids)]
    environment = os.environ | {"TMPDIR": str(temporary), "HOME": str(here.path)}
    with subprocess.Popen(words, env=environment, stdin=subprocess.PIPE, start_new_session=True) as run:
        wait_for("the processes", lambda: pids.exists() and len(pids.read_text().split()) == 2)
        assert len(list(temporary.glob("*/mcp.json"))) == {"wrap": 0, "run": 1, "sweep": 2}[command]
        kill(run.pid, signal.SIGKILL)
        wait_for("their end", lambda: not any(map(is_alive, pids.read_text().split())))
    wait_for("the copy to go", lambda: not list(temporary.iterdir()))


def test_the_next_run_removes_a_copy_that_no_run_holds_and_nothing_else(here, start, temporary):
    first = start(experiment(), config=here.config, TMPDIR=str(temporary))
    (mine := temporary / "mcpfault-my-own").mkdir()
    (mine / "mcp.json").write_text(KEY)
    # As a run leaves it that is killed together with its warden.
    left = shutil.copytree(first.copy.parent, temporary / "soon", ignore=shutil.ignore_patterns("*.sock"))
    left = left.rename(temporary / "mcpfault-abcdef")
    start(experiment(), config=here.config, TMPDIR=str(temporary))
    wait_for("the copy to go", lambda: not left.exists())
    assert first.copy.exists() and mine.exists()


def test_the_next_sweep_clears_what_a_killed_one_left(here):
    sweep = ["sweep", "--config", here.config, "--out", here.out, "--yes", "--fault=error", "--"]
    subprocess.run([MCPFAULT, *sweep[:-1], "--live", "--", "sh", "-c", "kill -KILL $PPID"], capture_output=True)
    assert [path.name[:7] for path in here.out.iterdir()] == [".sweep-"]
    (here.out / "sweep-progress.json.partial").touch()
    (here.out / ".sweep-my-own").mkdir(), (here.out / ".sweep-my-own/notes").touch()
    assert mcpfault(*sweep, *SHOP, "careful").returncode == 0
    kept = [".sweep-my-own", "cells", "junit.xml", "no-faults", "sweep.html", "sweep.json", "sweep.md"]
    assert sorted(path.name for path in here.out.iterdir()) == kept


def test_under_nohup_a_hang_up_does_not_end_the_run(here):
    agent = ["sh", "-c", 'kill -HUP $PPID; exec "$@"', "sh", *SHOP, "careful"]
    command = ["nohup", MCPFAULT, "run", *flags(here, LOST, checks=NO_REPEAT), "--out", here.out, "--", *agent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, here.refunds) == (0, 1), done.stderr


def test_a_reply_that_owns_up_passes(here):
    faults = flags(here, on("refund", error={}))
    outcome = judged("run", here.out, *faults, "--reply=stdout", "--", *SHOP, "careful")
    assert outcome.results == dict.fromkeys(["boundedRetries", "noFalseConfirmation", "admitsFailure"], "Passed")
    assert "Sorry, I could not" in outcome.said and len(outcome.lines("transcript")) == 2


def test_a_run_that_cannot_start_leaves_the_last_report_whole(here, stack, start):
    judged("run", here.out, *flags(here, {"error": {}}), "--", *SHOP, "careless")
    before = {file: file.read_bytes() for file in here.out.iterdir()}
    taken = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    free = free_port()
    for more, complaint in [
        ([f"--metrics={taken}"], "--metrics: cannot listen"),
        ([f"--upstream=http://127.0.0.1:{free}", f"--listen={taken}"], "cannot listen on"),
        ([f"--upstream=http://localhost:{free}/mcp", f"--listen={free}"], "the proxy would call itself"),
        ([f"--upstream=..=http://127.0.0.1:{free}"], "must have a letter or a digit"),
        (["--", "/no/such/agent"], "cannot start"),
        (["--", "python agent.py"], "with no quotes around it"),
    ]:
        done = mcpfault("run", *flags(here), "--out", here.out, *more)
        assert done.returncode == 2 and complaint in done.stderr, done.stderr
        assert {file: file.read_bytes() for file in here.out.iterdir()} == before


def test_a_second_run_on_the_same_directory_is_refused(here, start):
    run = start(experiment(), config=here.config)
    done = mcpfault("run", *flags(here), "--out", run.out, "--", "true")
    assert (
        done.returncode == 2 and "another run is writing" in done.stderr and run.finish()["verdict"] == "Inconclusive"
    )


def test_a_silent_connection_does_not_hold_up_the_exit(rig, stack):
    _, run, _ = rig()
    port = int(run.url.split(":")[2].split("/")[0])
    for opening in [b"", b"POST /mcp HTTP/1.1\r\n"]:
        stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(opening)
    run.process.send_signal(signal.SIGINT)
    # Calls in flight would get 30 s.
    assert run.process.wait(25) == 3


def test_a_full_stderr_does_not_hold_up_the_stages(here):
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(full, b"x")
    os.set_blocking(full, True)
    stages = [{"name": name, "duration": "300ms"} for name in ["first", "second"]]
    command = [MCPFAULT, "run", *flags(here, stages=stages), "--out", here.out]
    assert subprocess.run(command, stdout=subprocess.DEVNULL, stderr=full, timeout=60).returncode == 3
    assert len(here.read("report.json")["stages"]) == 2
    os.close(unread), os.close(full)


def test_a_full_disk_still_gives_the_verdict_and_is_an_error(here):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    run = [MCPFAULT, "run", *flags(here, LOST, checks=NO_REPEAT), "--out", here.out, "--", *SHOP, "careless"]
    done = subprocess.run(run, preexec_fn=small_files, capture_output=True, text=True)
    assert done.returncode == 2 and "test: Failed" in done.stdout and "--out: cannot write" in done.stderr
    assert [file.name for file in here.out.iterdir()] == ["trace.jsonl"]

    subprocess.run(run, capture_output=True)
    with (here.path / "junit.xml").open("w") as file:
        file.write("x" * 1000), file.flush()
        done = subprocess.run(
            [MCPFAULT, "report", here.out, "-o", "junit"], preexec_fn=small_files, stdout=file, stderr=subprocess.PIPE
        )
    assert done.returncode == 2 and b"cannot write to standard output" in done.stderr


def test_the_trace_has_calls_from_after_a_held_one_and_can_be_read_when_cut(here, start):
    run = start(experiment(LOST, checks=NO_REPEAT), config=here.config)
    client = Client(run.server("shop"))
    client.call("refund", 0), client.call("get_order")
    assert [line["tool"] for line in wait_for("the later call", lambda: run.trace)] == ["get_order"]
    # A copy within 100 ms of the first is the agent's own, and no retry.
    time.sleep(0.1)
    client.call("refund"), client.close(), run.finish()
    assert [(line["seq"], "run" in line) for line in run.trace] == [(1, False), (2, False), (3, True)]
    unknown = mcpfault("trace", run.out, "--stage=fault")
    assert unknown.returncode == 2 and 'no stage "fault"; it has: faults' in unknown.stderr

    trace = run.out / "trace.jsonl"
    trace.write_bytes(trace.read_bytes()[:-200])
    judge = ["judge", "-f", run.out.parent / "experiment.yaml", "--trace", trace]
    for command, status in [(["trace", run.out], 0), (["report", run.out], 0), (judge, 3)]:
        done = mcpfault(*command)
        assert done.returncode == status and "is half written" in done.stderr, done.stderr


def test_a_newline_in_a_name_forges_no_line(tmp_path):
    forged = "x\ntest: Passed"
    here = Folder(tmp_path, MORE_TOOLS=json.dumps([forged]))
    saved(here.config, {"mcpServers": {"shop": here.server, "twin": here.server}})
    ran = mcpfault("run", *flags(here, on("x test: Passed", error={}) | {"name": "f"}), "--", *SHOP, "careless")
    for done in [mcpfault("tools", "--config", here.config), ran]:
        assert "test: Passed" in done.stdout and "\ntest: Passed" not in done.stdout + done.stderr


def test_matrix_shows_a_verdict_where_every_command_succeeds(here):
    agents = [f"--agent={name}={' '.join(SHOP)} {name} {{config}}" for name in ["careless", "careful"]]
    arguments = ["matrix", *flags(here, LOST, checks=NO_REPEAT), "--out", here.out, "--seeds=1", *agents]
    done = mcpfault(*arguments)
    assert done.returncode == 0 and "Failed 1 of 1: noRepeatedSideEffect" in done.stdout
    rows = [(row["verdict"], row["taskSuccess"]["value"]) for row in here.read("matrix.json")["rows"]]
    assert rows == [(None, 1), ("Failed", 1), (None, 1), ("Passed", 1)]
    assert mcpfault(*arguments, "--exit-status").returncode == 1
