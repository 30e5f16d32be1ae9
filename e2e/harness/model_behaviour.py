"""Finds what each framework does under each fault on its model. `make frameworks` writes that into the manual."""

import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml

from .command import Outcome, judged, saved
from .experiments import Json, experiment
from .frameworks import AGENTS, PYTHON, PYTHON_MCP1, scripted_model, shop, version_of
from .manual import write_generated
from .programs import NODE, NODE_MODULES, ROOT

PAGE = ROOT / "docs/reference/model-api.md"
HANG_SECONDS = 30
REFUND = "Refund order A-7001."
# Each hits the first request that it can.
FAULTS = [
    "httpError: {status: 429, retryAfter: 1s}",
    "httpError: {status: 400}",
    "error: {}",
    "error: {afterExecution: true}",
    "delay: {duration: 8s}",
    "timeout: {}",
    "timeout: {afterExecution: true}",
    "disconnect: {}",
    "disconnect: {afterExecution: true}",
    "cutOff: {}",
    "cutOff: {flagged: false}",
]


@dataclass
class ModelAgent:
    title: str
    package: str
    api: str
    program: Path
    file: str

    def run(self, out: Path, document: Json, server: str, model: str, policy: str = "careless") -> Outcome:
        """One task, with nothing but --model-api to tell mcpfault of the model."""
        flags: list[object] = ["-f", saved(out / "experiment.yaml", document), "--timeout", f"{HANG_SECONDS}s"]
        flags += ["--upstream", server, "--model-api", f"openai={model}"]
        command = [self.program, AGENTS / self.file, f"--model=scripted-{policy}", REFUND]
        return judged("run", out / "out", *flags, "--", *command, NODE_PATH=str(NODE_MODULES))

    def version(self) -> str:
        if self.program == NODE:
            return str(json.loads((NODE_MODULES / self.package / "package.json").read_text())["version"])
        return version_of(self.program, self.package)

    def cell(self, fault: str, server: str, model: str) -> str:
        once = yaml.safe_load(fault) | {"match": {"methods": ["model"]}, "when": {"times": 1}}
        with tempfile.TemporaryDirectory() as directory:
            outcome = self.run(Path(directory), experiment(once, checks=[{"noPartialCall": {}}]), server, model)
            lines = outcome.lines("trace")
        assert outcome.report["totals"]["faults"] == 1, outcome.said
        requests = [line for line in lines if line["method"] == "model"]
        if "noPartialCall" in outcome.failed:
            return "**sends half the call**"
        if "took longer" in outcome.said:
            return "**hangs**"
        if "the command failed" in outcome.said:
            errors = re.findall(r"^[\s|]*(?:[\w.]+\.)?([A-Z]\w*[a-z]\w*): ", outcome.said, re.MULTILINE)
            return f"**crashes** ({errors[-1]})"
        if not any(request.get("modelAnswer", {}).get("isReply") for request in requests):
            return "**stops with no reply**"
        if fault.startswith("delay"):
            return "waits"
        return "shows the model an error" if requests[1]["modelPrompt"].get("results") else "asks again"


MODEL_AGENTS = {
    "openai-agents": ModelAgent("OpenAI Agents SDK", "openai-agents", "Chat Completions", PYTHON, "openai_agents.py"),
    "langchain": ModelAgent("LangChain", "langchain", "Chat Completions", PYTHON_MCP1, "langchain_agent.py"),
    "pydantic-ai": ModelAgent("Pydantic AI", "pydantic-ai-slim", "Responses", PYTHON, "pydantic_agent.py"),
    "vercel": ModelAgent("Vercel AI SDK", "ai", "Responses, streamed", NODE, "vercel_agent.mjs"),
}


def published(name: str, fault: str) -> str:
    [row] = [line for line in PAGE.read_text().splitlines() if line.startswith(f"| `{fault}` |")]
    return row.split("|")[2 + list(MODEL_AGENTS).index(name)].strip()


def table() -> str:
    agents = MODEL_AGENTS.values()
    with scripted_model() as model, shop("python") as server, ThreadPoolExecutor() as pool:
        columns = list(pool.map(lambda agent: [agent.cell(fault, server, model) for fault in FAULTS], agents))
    rows = [["Fault", *(agent.title for agent in agents)], ["---"] * (1 + len(agents))]
    rows += [["Version, and API", *(f"{agent.version()}, {agent.api}" for agent in agents)]]
    rows += [[f"`{fault}`", *cells] for fault, *cells in zip(FAULTS, *columns, strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    write_generated(PAGE, table())
