"""`mcpfault run`, started around a test."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import TracebackType
from typing import Any

from .command import EXIT_STATUS
from .experiments import Json
from .programs import MCPFAULT, json_lines, wait_for


class Run:
    """With no `command`, the run lasts until `finish`."""

    def __init__(
        self,
        directory: Path,
        document: Json,
        *upstreams: str,
        flags: tuple[object, ...] = (),
        listen: int = 0,
        config: Path | None = None,
        **environment: str,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.out = directory / "out"
        (directory / "experiment.yaml").write_text(json.dumps(document))
        arguments: list[object] = [MCPFAULT, "run", "-f", directory / "experiment.yaml", "--out", self.out]
        for upstream in upstreams:
            arguments += ["--upstream", upstream, "--listen", f"127.0.0.1:{listen}"]
        if config:
            arguments += ["--config", config]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [str(part) for part in [*arguments, *flags]],
            env=os.environ | environment,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )
        self.urls: list[str] = []
        self.said = ""
        self.copy: Path | None = None
        while len(self.urls) < len(upstreams) or (config and not self.copy):
            assert self.process.stderr
            self.said += (line := self.process.stderr.readline())
            assert line, self.said
            self.urls += line.strip().split("point the agent at ")[1:]
            if "copy of its config: " in line:
                self.copy = Path(line.strip().split(": ", 1)[1])

    @property
    def url(self) -> str:
        return self.urls[0]

    def server(self, name: str) -> Json:
        """Its entry in the copy of the config."""
        assert self.copy
        entry: Json = json.loads(self.copy.read_text())["mcpServers"][name]
        return entry

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def wait(self) -> Json:
        """Waits for the run to end by itself, and gives its report."""
        self.output, said = self.process.communicate(timeout=120)
        self.said += said
        assert "panicked" not in self.said, self.said
        report: Json = json.loads((self.out / "report.json").read_text())
        assert self.process.returncode == EXIT_STATUS[report["verdict"]]
        return report

    def finish(self, hurry: bool = False) -> Json:
        self.process.send_signal(signal.SIGINT)
        if hurry:
            # A second interrupt cuts short the wait for calls that are still open.
            wait_for("the report", (self.out / "report.json").exists)
            self.process.send_signal(signal.SIGINT)
        return self.wait()

    @property
    def trace(self) -> list[Any]:
        text = (self.out / "trace.jsonl").read_text()
        return json_lines(text[: text.rfind("\n") + 1])


def remarks(report: Json) -> dict[str, set[str]]:
    return {fault["name"]: {remark["reason"] for remark in fault["remarks"]} for fault in report["faults"]}
