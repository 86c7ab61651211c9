"""Finds `_PyRuntime`, the root of CPython's state, among the files that a process has mapped."""

import os
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import Finder
from pydwfl.elf.file import Elf
from pydwfl.elf.symbols import dynamic_table, full_table
from pydwfl.live.cpython.layout import (
    COOKIE,
    DEBUG_OFFSETS_BYTES,
    FIRST_WITH_DEBUG_OFFSETS,
    OLDEST,
    fixed_offsets,
    published_offsets,
)
from pydwfl.native.cpython import Layout
from pydwfl.unwind.space import Mappings

# Py_Version came with 3.11. An older version is told by a function that it was the first to export.
_FIRST_EXPORTS = {10: "Py_NewRef", 9: "PyFrame_GetCode"}


class Runtime(NamedTuple):
    elf: Elf
    bias: int
    address: int
    layout: Layout | str
    """Or why we have none."""


class RuntimeFinder:
    """Looks into each file once."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._at_bias_zero: dict[Elf, Runtime | None] = {}

    def find(self, mappings: Mappings, arch: Arch) -> Runtime | None:
        mapped = [(mapping, mappings.file_request(mapping)) for mapping in mappings.space]
        files = [pair for pair in mapped if pair[1].path.startswith("/") and pair[1].path[1] != "/"]
        # The program comes first, as it does for the loader. The rest are not worth a download each.
        likely = files[:1] + [pair for pair in files if "python" in os.path.basename(pair[1].path)]
        for mapping, request in likely if self._finder.search_path.uses_debuginfod else likely + files:
            if binary := self._finder.find(request, [arch]).binary:
                if binary.elf not in self._at_bias_zero:
                    self._at_bias_zero[binary.elf] = runtime_in(binary.elf, arch)
                runtime = self._at_bias_zero[binary.elf]
                if (
                    runtime
                    and (bias := binary.load_bias(mapping.start, mapping.end, mapping.offset)) is not None
                ):
                    return runtime._replace(bias=bias, address=(runtime.address + bias) % (1 << 64))
        return None


def runtime_in(elf: Elf, arch: Arch) -> Runtime | None:
    section = elf.section(".PyRuntime")
    address = section.address if section else _symbol_address(elf, "_PyRuntime")
    if address is None:  # as before 3.7
        return Runtime(elf, 0, 0, _too_old(elf)) if _symbol_address(elf, "PyEval_EvalFrameEx") else None
    return Runtime(elf, 0, address, _layout(elf, arch, address))


def _layout(elf: Elf, arch: Arch, runtime: int) -> Layout | str:
    word_size, published = arch.address_size, elf.read(runtime, DEBUG_OFFSETS_BYTES)
    if published.startswith(COOKIE) and len(published) == DEBUG_OFFSETS_BYTES:
        numbers = list(elf.layout(f"{DEBUG_OFFSETS_BYTES // 8}Q").unpack(published))
        _, version, is_free_threaded, *_ = numbers
        offsets = published_offsets(_minor(version), word_size, numbers) if version >> 24 == 3 else None
    else:
        version, is_free_threaded = _old_version(elf), False
        is_known = OLDEST <= _minor(version) < FIRST_WITH_DEBUG_OFFSETS
        offsets = fixed_offsets(_minor(version), word_size, arch.int64_alignment) if is_known else None
    if offsets:
        return Layout(_minor(version), bool(is_free_threaded), word_size, arch.byte_order, offsets)
    if not version:
        return _too_old(elf)
    return f"the layout of Python {version >> 24}.{_minor(version)} is unknown; a newer pydwfl may know it"


def _too_old(elf: Elf) -> str:
    return f"the Python in {elf.name} is older than 3.{OLDEST}, or has no symbol that tells its version"


def _old_version(elf: Elf) -> int:
    """As PY_VERSION_HEX; 0 if nothing tells it."""
    if address := _symbol_address(elf, "Py_Version"):
        return int.from_bytes(elf.read(address, elf.address_size), elf.byte_order)
    return next(
        (3 << 24 | minor << 16 for minor, name in _FIRST_EXPORTS.items() if _symbol_address(elf, name)), 0
    )


def _symbol_address(elf: Elf, name: str) -> int | None:
    """None too if the file only imports it."""
    table = full_table(elf) or dynamic_table(elf)
    return (table and table.value_of(name)) or None


def _minor(version: int) -> int:
    return version >> 16 & 0xFF
