"""Fails if modules of a crate import each other in a circle.

    python .ci/lint/cycles.py [WORKSPACE]

It compares the modules of each folder with each other. It follows paths that start with `crate`, `super` or `self`, and
what a module's parent re-exports. A module may use its parent, and tests may import what they like.
"""

import graphlib
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))

# A path from the crate's root, such as ("config", "Server").
RustPath = tuple[str, ...]


@dataclass
class Module:
    path: RustPath
    children: dict[str, "Module"] = field(default_factory=dict)
    # For each name that it takes from one of its children, that child.
    exports: dict[str, str] = field(default_factory=dict)
    uses: list[RustPath] = field(default_factory=list)

    def with_descendants(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.with_descendants()


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def paths_in(node: Node, prefix: RustPath = ()) -> Iterator[RustPath]:
    """Every path that is written in a node, with those of a `use` list spelt out."""
    if node.type == "scoped_use_list":
        start = tuple(text(node.child_by_field_name("path")).split("::"))
        for item in node.named_children[-1].named_children:
            yield from paths_in(item, prefix + start)
    elif node.type in ("scoped_identifier", "scoped_type_identifier") or (prefix and not node.named_children):
        yield prefix + tuple(text(node).split("::"))
    elif node.type == "token_tree":
        yield from paths_in_macro(node)
    elif node.type != "visibility_modifier":
        for child in node.named_children:
            yield from paths_in(child, prefix)


def paths_in_macro(tokens: Node) -> Iterator[RustPath]:
    """A macro's arguments are not parsed, so a path in them is a run of words and `::`."""
    path: list[str] = []
    for token in tokens.children:
        if token.type == "token_tree":
            yield from paths_in_macro(token)
        if token.type in ("crate", "super") or (path and token.type == "identifier"):
            path.append(text(token))
        elif path and token.type != "::":
            yield tuple(path)
            path = []


def from_root(path: RustPath, module: Module) -> RustPath | None:
    """None for a path into another crate."""
    if path[0] == "crate":
        return path[1:]
    if path[0] == "self":
        return module.path + path[1:]
    if path[0] == "super":
        climbs = path.count("super")
        return module.path[: len(module.path) - climbs] + path[climbs:]
    return module.path + path if path[0] in module.children else None


def items_outside_tests(file: Path) -> Iterator[Node]:
    is_for_tests = False
    for item in PARSER.parse(file.read_bytes()).root_node.named_children:
        if item.type == "attribute_item":
            is_for_tests |= text(item) == "#[cfg(test)]"
        elif not item.type.endswith("comment"):
            if not is_for_tests:
                yield item
            is_for_tests = False


def read(file: Path, folder: Path, path: RustPath) -> Module:
    """`folder` is where the module's children are."""
    module = Module(path)
    items = list(items_outside_tests(file))
    for item in items:
        if item.type == "mod_item" and not item.child_by_field_name("body"):
            name = text(item.child_by_field_name("name")).removeprefix("r#")
            for child in (folder / f"{name}.rs", folder / name / "mod.rs"):
                if child.exists():
                    module.children[name] = read(child, folder / name, (*path, name))
    for item in items:
        for written in paths_in(item):
            if not (used := from_root(written, module)):
                continue
            module.uses.append(used)
            if item.type == "use_declaration" and used[: len(path)] == path and len(used) > len(path) + 1:
                module.exports[used[-1]] = used[len(path)]
    return module


def imports_among_children(parent: Module) -> dict[str, set[str]]:
    depth = len(parent.path)
    graph = {}
    for name, child in parent.children.items():
        uses = (used for module in child.with_descendants() for used in module.uses)
        names = {used[depth] for used in uses if used[:depth] == parent.path and len(used) > depth}
        homes = {used if used in parent.children else parent.exports.get(used) for used in names}
        graph[name] = {home for home in homes if home and home != name}
    return graph


def cycles(workspace: Path) -> Iterator[str]:
    """One for each folder that has any."""
    members = tomllib.loads((workspace / "Cargo.toml").read_text())["workspace"]["members"]
    for source in sorted(source for member in members for source in workspace.glob(f"{member}/src")):
        for root in [*source.glob("lib.rs"), *source.glob("main.rs")]:
            for module in read(root, source, ()).with_descendants():
                try:
                    graphlib.TopologicalSorter(imports_among_children(module)).prepare()
                except graphlib.CycleError as error:
                    folder = source.relative_to(workspace).joinpath(*module.path)
                    yield f"{folder}: {' imports '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    if found := list(cycles(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2])):
        sys.exit("\n".join(["These modules import each other. Move what they share into a module of its own.", *found]))
