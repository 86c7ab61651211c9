"""The docs cite only files, folders and headings that exist, and leave out no flag."""

import re
from pathlib import Path
from typing import get_args

import pytest

import pydwfl

import support

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src/pydwfl"
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "benchmarks/*.md", "tests/**/*.md")
    for page in ROOT.glob(pattern)
)
# Elsewhere a file name without a folder is usually the reader's own, or another project's.
PAGES_THAT_CITE_BARE_NAMES = {"architecture.md", "vendor-notes.md"}
NOT_IN_THE_CHECKOUT = (".venv/", "build/", "dist/", "dist-info/", "./")

FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
SOURCE_FILE = re.compile(r"\w\.(py|c|h|S|sh|js|md)$")


def cited_paths(text, with_bare_names):
    """The words in code spans and commands that name a part of this project."""
    code = re.findall(r"`([^`\n]+)`", FENCED.sub("", text))
    code += FENCED.findall(text) + re.findall(r"^    .*", text, re.MULTILINE)
    for word in re.findall(r"[^\s\"'(),=]+", " ".join(code)):
        if not re.fullmatch(r"(?!\d)[\w.][-\w./]*", word) or word.startswith(NOT_IN_THE_CHECKOUT):
            continue
        if "/" not in word:
            if with_bare_names and SOURCE_FILE.search(word):
                yield word
        elif word.endswith("/") or SOURCE_FILE.search(word) or (ROOT / word.split("/")[0]).is_dir():
            yield word


def missing_paths(page, text):
    def exists(path):
        return (ROOT / path).exists() or any(any(base.rglob(path)) for base in folders)

    # A README may cite what lies below it; the manual cites from the package.
    folders = [PACKAGE] if page.parent in (ROOT, ROOT / "docs") else [page.parent]
    return [path for path in cited_paths(text, page.name in PAGES_THAT_CITE_BARE_NAMES) if not exists(path)]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page, text):
    def works(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)\)", FENCED.sub("", text))
    return [link for link in links if "://" not in link and not works(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_what_a_page_cites_exists(page):
    text = page.read_text()
    assert missing_paths(page, text) + broken_links(page, text) == []


def test_stale_citations_are_found():
    page = ROOT / "docs/architecture.md"
    text = "`native/gone.c`, `gone/`, `gone.py`, `native/`\n\n    python examples/gone\n"
    assert missing_paths(page, text) == ["native/gone.c", "gone/", "gone.py", "examples/gone"]
    text = "[a](gone.md) [b](api.md#gone) [c](#gone) [d](api.md#keywords)"
    assert broken_links(page, text) == ["gone.md", "api.md#gone", "#gone"]


def test_every_flag_and_every_end_and_via_is_documented():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    commands = re.findall(r"^    (\w+) ", support.pydwfl("--help").stdout, re.MULTILINE)
    helps = "".join(support.pydwfl(command, "--help").stdout for command in commands)
    flags = set(re.findall(r"--\w[-\w]*", helps))
    assert "--rate" in flags
    assert flags - set(re.findall(r"--\w[-\w]*", manual)) == set()
    rows = re.findall(r"^\| `([-\w]+)` \|", (ROOT / "docs/ends.md").read_text(), re.MULTILINE)
    assert set(rows) == {"end", *get_args(pydwfl.End), "via", *get_args(pydwfl.Via)}
