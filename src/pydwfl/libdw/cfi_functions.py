"""The code that each FDE of a CFI table covers."""

from array import array
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from pydwfl.elf.file import Elf
from pydwfl.libdw.cfi_guard import PT_GNU_EH_FRAME, Table, eh_frame
from pydwfl.native import ffi, lib

Search: TypeAlias = Callable[[list[int]], list[int]]
"""For each address, the start of the function that covers it, or 0."""

_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # version 1, and the encodings that every linker uses
_INDEX_HEADER_SIZE, _PAIR_SIZE = 12, 8


def table_search(table: Table) -> Search:
    """Reads and sorts the whole table."""
    arguments = table.bytes, table.size, table.format, table.address
    functions = ffi.new("pd_cfi_function[]", lib.pd_cfi_functions(*arguments, ffi.NULL))
    lib.pd_cfi_functions(*arguments, functions)
    return partial(_starts, partial(lib.pd_cfi_starts, functions, len(functions)))


def eh_frame_search(elf: Elf) -> Search:
    """Valid while the file is open. A large library has 100,000 FDEs, so the linker's index is preferred."""
    table = eh_frame(elf)
    for segment in elf.segments:
        if segment.type == PT_GNU_EH_FRAME and elf.slice(segment.offset, 4) == _USUAL_INDEX:
            count = int.from_bytes(elf.slice(segment.offset + 8, 4), elf.byte_order)
            pairs = segment.offset + _INDEX_HEADER_SIZE
            if count and pairs + count * _PAIR_SIZE <= len(elf.data):
                index = ffi.cast("uint8_t *", elf.handle.pointer + pairs), count, segment.address
                arguments = table.bytes, table.size, table.format, table.address, index
                return partial(_starts, partial(lib.pd_cfi_indexed_starts, *arguments))
    return table_search(table)


def _starts(search: Callable[..., None], addresses: list[int]) -> list[int]:
    count = len(addresses)
    starts = ffi.new("uint64_t[]", count)
    search(ffi.from_buffer("uint64_t[]", array("Q", addresses)), count, starts)
    return ffi.unpack(starts, count)
