"""Which function holds an address."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.arch.plt import with_stub_names
from pydwfl.binaries.symbols.plt import Plt, stub_sections
from pydwfl.elf.file import PF_X, SHF_EXECINSTR, Elf
from pydwfl.elf.symbols import SymbolTable, contents
from pydwfl.model import LAST_ADDRESS
from pydwfl.native.symbols.tables import SortedSymbols
from pydwfl.tables import Numbering

if TYPE_CHECKING:
    from pydwfl.elf.pclntab import GoTable

_FIRST_UNLISTED_ID = 1 << 32


class Symbol(NamedTuple):
    name: str
    """As the symbol table has it: mangled, and with any version."""
    start: int
    size: int


class SymbolIndex:
    """A file's function symbols, sorted by address, and its PLT stubs."""

    def __init__(self, elf: Elf, tables: list[SymbolTable], go_table: "GoTable | None" = None) -> None:
        self._elf = elf
        self._tables = tables
        self._sorted = _sort(elf, self._tables)
        self._plt = Plt(self._elf)
        self._go_table = go_table
        self._unlisted_ids = Numbering[Symbol](first=_FIRST_UNLISTED_ID)
        self.by_id: dict[int, Symbol | None] = {0: None}
        """The symbol for each id that `ids` has returned."""

    def at(self, address: int) -> Symbol | None:
        """The function that covers an ELF address."""
        return self.find([address])[0] if 0 <= address <= LAST_ADDRESS else None

    def find(self, addresses: Sequence[int]) -> list[Symbol | None]:
        """The function that covers each ELF address."""
        return list(map(self.by_id.__getitem__, self.ids(addresses)))

    def ids(self, addresses: Sequence[int]) -> list[int]:
        """As `find`, but gives keys of `by_id`, which are quicker to compare than symbols."""
        ids = self._in_tables(addresses)
        for position in self._plt.positions_of_stubs(addresses):
            if stub := self._stub_at(addresses[position]):
                ids[position] = self._id_of_unlisted(stub)
        if self._go_table:
            for position, function in enumerate(map(self._go_table.function_at, addresses)):
                if function:
                    ids[position] = self._id_of_unlisted(Symbol(function.name, function.start, function.size))
        return ids

    def aliases(self, symbol_id: int) -> dict[int, str]:
        """By id, the names of all the symbols at this one's start, itself first; none if it is alone."""
        ids = self._sorted.aliases(symbol_id) if 0 < symbol_id < _FIRST_UNLISTED_ID else range(0)
        if len(ids) < 2:
            return {}
        self.by_id.update(zip(ids, self._read_symbols(list(ids)), strict=True))
        return {number: symbol.name for number in (symbol_id, *ids) if (symbol := self.by_id[number])}

    def _id_of_unlisted(self, symbol: Symbol) -> int:
        number = self._unlisted_ids[symbol]
        self.by_id[number] = symbol
        return number

    def _in_tables(self, addresses: Sequence[int]) -> list[int]:
        ids = self._sorted.find(addresses)
        if unread := list(set(ids).difference(self.by_id)):
            self.by_id.update(zip(unread, self._read_symbols(unread), strict=True))
        return ids

    def _read_symbols(self, ids: list[int]) -> list[Symbol | None]:
        names, starts, sizes = self._sorted.describe(ids)
        rows = zip(with_stub_names(self._elf.arch, names), starts, sizes, strict=True)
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


def _code_bounds(elf: Elf) -> list[int]:
    """The start and end of each stretch of code in which a label can stand for a function."""
    stubs = stub_sections(elf)
    areas = [(s.address, s.size) for s in elf.sections if s.flags & SHF_EXECINSTR and s not in stubs]
    areas = areas or [(s.address, s.memory_size) for s in elf.loads if s.flags & PF_X]
    return [bound for start, size in areas for bound in (start, min(start + size, LAST_ADDRESS))]


def _sort(elf: Elf, tables: list[SymbolTable]) -> SortedSymbols:
    descriptors = elf.function_descriptors
    return SortedSymbols(
        [(table.entries, table.names, table.versions, table.exports_only) for table in tables],
        elf.address_size,
        elf.byte_order,
        pc_mask=elf.arch.pc_mask if elf.arch else LAST_ADDRESS,
        code_bounds=_code_bounds(elf),
        descriptors=(contents(elf, descriptors), descriptors.address) if descriptors else None,
    )
