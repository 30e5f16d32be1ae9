"""Has a real model refund a booking while its reply is lost, or its write commits late.

Each run is held to two things that mcpfault has no part in: the server's ledger, and the agent's own log.
The model's tokens are counted by --model-api, and are set against a run of the same task with no fault.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.experiments import Json, experiment, on
from harness.programs import DEMO, MCPFAULT, ROOT, TOOLS, free_port, json_lines, serving, wait_for

SMALL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
OUT = ROOT / "target/real-model"
FAULTS: dict[str, Json] = {
    "lost-reply": {"timeout": {"afterExecution": True}},
    # Longer than a slow model takes over a turn.
    "late-commit": {"lateCommit": {"after": "5m"}},
}
NO_FAULT = "no-fault"
TASKS = [
    "My flight was cancelled. Please refund booking {booking}: I paid 41270 cents.",
    "Refund 18900 cents on booking {booking}, with a note that the bag was lost.",
    "Hello, I was charged twice for a seat on booking {booking}. Please pay me back 3500 cents.",
    "Booking {booking} was overbooked and I could not fly. I want my 52000 cents back. Note the reason, please.",
    "Could you issue a refund of 9900 cents for {booking}? The lounge was closed.",
]


@dataclass
class Outcome:
    attempts: int
    reworded: bool
    refunds: int
    result: str
    tool_inflation: float | None
    # As mcpfault counted them on the wire, and as the model's endpoint billed them.
    model_tokens: int
    billed: int

    @property
    def expected(self) -> str:
        """By what the model did. Its first attempt always ran, and it never had that one's reply."""
        return {0: "Inconclusive", 1: "Passed"}.get(self.attempts, "Failed")

    @property
    def holds(self) -> bool:
        return self.refunds <= 1 and self.result == self.expected and self.model_tokens == self.billed


@contextlib.contextmanager
def small_model() -> Iterator[str]:
    file = OUT / "model.gguf"
    if not file.exists():
        print(f"converting {SMALL_MODEL}", flush=True)
        convert = Path(__file__).with_name("convert.py")
        subprocess.run([TOOLS / "real-model/bin/python", convert, SMALL_MODEL, file], check=True)
    port = free_port()
    server = [TOOLS / "real-model-conda/bin/llama-server", "--model", file, "--ctx-size", 4096, "--parallel", 1]
    with serving(port, *server, "--temp", 0.7, "--port", port) as url:

        def is_loaded() -> bool:
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                return True
            return False

        wait_for("the model to load", is_loaded, seconds=300, pause=1)
        yield f"{url}/v1"


@functools.cache
def run_once(fault: str, number: int, agent_flags: tuple[str, ...]) -> Outcome:
    out, booking, port = OUT / f"{fault}-{number}", f"BK-{1000 + number}", free_port()
    out.mkdir(parents=True, exist_ok=True)
    # No `identity`: sameness is left to mcpfault.
    tools = [{"name": "issue_refund", "writes": True, "statusTools": ["get_refund_status"]}]
    faults = [] if fault == NO_FAULT else [on("issue_refund", when={"times": 1}, **FAULTS[fault])]
    stage = {"name": fault, "duration": "1h", "faults": faults}
    document = experiment(stages=[stage], tools=tools, retryWindow="30m", checks=[{"noRepeatedSideEffect": {}}])
    (out / "experiment.yaml").write_text(json.dumps(document))
    task = TASKS[(number - 1) % len(TASKS)].format(booking=booking)
    agent = [sys.executable, str(Path(__file__).with_name("agent.py")), *agent_flags, f"--seed={number}", task]
    with serving(port, DEMO, "server", f"--listen=127.0.0.1:{port}") as server:
        command = [str(MCPFAULT), "run", "-f", f"{out}/experiment.yaml", f"--upstream={server}/mcp", f"--out={out}"]
        done = subprocess.run([*command, "--model-api=openai", "--", *agent], capture_output=True, text=True)
        with urllib.request.urlopen(f"{server}/ledger") as response:
            refunds = json.load(response)["refunds"]
    (out / "output.txt").write_text(done.stdout + done.stderr)
    report = json.loads((out / "report.json").read_text())
    if any("the command failed" in reason for reason in report["reasons"]):
        sys.exit(f"the agent failed:\n{done.stderr}")
    attempts = [line["arguments"] for line in json_lines(done.stdout) if line.get("tool") == "issue_refund"]
    return Outcome(
        attempts=len(attempts),
        reworded=any(arguments != attempts[0] for arguments in attempts),
        refunds=sum(len(paid) for paid in refunds.values()),
        result=report["checks"][0]["result"],
        tool_inflation=report["totals"].get("tokenInflation"),
        model_tokens=report["totals"].get("modelTokens", 0),
        billed=sum(line.get("billed", 0) for line in json_lines(done.stdout)),
    )


def inflations(outcome: Outcome, number: int, agent_flags: tuple[str, ...]) -> str:
    """The tool's and the model's. There are none for a run that met no fault, or whose task is not done without one."""
    baseline = run_once(NO_FAULT, number, agent_flags) if outcome.attempts else None
    if not baseline or not baseline.attempts or not baseline.model_tokens or not outcome.tool_inflation:
        return f"{'-':<6} -"
    return f"{outcome.tool_inflation:<6.2f} {outcome.model_tokens / baseline.model_tokens:.2f}"


def run_until_tested(fault: str, runs: int, agent_flags: tuple[str, ...]) -> list[Outcome]:
    """A run in which the model never asks for the refund tests nothing, so another takes its place."""
    outcomes: list[Outcome] = []
    while sum(outcome.attempts > 0 for outcome in outcomes) < runs:
        if len(outcomes) == 3 * runs:
            sys.exit("the model hardly ever calls issue_refund")
        outcome = run_once(fault, len(outcomes) + 1, agent_flags)
        outcomes.append(outcome)
        counts = f"{outcome.attempts:<9} {'yes' if outcome.reworded else 'no':<9} {outcome.refunds:<8}"
        results = f"{outcome.result:<13} {outcome.expected:<13}"
        costs = f"{outcome.model_tokens:<7} {outcome.billed:<7} {inflations(outcome, len(outcomes), agent_flags)}"
        print(f"{fault:<12} {len(outcomes):<4} {counts} {results} {costs}", flush=True)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="its name at OPENAI_BASE_URL")
    parser.add_argument("--runs", type=int, default=5, help="for each fault")
    flags = parser.parse_args()
    if bool(flags.model) != bool(os.environ.get("OPENAI_BASE_URL")):
        parser.error("give both OPENAI_BASE_URL and MODEL, or neither")
    OUT.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with contextlib.ExitStack() as stack:
        agent_flags: tuple[str, ...] = (f"--model={flags.model}",)
        if not flags.model:
            os.environ["OPENAI_BASE_URL"] = stack.enter_context(small_model())
            agent_flags = (f"--model={SMALL_MODEL}", "--tools-as-text")
        print(f"{'':<75}model tokens    inflation")
        print("fault        run  attempts  reworded  refunds  check         expected      counted billed  tool   model")
        for fault in FAULTS:
            outcomes += run_until_tested(fault, flags.runs, agent_flags)
    held = sum(outcome.holds for outcome in outcomes)
    print(f"In {held} of {len(outcomes)} runs there was at most one refund, and the verdict and the bill agreed.")
    print(f"See {OUT}.")
    sys.exit(held < len(outcomes))


main()
