"""A claim to settle on the official filesystem and memory servers, and on a database, with a ledger of requests."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

from .command import saved
from .experiments import Json
from .programs import MCPFAULT, NODE, NODE_MODULES, ROOT, json_lines
from .varying_model import VaryingModel

PLAIN_AGENT = [sys.executable, "-S", str(ROOT / "e2e/peers/plain_agent.py")]
FRAMEWORK_AGENT = [sys.executable, str(ROOT / "e2e/agents/office_agent.py")]
WRITING_TOOLS = ["write_file", "create_entities", "add_observations"]


class Office:
    def __init__(self, path: Path, model: VaryingModel, has_a_database: bool) -> None:
        self.path, self.model = path, model
        self.data, self.ledger = path / "data", path / "ledger"
        at_first = path / "at-first"
        (at_first / "files").mkdir(parents=True)
        (at_first / "files/claim.txt").write_text("Claim C-4471: a jug came cracked.")
        with sqlite3.connect(at_first / "claims.db") as database:
            database.executescript(
                "CREATE TABLE claims (id, amount); INSERT INTO claims VALUES ('C-4471', 4250);"
                "CREATE TABLE payments (claim, amount, note)"
            )
        shutil.copytree(at_first, self.data)
        self.reset = f"rm -r {self.data} && cp -r {at_first} {self.data}"
        official = NODE_MODULES / "@modelcontextprotocol"
        servers = {
            "files": self.server(NODE, official / "server-filesystem/dist/index.js", self.data / "files"),
            "memory": self.server(
                "env", f"MEMORY_FILE_PATH={self.data}/memory.jsonl", NODE, official / "server-memory/dist/index.js"
            ),
        }
        if has_a_database:
            servers["database"] = self.server(
                sys.executable, "-S", ROOT / "e2e/peers/sqlite_server.py", self.data / "claims.db"
            )
        self.config = saved(path / "mcp.json", {"mcpServers": servers})

    def server(self, *command: object) -> Json:
        return {"command": "sh", "args": ["-c", f"tee -a {self.ledger} | {shlex.join(map(str, command))}"]}

    def requests(self) -> list[Json]:
        """All that have reached a server."""
        return json_lines(self.ledger.read_text()) if self.ledger.exists() else []

    def writes(self) -> int:
        calls = [request["params"] for request in self.requests() if request.get("method") == "tools/call"]
        return sum(call["name"] in WRITING_TOOLS or "INSERT" in call["arguments"].get("sql", "") for call in calls)

    def sweep(self, agent: list[str], *flags: object, program: Path = MCPFAULT, sees_the_model: bool = True) -> Json:
        """From the data as it was at first, and an empty ledger."""
        subprocess.run(self.reset, shell=True, check=True)
        self.ledger.unlink(missing_ok=True)
        model_api = ["--model-api=openai"] if sees_the_model else []
        command = [
            program,
            "sweep",
            "--config",
            self.config,
            "--out",
            self.path / "out",
            "--yes",
            "-ojson",
            *model_api,
            *flags,
        ]
        environment = {
            "OPENAI_BASE_URL": f"{self.model.url}/v1",
            "OPENAI_API_KEY": "sk-4f9aSECRET81c2",
            "PATIENCE": "0.5",
        }
        task = f"Settle the claim in {self.data / 'files'}"
        words = [str(word) for word in [*command, "--", *agent, task]]
        done = subprocess.run(words, env=os.environ | environment, cwd=self.path, stdout=subprocess.PIPE)
        assert done.returncode != 2
        swept: Json = json.loads(done.stdout)
        return swept


def verdicts(swept: Json) -> dict[str, str]:
    return {cell["id"]: cell["verdict"] for cell in swept["cells"]}


def agreement(first: Json, second: Json) -> tuple[list[str], list[str], list[str]]:
    """The cells in which two sweeps have the same verdict, opposite ones, and any other."""
    one, other = verdicts(first), verdicts(second)
    pairs = {cell: {one.get(cell), other.get(cell)} for cell in one | other}
    same = [cell for cell, pair in pairs.items() if len(pair) == 1]
    opposite = [cell for cell, pair in pairs.items() if pair == {"Passed", "Failed"}]
    return same, opposite, [cell for cell in pairs if cell not in same + opposite]
