"""ELF symbol tables: their entries, and a search of them by address."""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.model import ByteOrder, decode_text
from pydwfl.native import enough_memory, ffi, lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native._core import Array, pd_symbol_file


class SymbolColumns(NamedTuple):
    """The entries of a symbol table, as one sequence for each field of `pd_symbol_entry`."""

    name: Sequence[int]
    """Offsets in the string table."""
    value: Sequence[int]
    size: Sequence[int]
    section: Sequence[int]
    type: Sequence[int]
    binding: Sequence[int]


def _area(view: memoryview) -> "tuple[Array[int], int]":
    return ffi.from_buffer("uint8_t[]", view), len(view)


def _file(address_size: int, byte_order: ByteOrder) -> "pd_symbol_file":
    file = ffi.new("pd_symbol_file *")
    file.is_64_bit, file.is_big_endian = address_size == 8, byte_order == "big"
    return file


def decode(entries: memoryview, address_size: int, byte_order: ByteOrder) -> SymbolColumns:
    """Decodes the whole entries among these bytes."""
    file = _file(address_size, byte_order)
    file.tables[0].entries = _area(entries)
    count = lib.pd_symbols_decode(file, ffi.NULL, 0)
    decoded = ffi.new("pd_symbol_entry[]", count)
    lib.pd_symbols_decode(file, decoded, count)
    words, step = memoryview(ffi.buffer(decoded)).cast("Q"), ffi.sizeof("pd_symbol_entry") // 8
    firsts = (ffi.offsetof("pd_symbol_entry", field) // 8 for field in SymbolColumns._fields)
    return SymbolColumns._make(words[first::step] for first in firsts)


def name_offset(entries: memoryview, number: int, address_size: int, byte_order: ByteOrder) -> int:
    """Where the name of one entry starts in the string table. The caller checks that the entry exists."""
    table = ffi.from_buffer("uint8_t[]", entries)
    return lib.pd_symbols_entry(table, number, address_size == 8, byte_order == "big").name


class SortedSymbols:
    """A `pd_symbol_index`, made of the fields of a `pd_symbol_file`. The caller keeps the views valid."""

    def __init__(
        self,
        tables: Sequence[tuple[memoryview, memoryview, memoryview, bool]],
        address_size: int,
        byte_order: ByteOrder,
        *,
        pc_mask: int,
        code_bounds: list[int],
        descriptors: tuple[memoryview, int] | None,
    ) -> None:
        file, code = _file(address_size, byte_order), ffi.new("uint64_t[]", code_bounds)
        file.pc_mask, file.code, file.code_count = pc_mask, code, len(code) // 2
        if descriptors:
            file.descriptors, file.descriptors_address = _area(descriptors[0]), descriptors[1]
        file.tables = [
            (_area(entries), _area(names), _area(versions), exports_only)
            for entries, names, versions, exports_only in tables
        ]
        self._index = ffi.gc(enough_memory(without_gil(lib.pd_symbols_create)(file)), lib.pd_symbols_destroy)

    def find(self, addresses: Sequence[int]) -> list[int]:
        """For each address, the id of the symbol that covers it, or 0."""
        count = len(addresses)
        ids = ffi.new("uint32_t[]", count)
        lib.pd_symbols_find(self._index, ffi.from_buffer("uint64_t[]", array("Q", addresses)), count, ids)
        return ffi.unpack(ids, count)

    def aliases(self, symbol_id: int) -> range:
        """The ids of all the symbols that start where this one does."""
        first = ffi.new("uint32_t *")
        count = lib.pd_symbols_aliases(self._index, symbol_id, first)
        return range(first[0], first[0] + count)

    def describe(self, ids: list[int]) -> tuple[list[str], list[int], list[int]]:
        """The names, starts and sizes of symbols. No id may be 0."""
        count = len(ids)
        starts, sizes = ffi.new("uint64_t[]", count), ffi.new("uint64_t[]", count)
        describe = partial(
            lib.pd_symbols_describe, self._index, ffi.new("uint32_t[]", ids), count, starts, sizes
        )
        buffer = ffi.new("char[]", describe(ffi.NULL, 0))
        describe(buffer, len(buffer))
        names = decode_text(ffi.unpack(buffer, len(buffer))).split("\0")[:count]
        return names, ffi.unpack(starts, count), ffi.unpack(sizes, count)
