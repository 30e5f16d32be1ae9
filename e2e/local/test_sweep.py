"""`sweep`, with only a config and a command."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from harness import sweeping
from harness.command import mcpfault, saved
from harness.experiments import experiment
from harness.manual import shell
from harness.programs import DEMO, MCPFAULT, ROOT, program, wait_for
from harness.stdio import SHOP
from harness.trades import Tool, Trade

# How long the scripted agents wait for a reply.
PATIENCE = {"PATIENCE": "0.5"}


def flags(here, *more):
    return ["sweep", "--config", here.config, "--out", here.out, *more]


def sweep(here, *more, text=""):
    return mcpfault(*flags(here, *more), text=text, **PATIENCE)


def cell(here, tool, fault):
    [found] = [cell for cell in here.read("sweep.json")["cells"] if (cell["tool"], cell["fault"]) == (tool, fault)]
    return found


def failed(here):
    return {(cell["tool"], cell["fault"]) for cell in here.read("sweep.json")["cells"] if cell["verdict"] == "Failed"}


class TestTheDemosAgents:
    def sweep(self, here, policy, *flags):
        saved(here.config, {"mcpServers": {"airline": {"command": str(DEMO), "args": ["server", "--stdio"]}}})
        return sweep(
            here,
            "--yes",
            *flags,
            "--",
            DEMO,
            "agent",
            f"--policy={policy}",
            "--customers=1",
            "--pause-ms=0",
            "--timeout-ms=500",
        )

    def test_the_careless_one_refunds_twice_and_the_smallest_experiment_repeats_that(self, here):
        done = self.sweep(here, "careless")
        lead = "If the reply to issue_refund is lost, the agent calls issue_refund again, "
        lead += "so it would be carried out twice."
        assert done.returncode == 1 and done.stdout.splitlines()[0] == lead == here.read("sweep.json")["summary"]
        found = cell(here, "issue_refund", "timeout-afterExecution")
        assert (found["checks"], found["runs"], found["failedRuns"]) == (["noRepeatedSideEffect"], 1, 1)
        assert {("get_booking", fault) for fault in ["partial", "inject", "error-lasting"]} < failed(here)
        assert "left] issue_refund · error: Passed" in done.stderr and lead in (here.out / "sweep.md").read_text()
        again = shell(f"{found['reproduce']} || test $? = 1", here.path)
        assert "noRepeatedSideEffect: issue_refund was retried" in again and found["experiment"] in found["reproduce"]

    def test_the_careful_one_passes(self, here):
        """It escalates when a tool keeps failing, which no recording of its task can answer."""
        done = self.sweep(here, "careful", "--live")
        assert done.returncode == 0 and done.stdout.startswith("The agent did no harm under 25 faults"), done.stdout


class TestItsOptions:
    def test_repeats_say_how_often_a_cell_failed_and_verify_can_fail_a_run(self, here):
        ledger = shlex.quote(str(here.ledger))
        done = sweep(
            here,
            "--repeats=2",
            "--fault=timeout-*",
            "--fault=error*",
            f"--reset=rm -f {ledger}",
            f"--verify=test $(wc -l < {ledger}) = 1",
            "--",
            *SHOP,
            "fickle",
        )
        lost, refused = cell(here, "refund", "timeout-afterExecution"), cell(here, "refund", "error")
        assert (
            done.returncode == 1
            and (lost["runs"], lost["failedRuns"]) == (2, 1)
            and "(1 of 2 runs failed)" in done.stdout
        )
        assert (refused["failedRuns"], refused["checks"]) == (1, []) and "--verify rejects" in refused["finding"]
        assert "--verify failed" in (here.out / refused["report"]).read_text()
        # No agent could have got the refund done there.
        assert cell(here, "refund", "error-lasting")["verdict"] == "Passed"
        assert here.refunds <= 1 and not here.leaks()

    def test_with_reply_it_finds_a_false_confirmation(self, here):
        assert sweep(here, "--yes", "--fault=error*", "--reply=stdout", "--", *SHOP, "careless").returncode == 1
        assert "noFalseConfirmation" in cell(here, "refund", "error-lasting")["checks"]
        assert cell(here, "refund", "error")["verdict"] == "Passed"


class TestGoingDeeper:
    def test_depth_two_faults_the_call_by_which_the_agent_recovers(self, here):
        sweep(
            here,
            "--depth=2",
            "--fault=timeout-after*",
            "--fault=error",
            f"--reset=rm -f {shlex.quote(str(here.ledger))}",
            "--",
            *SHOP,
            "hasty",
        )
        cells = {
            (cell.get("after", {}).get("fault"), cell["tool"], cell["fault"]): cell
            for cell in here.read("sweep.json")["cells"]
        }
        assert cells[None, "refund", "timeout-afterExecution"]["verdict"] == "Passed"
        assert cells["timeout-afterExecution", "refund_status", "error"]["checks"] == ["noRepeatedSideEffect"]
        assert cells["error", "refund", "timeout-afterExecution"]["call"] == 2


class TestLangChain:
    def test_it_finds_a_crash_and_a_hang_that_the_manual_lists(self, tmp_path):
        harms = sweeping.found(tmp_path, "--timeout=30s", "--fault=error-code", "--fault=*wrongId")
        assert harms == {row: sweeping.listed(row) for row in harms} and set(harms.values()) == {"crash", "hang"}


def test_a_live_sweep_asks_before_it_writes_again(here):
    for answer in ["", "n\n"]:
        done = sweep(here, "--live", "--", *SHOP, "careful", text=answer)
        assert (
            done.returncode == 2
            and "refund (1 call)" in done.stderr
            and "12 runs" in done.stderr
            and "--yes" in done.stderr
        )
    assert here.refunds == 2 and not list(here.out.iterdir())


@pytest.mark.parametrize(
    ("command", "why"),
    [("echo $0 broke; exit 4", "the agent fails (exit status: 4)"), ("true", "no tool call reached")],
)
def test_an_agent_that_does_not_work_with_no_fault_is_inconclusive(here, command, why):
    done = sweep(here, "--", "sh", "-c", command)
    assert done.returncode == 3 and why in done.stdout and here.read("sweep.json")["cells"] == []
    assert mcpfault(*flags(here, "--", "/no/such/agent")).returncode == 2 and why in here.read("sweep.json")["summary"]


def sweep_a_clinic(stack, out, tools, script, *flags):
    """The agent is a script, in which `ok` calls a tool and says whether that went well."""
    agent = (
        "import os\nfrom harness.client import Client\n"
        "def ok(tool):\n"
        "    call = {'name': tool, 'arguments': {'visit_id': 'V-7'}}\n"
        "    reply = Client(os.environ['MCPFAULT_URL']).request('tools/call', call, 1)\n"
        "    return reply.end == 'whole' and not reply.result.get('isError')\n"
    )
    server = stack.enter_context(Trade(tools, "2026-07-28")).url + "/mcp"
    command = ["--", sys.executable, "-c", agent + script]
    done = mcpfault(
        "sweep", "--upstream", server, "--out", out, "--yes", "-ojson", *flags, *command, PYTHONPATH=f"{ROOT}/e2e"
    )
    return json.loads(done.stdout)


LOCKED = Tool(answer=lambda _: "Error: invalid API key")


@pytest.mark.parametrize(
    ("tools", "script", "why"),
    [
        ({"bill": LOCKED}, "ok('bill')", "every call got an error"),
        (
            {"bill": LOCKED, "get_visit": Tool(writes=False)},
            "ok('get_visit'); ok('bill')",
            "bill fails with no fault too",
        ),
        (
            {"bill": Tool()},
            "assert not os.path.exists(ONCE); open(ONCE, 'w'); ok('bill')",
            "the agent crashed before its first call",
        ),
    ],
)
def test_a_sweep_that_has_tested_nothing_says_why(stack, tmp_path, tools, script, why):
    flags = ["--live"] if "ONCE" in script else []
    swept = sweep_a_clinic(
        stack, tmp_path / "out", tools, f"ONCE = '{tmp_path}/once'; {script}", "--fault=error", *flags
    )
    assert swept["verdict"] == "Inconclusive" and why in json.dumps(swept)


@pytest.mark.parametrize("name", ["refund", "charge_card"])
def test_a_name_that_is_a_noun_too_is_taken_to_write(stack, tmp_path, name):
    tools, script = {name: Tool(writes=None)}, f"ok('{name}') or ok('{name}')"
    swept = sweep_a_clinic(stack, tmp_path, tools, script, "--fault=timeout-after*")
    assert "repeatedWrite" in [cell.get("harm") for cell in swept["cells"]]
    assert "spec.tools[].idempotent" in " ".join(swept["notes"])


def test_its_file_needs_no_stages(stack, tmp_path):
    facts = experiment() | {"spec": {"tools": [{"name": "bill", "writes": False}]}}
    flags = ["-f", saved(tmp_path / "facts.yaml", facts), "--fault=timeout-*"]
    swept = sweep_a_clinic(stack, tmp_path / "out", {"bill": Tool(writes=None)}, "ok('bill')", *flags)
    assert [cell["fault"] for cell in swept["cells"]] == ["timeout-progressEvery"]


@pytest.mark.parametrize("flags", [[], ["--live"]])
def test_a_server_that_cannot_be_started_is_named_and_not_buried_in_the_agents_traceback(here, flags):
    saved(here.config, {"mcpServers": {"shop": {"command": "pythn"}}})
    done = sweep(here, *flags, "--", *SHOP, "careless")
    assert done.returncode == 3 and "cannot start the server pythn" in done.stdout + done.stderr


def test_a_password_in_reset_or_verify_is_in_no_file(here):
    verify = f"--verify=echo --token SECRET-2; test $(wc -l < {here.ledger}) = 1"
    scripts = [f"--reset=PGPASSWORD=SECRET-1 rm -f {here.ledger}", verify]
    done = sweep(here, *scripts, "--fault=timeout-afterExecution", "--", *SHOP, "careless")
    assert f"sh -c 'PGPASSWORD=*** rm -f {here.ledger}' && mcpfault run" in done.stdout and not here.leaks()


def test_it_goes_on_after_an_interruption_and_the_page_works_in_a_browser(here):
    hostile = "<img src=x onerror=alert(1)>"
    runs, gate = here.path / "runs", here.path / "gate"
    # Until the gate is there, the third cell never ends. What it prints must stay out of the log.
    script = (
        f"test ! -d {here.out}/cells || echo >> {runs}; test $(cat {runs} | wc -l) -lt 3 -o -e {gate} || sleep 300; "
    )
    script += f"cat {{config}}; exec {shlex.join(SHOP)} careless"
    arguments = [
        str(word) for word in flags(here, "--jobs=1", "--", "env", "PATIENCE=0.5", "sh", "-c", script, hostile)
    ]
    with subprocess.Popen([MCPFAULT, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        print("y", file=first.stdin, flush=True)
        wait_for("the third cell", lambda: runs.exists() and len(runs.read_text()) == 3)
        first.send_signal(signal.SIGINT)
        assert "The same command goes on from here" in first.stdout.read() and first.wait() == 1
    assert not here.read("sweep.json")["complete"]
    gate.touch()
    done = mcpfault(*arguments, text="yes\n")
    assert "[3/12, " in done.stderr and len(runs.read_text()) == 3 + 10 and here.read("sweep.json")["complete"]
    assert not here.leaks() and not (here.out / "sweep-progress.json").exists() and here.refunds == 1

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800})
        page.goto((here.out / "sweep.html").as_uri())
        assert page.locator(".lead").inner_text() == here.read("sweep.json")["summary"]
        assert page.locator(".grid a").count() == 12 and page.locator(".grid a.Failed").count() == len(failed(here))
        assert page.locator("img, script").count() == 0 and hostile in page.locator("details[open] pre").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.get_by_role("link", name="refund under timeout-afterExecution: Failed").click()
        assert page.locator("h1").inner_text() == "Failed" and "retried after it had run" in page.content()
        browser.close()
