"""The memory of an ELF core file, and what it says of the files that were loaded."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.elf.file import ET_CORE, PT_DYNAMIC, PT_NOTE, Elf, Segment
from pydwfl.errors import InputError

_NT_AUXV, _NT_FILE = 6, 0x46494C45
AT_PHDR, AT_PHNUM, AT_BASE, AT_ENTRY, AT_EXECFN, AT_SYSINFO_EHDR = 3, 5, 7, 9, 31, 33
_PT_PHDR = 6
_DT_DEBUG = 21
_LONGEST_PATH = 4096
_LARGEST_TABLE = 1 << 16


class MappedFile(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class LinkMapEntry(NamedTuple):
    """The public part of a `struct link_map`, which all C libraries share."""

    bias: int
    name: int
    dynamic: int
    next: int
    previous: int


class CoreDump:
    def __init__(self, elf: Elf) -> None:
        if elf.type != ET_CORE:
            raise InputError(f"{elf.name}: an ELF file, but not a core file")
        self.elf = elf
        self.segments = sorted((s for s in elf.loads if s.memory_size), key=lambda segment: segment.address)
        self.notes = [
            (kind, body)
            for area in elf.segments
            if area.type == PT_NOTE
            for owner, kind, body in elf.notes(area.offset, area.file_size, 4)
            if owner == b"CORE"
        ]
        last = dict(self.notes)
        words = self.words(last.get(_NT_AUXV, b""))
        self.auxv = dict(zip(words[::2], words[1::2], strict=False))
        self.files = self._read_files(last.get(_NT_FILE, b""))

    def segment_at(self, address: int) -> Segment | None:
        index = bisect_right(self.segments, address, key=lambda segment: segment.address)
        segment = self.segments[index - 1] if index else None
        return segment if segment and address < segment.address + segment.memory_size else None

    def read_up_to(self, address: int, size: int) -> bytes:
        """The dumped bytes from an address on, as far as its segment goes."""
        segment = self.segment_at(address)
        if segment is None or (distance := address - segment.address) >= segment.file_size:
            return b""
        return self.elf.slice(segment.offset + distance, min(size, segment.file_size - distance))

    def read(self, address: int, size: int) -> bytes | None:
        data = b""
        while len(data) < size and (more := self.read_up_to(address + len(data), size - len(data))):
            data += more
        return data if len(data) == size else None

    def read_path(self, address: int) -> str:
        return os.fsdecode(self.read_up_to(address, _LONGEST_PATH).partition(b"\0")[0])

    def words(self, data: bytes) -> list[int]:
        count = len(data) // self.elf.address_size
        return list(self.elf.layout(f"{count}W").unpack_from(data))

    def link_at(self, address: int) -> LinkMapEntry | None:
        data = self.read(address, len(LinkMapEntry._fields) * self.elf.address_size) if address else None
        return LinkMapEntry(*self.words(data)) if data else None

    def follow_links(self, address: int, direction: str) -> list[LinkMapEntry]:
        found: dict[int, LinkMapEntry] = {}
        while address not in found and (link := self.link_at(address)):
            found[address] = link
            address = getattr(link, direction)
        return list(found.values())

    def link_map_heads(self, program: Elf | None) -> Iterator[int]:
        """Where the loader's list starts, by the dumped program headers and then by `program`'s."""
        size, table = self.elf.address_size, self.auxv.get(AT_PHDR, 0)
        # Each row is a segment's type, address and size.
        row = self.elf.layout("I12xW8xW16x" if size == 8 else "I4xW4xW12x")
        dumped = self.read(table, min(self.auxv.get(AT_PHNUM, 0) * row.size, _LARGEST_TABLE * row.size))
        stored = [(s.type, s.address, s.file_size) for s in program.segments] if program else []
        for rows in list(row.iter_unpack(dumped or b"")), stored:
            places = {kind: (address, length) for kind, address, length in rows}
            if PT_DYNAMIC in places:
                bias = table - places[_PT_PHDR][0] if _PT_PHDR in places else 0
                address, length = places[PT_DYNAMIC]
                for r_debug in self._debug_pointers((address + bias) % (1 << 8 * size), length):
                    yield self._word(r_debug + size)

    def _debug_pointers(self, dynamic: int, length: int) -> Iterator[int]:
        words = self.words(self.read_up_to(dynamic, min(length, _LARGEST_TABLE)))
        return (value for tag, value in zip(words[::2], words[1::2], strict=False) if tag == _DT_DEBUG)

    def _word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.elf.address_size) or b"", self.elf.byte_order)

    def _read_files(self, body: bytes) -> list[MappedFile]:
        # Some 64-bit kernels write their own words for a 32-bit task. No page size is 0, and no count a page.
        narrow = self.words(body[:8])
        is_wide = self.elf.address_size == 8 or (len(body) >= 16 and 0 in narrow and any(narrow))
        word = self.elf.layout("Q" if is_wide else "I")

        def words(size: int) -> list[int]:
            data = body[:size]
            return [value for (value,) in word.iter_unpack(data[: len(data) - len(data) % word.size])]

        count, page_size, *_ = *words(2 * word.size), 0, 0
        table_end = (2 + 3 * count) * word.size
        table, paths = words(table_end)[2:], body[table_end:].split(b"\0")[:-1]
        return [
            MappedFile(start, end, page * page_size, os.fsdecode(path))
            for start, end, page, path in zip(table[::3], table[1::3], table[2::3], paths, strict=False)
        ]
