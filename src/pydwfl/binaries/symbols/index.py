"""Which function holds an address."""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.arch.plt import with_stub_names
from pydwfl.binaries.symbols.plt import Plt, stub_sections
from pydwfl.elf.file import PF_X, SHF_EXECINSTR, Elf
from pydwfl.elf.symbols import SymbolTable, contents, dynamic_table, full_table, mini_debug_table
from pydwfl.model import LAST_ADDRESS, decode_text
from pydwfl.native import enough_memory
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.tables import Numbering

if TYPE_CHECKING:
    from pydwfl.binaries.symbols.binary import Binary

_FIRST_STUB_ID = 1 << 32


class Symbol(NamedTuple):
    name: str
    """As the symbol table has it: mangled, and with any version."""
    start: int
    size: int


class SymbolIndex:
    """A file's function symbols, sorted by address, and its PLT stubs."""

    def __init__(self, binary: "Binary") -> None:
        self._elf = binary.elf
        self._tables = _choose_tables(binary)
        self._index = _build_index(self._elf, self._tables)
        self._plt = Plt(self._elf)
        self._stub_ids = Numbering[Symbol](first=_FIRST_STUB_ID)
        self.by_id: dict[int, Symbol | None] = {0: None}
        """Those that `ids` has given."""

    def at(self, address: int) -> Symbol | None:
        """The function that covers an ELF address."""
        return self.find([address])[0] if 0 <= address <= LAST_ADDRESS else None

    def find(self, addresses: Sequence[int]) -> list[Symbol | None]:
        """The function that covers each ELF address."""
        return list(map(self.by_id.__getitem__, self.ids(addresses)))

    def ids(self, addresses: Sequence[int]) -> list[int]:
        """The same as numbers, which are quicker to compare."""
        ids = self._in_tables(addresses)
        for position in self._plt.positions_of_stubs(addresses):
            if stub := self._stub_at(addresses[position]):
                ids[position] = self._stub_ids[stub]
                self.by_id[ids[position]] = stub
        return ids

    def _in_tables(self, addresses: Sequence[int]) -> list[int]:
        count = len(addresses)
        found = ffi.new("uint32_t[]", count)
        lib.pd_symbols_find(self._index, ffi.from_buffer("uint64_t[]", array("Q", addresses)), count, found)
        ids: list[int] = ffi.unpack(found, count)
        if unread := list(set(ids).difference(self.by_id)):
            self.by_id.update(zip(unread, self._read_symbols(unread), strict=True))
        return ids

    def _read_symbols(self, ids: list[int]) -> list[Symbol | None]:
        count = len(ids)
        starts, sizes = ffi.new("uint64_t[]", count), ffi.new("uint64_t[]", count)
        describe = partial(
            lib.pd_symbols_describe, self._index, ffi.new("uint32_t[]", ids), count, starts, sizes
        )
        buffer = ffi.new("char[]", describe(ffi.NULL, 0))
        describe(buffer, len(buffer))
        names = with_stub_names(self._elf.arch, decode_text(ffi.unpack(buffer, len(buffer))).split("\0"))
        rows = zip(names, ffi.unpack(starts, count), ffi.unpack(sizes, count), strict=False)
        return [tuple.__new__(Symbol, row) if row[0] else None for row in rows]

    def _stub_at(self, address: int) -> Symbol | None:
        stub = self._plt.stub_at(address)
        if stub is None:
            return None
        name = stub.target
        if isinstance(name, int):
            function = self.by_id[self._in_tables([name])[0]]
            if function is None or function.start != name:
                return None
            name = function.name.partition("@")[0]
        return Symbol(f"{name}@plt", stub.start, stub.size)


def _choose_tables(binary: "Binary") -> list[SymbolTable]:
    elf = binary.elf
    if table := full_table(elf) or (binary.debug_file and full_table(binary.debug_file.elf)):
        return [table]
    exports, rest = dynamic_table(elf), mini_debug_table(elf)
    if exports and rest:
        return [exports._replace(exports_only=False), rest]
    return [table for table in (exports, rest) if table]


def _code_bounds(elf: Elf) -> list[int]:
    """The start and end of each stretch of code in which a label can stand for a function."""
    stubs = stub_sections(elf)
    areas = [(s.address, s.size) for s in elf.sections if s.flags & SHF_EXECINSTR and s not in stubs]
    areas = areas or [(s.address, s.memory_size) for s in elf.loads if s.flags & PF_X]
    return [bound for start, size in areas for bound in (start, min(start + size, LAST_ADDRESS))]


def _area(view: memoryview) -> tuple[CData, int]:
    return ffi.from_buffer("uint8_t[]", view), len(view)


def _build_index(elf: Elf, tables: list[SymbolTable]) -> CData:
    code = ffi.new("uint64_t[]", _code_bounds(elf))
    file = ffi.new("pd_symbol_file *")
    file.is_64_bit = elf.address_size == 8
    file.is_big_endian = elf.byte_order == "big"
    file.pc_mask = elf.arch.pc_mask if elf.arch else LAST_ADDRESS
    file.code, file.code_count = code, len(code) // 2
    if descriptors := elf.function_descriptors:
        file.descriptors = _area(contents(elf, descriptors))
        file.descriptors_address = descriptors.address
    file.tables = [(_area(t.entries), _area(t.names), _area(t.versions), t.exports_only) for t in tables]
    return ffi.gc(enough_memory(lib.pd_symbols_create(file)), lib.pd_symbols_destroy)
