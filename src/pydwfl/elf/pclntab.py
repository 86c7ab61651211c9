"""Go's own table of functions, frame sizes and lines. The runtime needs it, so stripping leaves it in.

Its four formats date from Go 1.2, 1.16, 1.18 and 1.20.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from pydwfl.elf.file import PF_W, SHT_RELA, Elf
from pydwfl.elf.symbols import contents, whole_entries
from pydwfl.model import decode_text
from pydwfl.tables import Memo, cached_property

_VERSIONS = {0xFFFF_FFFB: 2, 0xFFFF_FFFA: 16, 0xFFFF_FFF0: 18, 0xFFFF_FFF1: 20}
_SECTIONS = ".gopclntab", ".data.rel.ro.gopclntab"
_MERGED_INTO = ".data.rel.ro", ".rodata"  # by an external linker
# Words of the runtime's `moduledata`, which starts with the table's address.
_MIN_PC, _MAX_PC, _TEXT = 20, 21, 22
_FUNCTION_DATA = {18: 38, 20: 40}
_WRITES_SP = 2
_INLINE_INDEX, _INLINE_TREE = 2, 3  # among a function's PC tables, and among its data
_ABSENT = 0xFFFF_FFFF
# Far beyond any real table: these only bound the cost of a corrupt one.
_LONGEST_NAME, _DEEPEST_INLINING, _MOST_CANDIDATES, _LONGEST_PC_TABLE = 4096, 256, 64, 1 << 20


class GoFunction(NamedTuple):
    name: str
    start: int
    size: int
    writes_sp: bool
    """It sets SP in a way that its frame sizes do not describe. Never true before Go 1.17."""
    sizes: int
    """This and the next two are offsets of PC tables."""
    files: int
    lines: int
    first_file: int
    pc_table_count: int
    data_count: int
    rest: int
    """Where the offsets of its other PC tables start. Its data follow them."""


class GoTable:
    """Raises struct.error if the header is cut off. Other damage costs only the answers that it touches."""

    def __init__(self, elf: Elf, address: int, data: memoryview) -> None:
        self._elf, self._address, self._data = elf, address, data
        self._u32, self._word = elf.layout("I"), elf.layout("W")
        magic, self._quantum, self._count = elf.layout("I2xBxW").unpack_from(data)
        self.version = version = _VERSIONS[magic]
        """The minor number of the first Go release with this format."""
        self._entry = elf.layout("II" if version >= 18 else "WW")
        if version == 2:
            self._names = self._pc_tables = self._records = self._paths = 0
            self._index = 8 + elf.address_size
            self._files = self._number(self._index + self._count * self._entry.size + elf.address_size)
        else:
            offsets = elf.layout(f"8x{'W' * (8 if version >= 18 else 7)}").unpack_from(data)[-5:]
            self._names, self._files, self._paths, self._pc_tables, self._records = offsets
            self._index = self._records
        entry, unit = "I" if version >= 18 else "W", "I" if version >= 16 else ""
        self._record = elf.layout(f"{entry}I8xIIII{unit}{'4x' if version >= 20 else ''}xBxB")
        self._text = 0
        self._functions = Memo(self._read_function)
        self._texts = Memo(self._text_at)
        self._runs = Memo(self._read_runs)

    def locate_code(self) -> bool:
        """Finds the address that the functions' offsets count from. False if the table fits no code."""
        if not 0 < self._count < (len(self._data) - self._index) // self._entry.size or not self._quantum:
            return False
        if self.version >= 18:
            if not self._module:
                return False
            self._text = self._module[_TEXT]
            # A linker that pads between the pieces of a huge program's code makes the offsets wrong.
            if self._start(self._count) != self._module[_MAX_PC]:
                return False
        return self._elf.file_offset(self._start(0)) is not None

    def function_at(self, address: int) -> GoFunction | None:
        number = bisect_right(range(self._count + 1), address, key=self._start) - 1
        function = self._functions[number] if 0 <= number < self._count else None
        return function if function and address < function.start + function.size else None

    def frame_size(self, function: GoFunction, address: int) -> int | None:
        """How far SP lies below its value on entry."""
        return self._value(function, function.sizes, address)

    def frame_sizes(self, function: GoFunction) -> set[int]:
        return {size for size in self._runs[function.sizes][1] if size >= 0}

    def calls(self, function: GoFunction, address: int) -> list[tuple[str, int]]:
        """The functions inlined at an address, innermost first, and then the function itself.

        Each comes with an address that has the line reached in it.
        """
        found: list[tuple[str, int]] = []
        while len(found) < _DEEPEST_INLINING and (call := self._inlined_call(function, address)):
            found.append((call[0], address))
            address = function.start + call[1]
        return [*found, (function.name, address)]

    def line(self, function: GoFunction, address: int) -> tuple[str | None, int | None]:
        file, path = self._value(function, function.files, address), None
        if file is not None:
            path = self._texts[self._paths + self._number(self._files + 4 * (function.first_file + file))]
        return path or None, self._value(function, function.lines, address) or None

    def _number(self, offset: int) -> int:
        fits = offset + 4 <= len(self._data)
        return int(self._u32.unpack_from(self._data, offset)[0]) if fits else _ABSENT

    def _text_at(self, offset: int) -> str:
        return decode_text(bytes(self._data[offset : offset + _LONGEST_NAME]).partition(b"\0")[0])

    def _start(self, number: int) -> int:
        return self._text + int(
            self._entry.unpack_from(self._data, self._index + number * self._entry.size)[0]
        )

    def _read_function(self, number: int) -> GoFunction | None:
        at = self._records + self._entry.unpack_from(self._data, self._index + number * self._entry.size)[1]
        if at + self._record.size > len(self._data):
            return None
        _, name, sizes, files, lines, tables, *unit, flags, data = self._record.unpack_from(self._data, at)
        start, name, ends = self._start(number), self._text_at(self._names + name), self._runs[sizes][0]
        if not name or not ends:  # C code, or a linker's marker
            return None
        size = min(ends[-1], self._start(number + 1) - start)
        writes_sp = self.version >= 16 and bool(flags & _WRITES_SP)
        rest = at + self._record.size
        return GoFunction(name, start, size, writes_sp, sizes, files, lines, sum(unit), tables, data, rest)

    def _read_runs(self, offset: int) -> tuple[list[int], list[int]]:
        """A PC table: where each run of instructions ends in its function, and the run's value."""
        ends: list[int] = []
        values: list[int] = []
        start, end, value = self._pc_tables + offset, 0, -1
        numbers = _varints(self._data[start : start + _LONGEST_PC_TABLE] if offset else self._data[:0])
        for change, length in zip(numbers, numbers, strict=False):
            if not change and ends:
                break
            value += -(change & 1) ^ change >> 1
            end += length * self._quantum
            ends.append(end)
            values.append(value)
        return ends, values

    def _value(self, function: GoFunction, table: int, address: int) -> int | None:
        ends, values = self._runs[table]
        run = bisect_right(ends, address - function.start)
        return values[run] if run < len(values) and values[run] >= 0 else None

    def _inlined_call(self, function: GoFunction, address: int) -> tuple[str, int] | None:
        """The innermost inlined function, and the offset of an instruction that has its call's position."""
        if (
            self.version < 16
            or function.pc_table_count <= _INLINE_INDEX
            or function.data_count <= _INLINE_TREE
        ):
            return None
        index = self._value(function, self._number(function.rest + 4 * _INLINE_INDEX), address)
        if index is None:
            return None
        data, word = function.rest + 4 * function.pc_table_count, self._word.size
        if self.version >= 18:
            tree = self._module[_FUNCTION_DATA[self.version]] + self._number(data + 4 * _INLINE_TREE)
        else:
            (tree,) = self._pointers((self._address + data + word - 1 & -word) + word * _INLINE_TREE, 1)
        call = self._elf.layout("4xII4x" if self.version >= 20 else "12xII")
        if len(entry := self._elf.read(tree + index * call.size, call.size)) < call.size:
            return None
        name, offset = call.unpack(entry)
        name = self._texts[self._names + name]
        return (name, offset) if name and offset < function.size else None

    @cached_property
    def _module(self) -> list[int]:
        """The first words of the runtime's `moduledata`; none if it is not found."""
        for address in self._pointers_to_table():
            words = self._pointers(address, max(_FUNCTION_DATA.values()) + 1)
            if words[1] == self._address + self._names and words[_MIN_PC] == words[_TEXT] + self._start(0):
                return words
        return []

    def _pointers_to_table(self) -> Iterator[int]:
        pointer = re.compile(re.escape(self._word.pack(self._address)))
        for segment in reversed(self._elf.loads):
            if segment.flags & PF_W:
                area = memoryview(self._elf.data)[segment.offset : segment.offset + segment.file_size]
                yield from (segment.address + match.start() for match in pointer.finditer(area))
        yield from (place for place, addend in self._addends.items() if addend == self._address)

    def _pointers(self, address: int, count: int) -> list[int]:
        size = self._word.size
        words = self._word.iter_unpack(self._elf.read(address, count * size).ljust(count * size, b"\0"))
        return [self._addends.get(address + n * size, value) for n, (value,) in enumerate(words)]

    @cached_property
    def _addends(self) -> dict[int, int]:
        """A PIE's pointers, from its relocations. In the file, linkers may leave them zero or wrong."""
        elf, entry = self._elf, self._elf.layout("WWW")
        tables = (contents(elf, section) for section in elf.sections if section.type == SHT_RELA)
        entries = entry.iter_unpack(whole_entries(next(tables, self._data[:0]), entry.size))
        return {place: addend for place, _, addend in entries if addend}


def _varints(data: memoryview) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0
        elif shift > 28:
            return


def find_table(elf: Elf) -> GoTable | None:
    magics = b"|".join(re.escape(elf.layout("I").pack(magic)) for magic in _VERSIONS)
    header = re.compile(b"(?:%b)\0\0[\1\2\4]%c" % (magics, elf.address_size))
    sections = filter(None, map(elf.section, _SECTIONS + _MERGED_INTO))
    places = [(s.address, s.offset, s.size) for s in sections]
    candidates = (
        (address + match.start(), area[match.start() :])
        for address, offset, size in places or [(s.address, s.offset, s.file_size) for s in elf.loads]
        for area in [memoryview(elf.data)[offset : offset + size]]
        for match in header.finditer(area)
    )
    for address, data in islice(candidates, _MOST_CANDIDATES):
        with suppress(struct.error):
            if (table := GoTable(elf, address, data)).locate_code():
                return table
    return None
