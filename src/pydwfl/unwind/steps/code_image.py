"""Shows a Binary to the readers of machine code, which lie in a lower layer."""

import weakref
from collections.abc import Iterator
from itertools import repeat
from operator import contains

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.index import Symbol
from pydwfl.elf.file import ET_EXEC, PF_X, PT_INTERP, SHF_EXECINSTR
from pydwfl.elf.symbols import DT_NEEDED, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, dynamic_table, dynamic_tags
from pydwfl.tables import cached_property

_PLT_SECTIONS = (".plt", ".iplt")


class CodeImage:
    """A `pydwfl.arch.decoder.Image`. It does not keep its Binary alive."""

    def __init__(self, binary: Binary) -> None:
        self._binary: Binary = weakref.proxy(binary)
        self._elf = elf = binary.elf
        self.flags: int = elf.flags
        self.read = elf.read
        self._functions: dict[int, Symbol | None] = {}

    @cached_property
    def _code(self) -> list[range]:
        """The executable segments, less the tables and constants that may come before and after code."""
        elf, areas = self._elf, []
        for segment in elf.loads:
            size = min(segment.file_size, len(elf.data) - segment.offset) if segment.flags & PF_X else 0
            area = range(segment.address, segment.address + size)
            inside = [s for s in elf.sections if s.flags & SHF_EXECINSTR and s.address in area]
            start = min((section.address for section in inside), default=area.start)
            end = max((section.address + section.size for section in inside), default=area.stop)
            areas.append(range(start, min(end, area.stop)))
        return [area for area in areas if area]

    @cached_property
    def entry(self) -> int | None:
        elf = self._elf
        if not elf.entry or not (self.is_program or self._stands_alone()):
            return None
        descriptors = elf.function_descriptors
        if descriptors and 0 <= elf.entry - descriptors.address < descriptors.size:
            return int.from_bytes(elf.read(elf.entry, elf.address_size), elf.byte_order)
        return int(elf.entry)

    @property
    def is_program(self) -> bool:
        return self._elf.type == ET_EXEC or bool(self.segment(PT_INTERP))

    def _stands_alone(self) -> bool:
        """As the dynamic linker does. What `perf inject --jit` writes has an entry too, but no such table."""
        tags = dynamic_tags(self._elf)
        return bool(tags) and DT_NEEDED not in tags

    def code_around(self, address: int) -> range:
        for code in self._code:
            if address in code:
                return code
        return range(address, address)

    def segment(self, kind: int) -> range:
        found = (range(s.address, s.address + s.file_size) for s in self._elf.segments if s.type == kind)
        return next(found, range(0))

    @cached_property
    def _stubs(self) -> list[range]:
        sections, arch = self._elf.sections, self._elf.arch
        prefixes = _PLT_SECTIONS + (arch.stub_sections if arch else ())
        return [range(s.address, s.address + s.size) for s in sections if s.name.startswith(prefixes)]

    def is_stub(self, address: int) -> bool:
        return any(map(contains, self._stubs, repeat(address)))

    def function_at(self, address: int) -> Symbol | None:
        if address not in self._functions:
            self._functions[address] = self._binary.symbols.at(address)
        return self._functions[address]

    def raw_symbols(self) -> Iterator[tuple[int, int, bytes]]:
        table = self._binary.full_table or (self._elf.section(".dynsym") and dynamic_table(self._elf))
        if not table:
            return
        names, (offsets, values, sizes, sections, types, _) = bytes(table.names), table.columns()
        for name, value, size, section, kind in zip(offsets, values, sizes, sections, types, strict=True):
            if section and kind in (STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC):
                yield value, size, names[name : name + 2]
