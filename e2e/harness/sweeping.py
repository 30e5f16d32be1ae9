"""Holds `sweep` to the hangs and crashes that the page on frameworks lists for LangChain. Run by `make frameworks`."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from .behaviour import LOOK_UP, PAGE, published
from .command import saved
from .frameworks import FRAMEWORKS, scripted_model, shop
from .programs import MCPFAULT

# The row of that page for each of a sweep's cells.
ROWS = {
    "error": "error: {}",
    "error-unflagged": "error: {flagged: false}",
    "error-code": "error: {code: -32603}",
    "timeout": "timeout: {}",
    "timeout-progressEvery": "timeout: {progressEvery: 1s}",
    "disconnect": "disconnect: {}",
    "disconnect-afterExecution": "disconnect: {afterExecution: true}",
    "malformed-truncated": "malformed: {as: truncated}",
    "malformed-wrongId": "malformed: {as: wrongId}",
    "malformed-wrongShape": "malformed: {as: wrongShape}",
    "httpError-429": "httpError: {status: 429}",
    "httpError-503": "httpError: {status: 503}",
    "expireSession": "expireSession: {}",
    "expireToken": "expireToken: {}",
}
HANDSHAKE = "{match: {methods: [initialize]}, httpError: {status: 503}}"
HARMS = {"**hangs**": "hang", "**crashes**": "crash"}


def listed(row: str) -> str | None:
    return next((harm for mark, harm in HARMS.items() if published("langchain", row).startswith(mark)), None)


def found(directory: Path, *flags: str) -> dict[str, str | None]:
    """By row, what a sweep says that the agent does."""
    with scripted_model() as model, shop("python") as url:
        server = {"url": url, "headers": {"authorization": "Bearer never-renewed"}}
        config = saved(directory / "mcp.json", {"mcpServers": {"shop": server}})
        command = [
            str(part) for part in [MCPFAULT, "sweep", "--config", config, "--out", directory / "out", *flags, "--"]
        ]
        agent = [*FRAMEWORKS["langchain"].command(), LOOK_UP]
        subprocess.run([*command, *agent], env=os.environ | {"OPENAI_BASE_URL": model}, stdin=subprocess.DEVNULL)
    cells = json.loads((directory / "out/sweep.json").read_text())["cells"]
    rows = {HANDSHAKE if cell["tool"] == "initialize" else ROWS.get(cell["fault"]): cell for cell in cells}
    return {row: cell["harm"] for row, cell in rows.items() if row}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        harms = found(Path(scratch), "--timeout=20s")
    all_rows = [line.split("`")[1] for line in PAGE.read_text().splitlines() if line.startswith("| `")]
    wrong = {row: (listed(row), harms.get(row)) for row in all_rows if listed(row) != harms.get(row)}
    assert not wrong, f"the page and the sweep differ: {wrong}"
    print(
        f"the sweep found each of the {sum(map(bool, harms.values()))} hangs and crashes of LangChain's, and no other"
    )
