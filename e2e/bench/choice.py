"""What to measure and for how long, from the environment. docs/internals/performance.md describes each variable."""

import os
from fnmatch import fnmatch

PROFILE = os.environ.get("PROFILE")
# A table with gaps, or one that was taken under a profiler, is printed and not written down.
IS_TRIAL = any(os.environ.get(name) for name in ["ROWS", "PROXIES", "PROFILE"])


def matches(variable: str, name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in (os.environ.get(variable) or "*").split(","))


def has_row(name: str) -> bool:
    return matches("ROWS", name)


def has_proxy(name: str) -> bool:
    return matches("PROXIES", name)


def rounds(usual: int) -> int:
    return int(os.environ.get("ROUNDS") or usual)


def round_seconds(usual: float) -> float:
    return float(os.environ.get("ROUND_SECONDS") or usual)
