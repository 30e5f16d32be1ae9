"""A developer's folder: an mcp.json for the shop of peers/stdio_shop.py, and its ledger."""

import json
import sys
from pathlib import Path

from .command import saved
from .experiments import Json
from .programs import ROOT

KEY = "sk-4f9aSECRET81c2"
# With no site packages it starts in a few milliseconds.
SHOP = [sys.executable, "-S", str(ROOT / "e2e/peers/stdio_shop.py")]


class Folder:
    def __init__(self, path: Path, **environment: str) -> None:
        self.path, self.ledger, self.out = path, path / "ledger", path / "out"
        environment |= {"LEDGER": str(self.ledger), "API_KEY": KEY}
        self.server: Json = {"command": SHOP[0], "args": [*SHOP[1:], "server"], "env": environment}
        self.config = saved(path / "mcp.json", {"mcpServers": {"shop": self.server}})

    @property
    def refunds(self) -> int:
        return self.ledger.read_text().count("refund") if self.ledger.exists() else 0

    def experiment(self, *faults: Json, **spec: object) -> Path:
        """With no targets."""
        spec = {"seed": 7, "stages": [{"name": "faults", "manual": True, "faults": list(faults)}]} | spec
        document = {"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": {"name": "test"}}
        return saved(self.path / "experiment.yaml", document | {"spec": spec})

    def read(self, name: str) -> Json:
        document: Json = json.loads((self.out / name).read_text())
        return document

    def leaks(self) -> list[Path]:
        return [file for file in self.out.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]
