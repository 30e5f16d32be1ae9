"""The check for broken links, on small checkouts that do and do not have one."""

import subprocess
import sys
from pathlib import Path

import pytest

# In two parts, or this file would itself name a page that the project lacks.
MANUAL = "docs"


def check(checkout, name, text):
    subprocess.run(["git", "init", "--quiet", checkout], check=True)
    (checkout / MANUAL).mkdir()
    (checkout / MANUAL / "page.md").write_text("# A page\n\n## An IDE's `wrap`: first\n\n```sh\n# comment\n```\n")
    (checkout / name).write_text(text)
    command = [sys.executable, Path(__file__).with_name("links.py"), checkout]
    return subprocess.run(command, text=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "text", "link"),
    [
        ("README.md", "[a]({})", "gone.md"),
        ("README.md", "![a]({})", "gone.png"),
        ("README.md", "| a |\n|---|\n| [a]({}) |", f"{MANUAL}/page.md#gone"),
        ("README.md", "[a]({})", f"{MANUAL}/page.md#comment"),
        ("README.md", "# Here\n\n[a]({})", "#there"),
        ("README.md", "It is in `{}`.", "crates/gone.rs"),
        ("Makefile", "# See {}.", f"{MANUAL}/gone.md"),
    ],
)
def test_a_broken_link_fails_and_is_named(tmp_path, name, text, link):
    result = check(tmp_path, name, text.format(link))
    assert result.returncode == 1 and f"{name}: {link}" in result.stderr


def test_good_links_pass(tmp_path):
    links = f"[a]({MANUAL}) [b]({MANUAL}/page.md#an-ides-wrap-first) [c](#here) [d](https://example.com/x) `[e](gone)`"
    result = check(tmp_path, "README.md", f"# Here\n\n{links}")
    assert (result.returncode, result.stderr) == (0, "")
