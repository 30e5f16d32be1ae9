"""Runs the commands that the manual gives."""

import os
import re
import subprocess
from pathlib import Path

from .programs import BINARIES, ROOT


def commands(page: str, heading: str) -> list[str]:
    """Those of the first shell block under a heading."""
    block = re.search(r"```sh\n(.*?)```", (ROOT / page).read_text().split(f"\n{heading}\n")[1], re.DOTALL)
    assert block, f"{page} has no commands under {heading}"
    return block[1].splitlines()


def shell(command: str, directory: Path, **environment: str) -> str:
    """As if in a checkout, with the command line installed."""
    if not (directory / "deploy").exists():
        (directory / "deploy").symlink_to(ROOT / "deploy")
    environment = os.environ | {"PATH": f"{BINARIES}:{os.environ['PATH']}"} | environment
    done = subprocess.run(
        ["bash", "-c", command], cwd=directory, env=environment, text=True, capture_output=True, timeout=180
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def write_generated(page: Path, text: str) -> None:
    """Puts the text between the page's two marks."""
    before, start, _, end, after = re.split(r"(<!-- (?:Generated|End).*-->)", page.read_text())
    page.write_text(f"{before}{start}\n{text}\n{end}{after}")
