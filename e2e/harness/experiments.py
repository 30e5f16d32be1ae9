"""Builds experiments."""

import json
from collections.abc import Iterator
from typing import Any

import yaml

from .programs import ROOT

Json = dict[str, Any]


def experiment(*faults: Json, name: str = "test", app: str = "airline-tools", **spec: Any) -> Json:
    """One long stage with these faults, unless `spec` gives `stages`."""
    targets = [{"name": "server", "selector": {"matchLabels": {"app": app}}}]
    stages = [{"name": "faults", "duration": "10m", "faults": list(faults)}]
    return {
        "apiVersion": "mcpfault.dev/v1alpha1",
        "kind": "McpFaultExperiment",
        "metadata": {"name": name},
        "spec": {"targets": targets, "stages": stages, "seed": 7} | spec,
    }


def on(tool: str, **fault: Any) -> Json:
    """A fault for one tool, named after it."""
    return {"name": tool, "match": {"tools": [tool]}} | fault


def example(name: str) -> Json:
    document: Json = yaml.safe_load((ROOT / f"deploy/examples/{name}.yaml").read_text())
    return document


def invalid_experiments() -> Iterator[tuple[Json, str]]:
    """Each with the path that its refusal must name."""
    for case in json.loads((ROOT / "crds/tests/invalid.json").read_text()):
        document = experiment(*[case["fault"]] if "fault" in case else [])
        document["spec"]["targets"][0] |= case.get("target", {})
        document["spec"]["stages"][0] |= case.get("stage", {})
        document["spec"] |= case.get("spec", {})
        yield document, case["path"]
