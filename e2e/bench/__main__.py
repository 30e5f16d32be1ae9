"""Measures the parts that are named, and puts their tables on the page on performance. Run by e2e/run-benchmarks."""

import contextlib
import re
import sys

from harness.programs import ROOT

from . import analysis, choice, cost, deployed, fleet, local, memory, model, proxies, replies, sweeps

PAGE = ROOT / "docs/internals/performance.md"
OF_THE_PROXY = {
    "cpu": cost.cpu,
    "latency": cost.latency,
    "model": model.model,
    "memory": memory.memory,
    "scrape": memory.scrape,
    "soak": memory.soak,
}
OF_THE_FLEET = {"attaching": fleet.attaching, "operator": fleet.operator, "images": fleet.images}
PARTS = OF_THE_PROXY | OF_THE_FLEET | {"analysis": analysis.analysis, "stdio": local.stdio, "sweep": local.sweep}
PARTS |= {"judging": replies.judging, "flood": replies.flood, "turns": model.turns}
PARTS |= {"gate": sweeps.gate, "cells": sweeps.cells, "agreeing": sweeps.agreeing, "deployed": deployed.deployed}

for part in sys.argv[1:]:
    print(f"measuring {part}", flush=True)
    with proxies.server() if part in OF_THE_PROXY else contextlib.nullcontext():
        head, *rows = PARTS[part]()
    table = "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
    print(table, flush=True)
    if choice.IS_TRIAL:
        continue
    before, mark, after = re.split(rf"(<!-- make bench PARTS={part} -->\n)(?:\|.*\n)*", PAGE.read_text())
    PAGE.write_text(before + mark + table + after)
