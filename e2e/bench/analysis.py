"""How the time that analysis takes grows with the calls."""

import json
import statistics
import subprocess

from .measure import MEASURED, PEER, Table

SIZES = [10_000, 100_000]
ROUNDS = 3
# What each kind of traffic is, and the total that must come to half its calls if they were understood.
TRAFFIC = {
    "status-by-order": ("Lost writes, then a status call for each", "recovered"),
    "status-by-customer": ("Lost writes, then status calls that name only the customer", "recovered"),
    "rewordings": ("Lost writes, then a reworded retry of each", "repeatedSideEffects"),
    "bad-data": ("Spoiled reads, then a write on each", "faults"),
    "searches": ("Failed searches, all different", None),
}


def seconds(traffic: str, calls: int) -> float:
    result = json.loads(subprocess.check_output([*MEASURED, str(PEER), "analysis", traffic, str(calls)]))
    _, total = TRAFFIC[traffic]
    assert result["totals"]["calls"] == calls and (not total or result["totals"][total] == calls // 2), result
    return float(result["seconds"])


def analysis() -> Table:
    table = [["Seconds of one core", *(f"{size:,} calls" for size in SIZES), "Growth"]]
    for traffic, (description, _) in TRAFFIC.items():
        few, many = (statistics.median(seconds(traffic, size) for _ in range(ROUNDS)) for size in SIZES)
        table.append([description, f"{few:.3f}", f"{many:.3f}", f"{many / few:.1f}×"])
    return table
