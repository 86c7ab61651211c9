"""The keywords that `Unwinder` shares with every source of stacks."""

from collections.abc import Iterable
from typing import TypedDict

from pydwfl.binaries.files.finder import Path


class UnwinderOptions(TypedDict, total=False):
    symfs: Path | None
    buildid_dir: Path | None
    search: Path | Iterable[Path]
    debuginfod: bool
    inline: bool
    lines: bool
    demangle: bool
    max_stack: int
    cache: bool
