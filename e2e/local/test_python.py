"""The wheel, its pytest fixture, and the GitHub Action."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml

from harness.experiments import on
from harness.programs import BINARIES, ROOT
from harness.stdio import SHOP, Folder

MORE_TESTS = """
import asyncio, os, urllib.request
import pytest
from agent import refund
from mcpfault import RunError
from test_agent import HERE

def start(mcpfault):
    return mcpfault(HERE / "lost-refund.yaml", config=HERE / "mcp.json")

def test_careless(mcpfault):
    asyncio.run(refund(start(mcpfault).config, "A-7", careful=False))

def test_a_model_is_reached_through_the_run(mcpfault):
    recording = HERE / "refund.recording"
    run = mcpfault(HERE / "lost-refund.yaml", config=HERE / "mcp.json", model_api="openai", replay=recording)
    with pytest.raises(OSError):
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b'{"messages": ["Hello"]}')
    assert os.environ["OPENAI_API_KEY"] == "none" and "was not recorded" in run.finish().summary

def test_idle(mcpfault):
    start(mcpfault)

def test_own_verdict(mcpfault):
    run = mcpfault(HERE / "lost-refund.yaml", upstream="http://127.0.0.1:9/mcp")
    assert run.url.endswith("/mcp") and run.finish().verdict == "Inconclusive"

def test_bad_input(mcpfault):
    with pytest.raises(RunError, match="none.json"):
        mcpfault(HERE / "lost-refund.yaml", config="none.json")
"""


def test_the_wheel_runs_the_demo_and_the_pytest_example_in_a_clean_environment(tmp_path):
    wheels = list((ROOT / "dist").glob("mcpfault-*.whl"))
    assert len(wheels) == 1, "run `make wheel`"
    home, example = tmp_path / "a venv", shutil.copytree(ROOT / "cli/python/example", tmp_path / "example")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", home, "install", "--quiet", "--no-index", *wheels], check=True
    )
    clean = {"PATH": f"{home / 'bin'}:/usr/bin:/bin"}
    with subprocess.Popen(["mcpfault", "demo", "-o", "json"], env=clean, cwd=tmp_path, stdout=subprocess.PIPE) as demo:
        # pytest and the MCP SDK are borrowed, to save their download.
        [packages] = home.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        (example / "test_more.py").write_text(MORE_TESTS)
        done = subprocess.run(["python", "-m", "pytest", "-rA"], env=clean, cwd=example, capture_output=True, text=True)
        assert {agent: report["verdict"] for agent, report in json.load(demo.stdout).items()} == {
            "careless": "Failed",
            "careful": "Passed",
        }
    assert "2 failed, 4 passed" in done.stdout and "PASSED test_agent.py" in done.stdout, done.stdout
    assert "refund retried after it had run (calls 1, 2)" in done.stdout and "mcpfault: Inconclusive" in done.stdout
    assert "to reproduce: pytest test_more.py::test_careless" in done.stdout
    assert (packages / "mcpfault/py.typed").exists()


def run_action(here, **inputs):
    """Its steps, as a runner takes them. Gives the last one's status, the job's summary and the outputs."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert set(inputs) <= set(action["inputs"])
    summary, outputs = here.path / "summary", here.path / "outputs"
    outputs.touch()
    runner = {"GITHUB_ACTION_PATH": ROOT, "GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": outputs}
    for step in action["runs"]["steps"]:
        environment = os.environ | runner | {"PATH": f"{BINARIES}:{os.environ['PATH']}", "PATIENCE": "0.5"}
        for name, expression in step.get("env", {}).items():
            key = expression.removeprefix("${{ inputs.").removesuffix(" }}")
            environment[name] = inputs.get(key, action["inputs"][key].get("default", ""))
        status = subprocess.run(["bash", "-ec", step["run"]], env=environment, cwd=here.path).returncode
    return status, summary.read_text(), outputs.read_text()


@pytest.mark.parametrize(
    ("agent", "experiment", "status", "said"),
    [
        ("careful", True, 0, "# test: Passed"),
        (
            "careless",
            False,
            1,
            "# Sweep: Failed\n\n## What to fix, worst first\n\n### 1. If the reply to refund is lost",
        ),
    ],
)
def test_the_action_writes_the_summary_and_exits_by_the_verdict(tmp_path, agent, experiment, status, said):
    here = Folder(tmp_path)
    inputs = (
        {"experiment": here.experiment(on("refund", error={}))}
        if experiment
        else {"flags": "--reset 'rm -f ledger' --fault 'timeout-*'"}
    )
    got = run_action(here, command=f"{shlex.join(SHOP)} {agent} {{config}}", config="mcp.json", **inputs)
    assert (got[0], got[1][: len(said)], got[2]) == (status, said, f"verdict={['Passed', 'Failed'][status]}\n")


def test_the_action_says_so_when_there_is_no_verdict(tmp_path):
    status, summary, outputs = run_action(Folder(tmp_path), command="true", upstream="a=nowhere\n\n")
    assert (status, outputs) == (2, "") and "could not give a verdict" in summary


def test_the_action_fails_an_agent_that_fails_in_a_pipeline(tmp_path):
    here = Folder(tmp_path)
    command = f"({shlex.join(SHOP)} careful; false) | tee log"
    experiment = here.experiment(on("refund", error={}))
    status, _, outputs = run_action(here, command=command, config="mcp.json", experiment=experiment)
    assert (status, outputs) == (1, "verdict=Failed\n")


def test_the_examples_gate_passes_with_no_server_and_names_the_careless_retry(tmp_path):
    here = Folder(tmp_path)
    shutil.copytree(ROOT / "cli/python/example", tmp_path, dirs_exist_ok=True)
    (tmp_path / "shop_server.py").unlink()
    inputs = yaml.safe_load((tmp_path / ".github/workflows/faults.yaml").read_text())["jobs"]["sweep"]["steps"][-1][
        "with"
    ]
    inputs["command"] = inputs["command"].replace("python", sys.executable, 1)
    status, summary, _ = run_action(here, **inputs)
    swept = json.loads((tmp_path / "mcpfault-out/sweep.json").read_text())
    assert (status, {cell["verdict"] for cell in swept["cells"]}, len(swept["cells"])) == (0, {"Passed"}, 12), summary

    status, summary, _ = run_action(here, **inputs | {"command": inputs["command"].removesuffix(" careful")})
    assert status == 1 and "## New\n\n- If the reply to refund is lost, the agent calls refund again" in summary
