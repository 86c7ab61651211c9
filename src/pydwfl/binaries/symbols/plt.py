"""Names PLT stubs: a stub jumps through a GOT slot, and the slot's relocation says to what."""

from collections.abc import Sequence
from struct import Struct

from pydwfl.arch import plt
from pydwfl.elf.file import SHF_ALLOC, SHF_EXECINSTR, SHT_REL, SHT_RELA, Elf, Section
from pydwfl.elf.symbols import SymbolTable, contents, dynamic_table, dynamic_tags, whole_entries
from pydwfl.model import decode_text
from pydwfl.tables import cached_property

_STUB_SECTIONS = frozenset({".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"})
_DT_PLTGOT, _DT_RELA, _DT_REL = 3, 7, 17
_RELATIVE_COUNTS = {_DT_RELA: 0x6FFFFFF9, _DT_REL: 0x6FFFFFFA}


class Stub:
    def __init__(self, start: int, size: int, target: str | int) -> None:
        self.start, self.size = start, size
        self.target = target
        """The name of the function; or its address, if it or its resolver is in this file."""


def stub_sections(elf: Elf) -> list[Section]:
    return [s for s in elf.sections if s.name in _STUB_SECTIONS and s.flags & SHF_EXECINSTR]


def _entry_starting_with(key: bytes, table: bytes, entry_size: int) -> int:
    """The entry's offset in the table, or -1."""
    sought = key.rstrip(b"\0") or key  # a search skips ahead by its last byte, and the table is full of zeros
    position = table.find(sought)
    while position >= 0 and (position % entry_size or not table.startswith(key, position)):
        position = table.find(sought, position + 1)
    return position


class Plt:
    """Decodes only the stubs that are asked for: a large library has thousands."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._sections = stub_sections(elf)

    def positions_of_stubs(self, addresses: Sequence[int]) -> list[int]:
        """The positions of the addresses that lie in or between the sections that hold stubs."""
        if not self._sections:
            return []
        start = min(section.address for section in self._sections)
        end = max(section.address + section.size for section in self._sections)
        return [position for position, address in enumerate(addresses) if start <= address < end]

    def stub_at(self, address: int) -> Stub | None:
        section = next((s for s in self._sections if 0 <= address - s.address < s.size), None)
        if section is None or self._elf.arch is None:
            return None
        code = plt.Code(contents(self._elf, section), section.address, *self._got_addresses)
        jump = plt.jump_at(self._elf.arch, code, address)
        if jump is None or not (target := self._target(jump.slot)):
            return None
        return Stub(jump.start, jump.size, target)

    @cached_property
    def _tags(self) -> dict[int, int]:
        return dynamic_tags(self._elf)

    @cached_property
    def _got_addresses(self) -> tuple[int | None, int | None]:
        got = self._elf.section(".got")
        return self._tags.get(_DT_PLTGOT), got.address if got else None

    @cached_property
    def _imports(self) -> SymbolTable | None:
        return dynamic_table(self._elf)

    @cached_property
    def _relocation_tables(self) -> list[tuple[Struct, bytes]]:
        """The relocation tables, the PLT's first. So few slots are looked up that no index is built."""
        tables = []
        for section in sorted(self._elf.sections, key=lambda section: not section.name.endswith(".plt")):
            if section.type in (SHT_RELA, SHT_REL) and section.flags & SHF_ALLOC:
                entry = self._elf.layout("WWW" if section.type == SHT_RELA else "WW")
                table = contents(self._elf, section)[self._leading_relative_count(section) * entry.size :]
                tables.append((entry, bytes(whole_entries(table, entry.size))))
        return tables

    def _relocation(self, slot: int) -> tuple[int, ...] | None:
        """The `r_info` of a slot's relocation and, where the format has one, its addend."""
        size = self._elf.address_size
        key = (slot % (1 << 8 * size)).to_bytes(size, self._elf.byte_order)
        for entry, table in self._relocation_tables:
            # The PLT's own table lists consecutive slots, so it needs no search.
            position = (slot - int.from_bytes(table[:size], self._elf.byte_order)) // size * entry.size
            if position < 0 or table[position : position + size] != key:
                position = _entry_starting_with(key, table, entry.size)
            if position >= 0:
                return entry.unpack_from(table, position)[1:]
        return None

    def _leading_relative_count(self, section: Section) -> int:
        """Relative relocations name nothing, and there may be megabytes of them."""
        for table_tag, count_tag in _RELATIVE_COUNTS.items():
            if self._tags.get(table_tag) == section.address:
                return self._tags.get(count_tag, 0)
        return 0

    def _target(self, slot: int) -> str | int | None:
        if (relocation := self._relocation(slot)) is None:
            return None
        elf = self._elf
        info, *addend = relocation
        if number := info >> (32 if elf.address_size == 8 else 8):
            return self._import_name(number)
        resolver = addend[0] if addend else int.from_bytes(elf.read(slot, elf.address_size), elf.byte_order)
        return resolver & elf.arch.pc_mask if elf.arch else None

    def _import_name(self, number: int) -> str | None:
        return decode_text(self._imports.name_of(number)) if self._imports else None
