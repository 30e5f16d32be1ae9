"""`mcpfault run`, for an agent that lives in this process."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Protocol

StrPath = str | os.PathLike[str]

# The run's command. It says where the proxies are, and lives until its input ends: so also if this process is killed.
# It has a pipe of its own for that, since a key in a URL would be hidden in what it prints.
STAND_IN = """
import json, os, sys
with open(int(sys.argv[1]), "w") as pipe:
    print(json.dumps(dict(os.environ)), file=pipe)
sys.stdin.read()
"""
OF_THE_SERVERS = ("MCPFAULT_URL", "MCPFAULT_CONFIG")
# What a run sets for a model's SDK: where its API is, and in a replay a key that is none.
OF_THE_MODELS = ("_BASE_URL", "_API_KEY", "NO_PROXY", "no_proxy")
VERDICTS: dict[int, Literal["Passed", "Failed", "Inconclusive"]] = {0: "Passed", 1: "Failed", 3: "Inconclusive"}


class RunError(Exception):
    """The run could not start, or could not give a verdict."""


@dataclass(frozen=True)
class Result:
    verdict: Literal["Passed", "Failed", "Inconclusive"]
    summary: str
    """The checks and their evidence, as text."""
    report: dict[str, Any]
    """What `report.json` holds."""
    out: Path
    """The directory of `report.html` and `trace.jsonl`."""


class Run:
    """It starts at once, and lasts until `finish`, or until the experiment's last stage runs out."""

    def __init__(
        self,
        experiment: StrPath,
        *,
        out: StrPath,
        upstream: str | Sequence[str] = (),
        config: StrPath | None = None,
        model_api: str | Sequence[str] = (),
        replay: StrPath | None = None,
        seed: int | None = None,
        reproduce: Sequence[str] = (),
    ) -> None:
        """`reproduce` is the command that the report gives for a failure. By default it is this process's own."""
        self.out = Path(out).absolute()
        self._result: Result | None = None
        command = [find_binary(), "run", "--filename", os.fspath(experiment), "--out", str(self.out)]
        command.append(f"--reproduce={shlex.join(reproduce or sys.orig_argv)}")
        for flag, values in [("--upstream", upstream), ("--model-api", model_api)]:
            for value in [values] if isinstance(values, str) else values:
                command += [flag, value]
        for flag, path in [("--config", config), ("--replay", replay)]:
            if path is not None:
                command += [flag, os.fspath(path)]
        if seed is not None:
            command += ["--seed", str(seed)]
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        our_end, its_end = os.pipe()
        with open(our_end, encoding="utf-8") as pipe:
            with open(its_end, "wb"):
                self._process = subprocess.Popen(
                    [*command, "--", sys.executable, "-I", "-c", STAND_IN, str(its_end)],
                    env={name: value for name, value in os.environ.items() if not name.startswith(OF_THE_SERVERS)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    pass_fds=[its_end],
                    encoding="utf-8",
                )
            line = pipe.readline()
        if not line:
            self._process.communicate()
            raise RunError(self._close_log())
        variables: dict[str, str] = json.loads(line)
        changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
        self.model_environment = {name: value for name, value in changed.items() if name.endswith(OF_THE_MODELS)}
        """With `model_api`: `OPENAI_BASE_URL` or its like, which leads a model's SDK through the run."""
        of_the_servers = {name: value for name, value in variables.items() if name.startswith(OF_THE_SERVERS)}
        self.environment = of_the_servers | self.model_environment
        """Those, and `MCPFAULT_URL`, `MCPFAULT_URL_<NAME>` and `MCPFAULT_CONFIG`, for an agent that reads them."""

    @property
    def url(self) -> str:
        """Where to connect, in place of the first HTTP server."""
        return self._variable("MCPFAULT_URL", "the run has no HTTP server")

    @property
    def config(self) -> Path:
        """The copy of the `mcp.json` that leads through mcpfault."""
        return Path(self._variable("MCPFAULT_CONFIG", "the run was given no config"))

    @property
    def is_finished(self) -> bool:
        return self._process.returncode is not None

    def finish(self) -> Result:
        """Says that the agent is done, and waits for the verdict."""
        if not self.is_finished:
            summary, _ = self._process.communicate()
            log = self._close_log()
            if self._process.returncode not in VERDICTS:
                raise RunError(summary + log)
            report = json.loads((self.out / "report.json").read_text(encoding="utf-8"))
            self._result = Result(VERDICTS[self._process.returncode], summary.strip("\n"), report, self.out)
        if self._result is None:
            raise RunError("the run gave no verdict")
        return self._result

    def _variable(self, name: str, lack: str) -> str:
        if name not in self.environment:
            raise RunError(lack)
        return self.environment[name]

    def _close_log(self) -> str:
        with self._log as log:
            log.seek(0)
            return log.read().strip()


class Start(Protocol):
    """The type of the `mcpfault` fixture."""

    def __call__(
        self,
        experiment: StrPath,
        *,
        upstream: str | Sequence[str] = (),
        config: StrPath | None = None,
        model_api: str | Sequence[str] = (),
        replay: StrPath | None = None,
        seed: int | None = None,
    ) -> Run: ...


def find_binary() -> str:
    """The one that came with this package, even if its environment is not activated. Otherwise the one on the path."""
    for distribution in metadata.distributions(name="mcpfault"):
        for file in distribution.files or []:
            if file.name == "mcpfault":
                return str(file.locate())
    if found := shutil.which("mcpfault"):
        return found
    raise RunError("the mcpfault command is not installed")
