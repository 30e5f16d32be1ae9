"""The check for import cycles, on small workspaces that do and do not have one."""

import subprocess
import sys
from pathlib import Path

import pytest


def check(workspace: Path, files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Module `a` imports `b`, and `files` has the rest."""
    (workspace / "Cargo.toml").write_text('workspace.members = ["tool"]')
    given = {"lib.rs": "mod a;\nmod b;\nmod c;\npub use a::Thing;", "a.rs": "use crate::b::Other;"}
    for name, text in (given | files).items():
        file = workspace / "tool/src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    command = [sys.executable, str(Path(__file__).with_name("cycles.py")), str(workspace)]
    return subprocess.run(command, text=True, capture_output=True)


@pytest.mark.parametrize(
    "files",
    [
        {"b.rs": "use crate::a::Thing;"},
        {"b.rs": "use crate::{\n    c::{One, Two},\n    a::Thing,\n};"},
        {"b.rs": "fn make() { crate::Thing::new(); }"},
        {"b.rs": 'const URL: &str = "http://x"; use super::a;'},
        {"b/mod.rs": "mod inner;", "b/inner.rs": "use super::super::a;"},
        {"b.rs": "use crate::c;", "c.rs": "use crate::a;"},
        {"b.rs": 'fn show() { println!("{}", crate::a::NAME); }'},
        {"c/mod.rs": "mod a;\nmod b;", "c/a.rs": "use super::b::One;", "c/b.rs": "use crate::c::a::Two;"},
    ],
)
def test_a_cycle_fails_and_is_named(tmp_path: Path, files: dict[str, str]) -> None:
    result = check(tmp_path, files)
    assert result.returncode == 1 and "a imports b" in result.stderr


@pytest.mark.parametrize(
    "files",
    [
        {"b.rs": "use crate::c::{a, Thing};"},
        {"b.rs": '// See crate::a.\nconst TEXT: &str = "crate::a";'},
        {"b.rs": "#[cfg(test)]\nmod tests {\n    use crate::a;\n}"},
        {
            "b/mod.rs": "mod a;\nmod inner;\n#[cfg(test)]\nmod tests;",
            "b/inner.rs": "use super::a;",
            "b/tests.rs": "use crate::a;",
        },
    ],
)
def test_what_only_looks_like_one_passes(tmp_path: Path, files: dict[str, str]) -> None:
    result = check(tmp_path, files)
    assert (result.returncode, result.stderr) == (0, "")
