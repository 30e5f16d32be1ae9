"""Fails if the top-level modules of any crate import each other in a circle.

    python lint/cycles.py [WORKSPACE]

It follows paths that start with `crate::` or climb to the crate's root by `super::`, and the root's re-exports.
Tests may import what they like.
"""

import graphlib
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT_FILES = ("lib.rs", "main.rs")
COMMENT_OR_STRING = re.compile(r'//[^\n]*|r(#+)".*?"\1|\'\\?"\'|"(?:\\.|[^"\\])*"', re.DOTALL)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
PATH_START = re.compile(r"(?<![\w$:])(crate::|(?:super::)+)")


def code_of(file: Path) -> str:
    return INLINE_TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text()))


def first_names(path: str) -> Iterator[str]:
    """`a` for `a::b`, and `a` and `c` for `{a::{b, x}, c}`. Whatever follows the path is passed over."""
    depth = 0
    is_first = True
    for match in re.finditer(r"\w+|\S", path):
        token = match[0]
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
        elif token == ",":
            is_first = depth == 1
        elif is_first:
            is_first = False
            yield token
        if depth == 0:
            return


def names_from_root(file: Path, source: Path) -> Iterator[str]:
    """The items of the crate's root that a file names."""
    parts = file.relative_to(source).parts
    steps_to_root = len(parts) - (file.name == "mod.rs")
    code = code_of(file)
    for start in PATH_START.finditer(code):
        if start[0] == "crate::" or start[0].count("super") == steps_to_root:
            yield from first_names(code[start.end() :])


def imports(source: Path) -> dict[str, set[str]]:
    """For each top-level module, the others that it imports."""
    root = "".join(code_of(source / name) for name in ROOT_FILES if (source / name).exists())
    modules = re.findall(r"\bmod (\w+);", root)
    homes = {module: module for module in modules}
    for module, items in re.findall(r"\b(\w+)::(\w+|\{[^{}]*\})", " ".join(re.findall(r"\buse ([^;]+);", root))):
        if module in modules:
            homes = dict.fromkeys(re.findall(r"\w+", items), module) | homes
    graph = {}
    for module in modules:
        files = [*source.glob(f"{module}.rs"), *source.glob(f"{module}/**/*.rs")]
        products = [file for file in files if "tests" not in file.relative_to(source).with_suffix("").parts]
        names = {name for file in products for name in names_from_root(file, source)}
        graph[module] = {homes[name] for name in names if name in homes} - {module}
    return graph


def cycles(workspace: Path) -> list[str]:
    """One for each crate that has any."""
    found = []
    for member in tomllib.loads((workspace / "Cargo.toml").read_text())["workspace"]["members"]:
        try:
            graphlib.TopologicalSorter(imports(workspace / member / "src")).prepare()
        except graphlib.CycleError as error:
            found.append(f"{member}: {' imports '.join(reversed(error.args[1]))}")
    return found


if __name__ == "__main__":
    if found := cycles(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]):
        sys.exit("\n".join(["These modules import each other. Move what they share into a module of its own.", *found]))
