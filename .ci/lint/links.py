"""Fails if a link or a path in the Markdown files leads nowhere, or if any file names a page that does not exist.

    python .ci/lint/links.py [CHECKOUT]

Links to other sites are not followed.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

MARKDOWN = MarkdownIt().enable("table")
PAGE_BY_NAME = re.compile(r"(?<![\w/.-])docs/[\w/-]+\.md")
PATH_IN_CODE = re.compile(r"`((?:charts|cli|crates|crds|deploy|e2e|operator|sidecar)/[\w./-]*)`")


def links_in(page: Path) -> Iterator[str]:
    for block in MARKDOWN.parse(page.read_text()):
        for token in block.children or []:
            if target := token.attrGet("href") or token.attrGet("src"):
                yield str(target)


def anchors_in(page: Path) -> Iterator[str]:
    """As GitHub makes them from headings."""
    tokens = MARKDOWN.parse(page.read_text())
    for opening, heading in zip(tokens, tokens[1:], strict=False):
        if opening.type == "heading_open":
            yield re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-")


def leads_somewhere(link: str, page: Path) -> bool:
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not url.fragment:
        return target.exists()
    return target.is_file() and unquote(url.fragment) in anchors_in(target)


def broken_links(checkout: Path) -> Iterator[str]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=checkout, text=True).split("\0"):
        file = checkout / name
        if not file.is_file():
            continue
        text = file.read_text(errors="ignore")
        named = PAGE_BY_NAME.findall(text)
        if file.suffix == ".md":
            yield from (f"{name}: {link}" for link in links_in(file) if not leads_somewhere(link, file))
            named += PATH_IN_CODE.findall(text)
        yield from (f"{name}: {path}" for path in named if not (checkout / path).exists())


if __name__ == "__main__":
    if found := list(broken_links(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2])):
        sys.exit("\n".join(["These links lead nowhere:", *found]))
