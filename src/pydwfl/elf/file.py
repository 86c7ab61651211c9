"""An ELF file in memory, as libelf holds it, and what its headers say."""

import os
import stat
import struct
from collections.abc import Iterable
from typing import NamedTuple, Self, TypeAlias

from pydwfl.arch import Arch, of_elf
from pydwfl.errors import InputError, OutOfMemoryError
from pydwfl.model import ByteOrder, struct_format
from pydwfl.native.dwfl.libelf import ElfHandle
from pydwfl.tables import cached_property

ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
MAGIC = b"\x7fELF"
NOT_ELF = "not an ELF file"
PF_X, PF_W = 1, 2
SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 0x2, 0x4, 0x800
SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL = 4, 7, 8, 9
_NT_GNU_BUILD_ID = 3
_EXTENDED = 0xFFFF  # the real count or index is in section 0
_SMALLEST_HEADER = 52
# Far beyond any real file: these only keep a corrupt one from costing quadratic time.
_LONGEST_NAME = 1024
_MOST_NOTE_AREAS = 64
_LARGEST_NOTE_AREA = 1 << 16


class FileProblem(InputError):
    """Why a file cannot be used, apart from its name. `problem` is None if there is no such file."""

    def __init__(self, name: str, problem: str | None) -> None:
        super().__init__(name, problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.problem or 'No such file or directory'}"

    @classmethod
    def of(cls, name: str, error: OSError | ValueError) -> Self:
        """Describes a failed system call; a ValueError is Python's refusal of the path."""
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return cls(name, None)
        return cls(name, error.strerror or str(error) if isinstance(error, OSError) else "not a valid path")


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


Note: TypeAlias = tuple[bytes, int, bytes]
"""Owner, type and body."""


def _string_at(table: bytes, start: int) -> bytes:
    return table[start : start + _LONGEST_NAME].partition(b"\0")[0]


def parse_notes(area: bytes, header: struct.Struct, alignment: int) -> list[Note]:
    padding = 7 if alignment == 8 else 3
    notes, position = [], 0
    while position + header.size <= len(area):
        owner_size, body_size, kind = header.unpack_from(area, position)
        owner = position + header.size
        body = (owner + owner_size + padding) & ~padding
        notes.append((area[owner : owner + owner_size].rstrip(b"\0"), kind, area[body : body + body_size]))
        position = (body + body_size + padding) & ~padding
    return notes


def build_id_among(notes: Iterable[Note]) -> str | None:
    ids = (body.hex() for owner, kind, body in notes if (owner, kind) == (b"GNU", _NT_GNU_BUILD_ID) and body)
    return next(ids, None)


def build_id_key(build_id: str) -> str:
    """A build id as perf may have recorded it: cut or zero-padded to 20 bytes."""
    return build_id[:40].ljust(40, "0")


def same_build_id(one: str, other: str) -> bool:
    return build_id_key(one) == build_id_key(other)


def open_regular_file(path: str) -> int:
    """A descriptor for reading. A FIFO or a device is refused: opening it could block or have effects."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError) as error:
        raise FileProblem.of(path, error) from None
    raise FileProblem(path, "not a regular file")


FileVersion: TypeAlias = tuple[int, int, int, int]
"""Changes when a file is replaced or written to."""


def file_version(status: os.stat_result) -> FileVersion:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def version_at(path: str) -> FileVersion | None:
    try:
        return file_version(os.stat(path))
    except (OSError, ValueError):
        return None


class Elf:
    """An open ELF file, which holds no descriptor. `data` is the whole file, valid while this lives."""

    def __init__(self, handle: ElfHandle, name: str) -> None:
        if not handle:
            raise FileProblem(name, "not a valid ELF file")
        self.name = name
        self.handle = handle
        self.pointer, self.data = handle.pointer, handle.data
        self.status: os.stat_result | None = None
        """The file's status when it was opened; None for an image in memory."""
        try:
            self._read_headers()
        except struct.error:
            raise FileProblem(name, "the ELF headers are cut off or corrupt") from None

    @classmethod
    def open(cls, path: str) -> Self:
        fd = open_regular_file(path)
        try:
            status = os.fstat(fd)
            # The size comes first: files in /proc have none, and reading some of them has effects.
            if status.st_size < _SMALLEST_HEADER or os.pread(fd, len(MAGIC), 0) != MAGIC:
                raise FileProblem(path, NOT_ELF)
            elf = cls(ElfHandle.of_descriptor(fd), path)
            elf.status = status
        except MemoryError:
            # Not a FileProblem: the search would pass over the file, and names would be missing in silence.
            if ET_CORE in os.pread(fd, 2, 16):  # of no use anyway, and search trees may hold huge ones
                raise FileProblem(path, "a core file, too large for memory") from None
            raise OutOfMemoryError(
                f"out of memory for {path} ({status.st_size >> 20} MB); free some, or raise `ulimit -v`"
            ) from None
        except OSError as error:
            raise FileProblem.of(path, error) from None
        finally:
            os.close(fd)
        return elf

    @classmethod
    def from_bytes(cls, image: bytes, name: str) -> Self:
        return cls(ElfHandle.of_bytes(image), name)

    @classmethod
    def from_memory(cls, memory: memoryview, name: str, *, read_only: bool = False) -> Self:
        """Without a copy. Only a file that is never given to libdw may be `read_only`."""
        return cls(ElfHandle.of_memory(memory, read_only=read_only), name)

    @property
    def was_overwritten(self) -> bool:
        """Whether the file was changed in place, and `data` with it. A file that was replaced is not."""
        if self.status is None or self.handle.was_cut:
            return self.handle.was_cut
        try:
            then, now = self.status, os.stat(self.name)
        except OSError:
            return False
        return os.path.samestat(then, now) and file_version(then) != file_version(now)

    def _read_headers(self) -> None:
        ident = self.data[:6]
        if len(ident) < 6 or ident[:4] != MAGIC or ident[4] not in (1, 2) or ident[5] not in (1, 2):
            raise FileProblem(self.name, NOT_ELF)
        self.address_size: int = 4 * ident[4]
        self.byte_order: ByteOrder = "little" if ident[5] == 1 else "big"
        self.type, self.machine, self.entry, table, self._section_table, self.flags, count, *self._counts = (
            self.layout("16xHH4xWWWI4xH2xHH").unpack_from(self.data)
        )
        if count == _EXTENDED:
            count = self._table(self._section_table, 1, "IIWWWWIIWW")[0][7]
        if self.address_size == 8:
            rows = self._table(table, count, "IIWW8xWWW")
        else:
            rows = [(r[0], r[5], *r[1:5], r[6]) for r in self._table(table, count, "III4xIIII")]
        self.segments = [Segment(*row) for row in rows]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]

    @cached_property
    def arch(self) -> Arch | None:
        """None for a CPU that pydwfl does not know."""
        return of_elf(self.machine, self.address_size, self.byte_order, self.flags)

    def layout(self, fields: str) -> struct.Struct:
        """A struct in this file's byte order, with W for an address-sized word."""
        return struct.Struct(struct_format(fields, self.byte_order, self.address_size))

    def _table(self, offset: int, count: int, fields: str) -> list[tuple[int, ...]]:
        layout = self.layout(fields)
        if count and offset + count * layout.size > len(self.data):
            raise struct.error
        return list(layout.iter_unpack(self.slice(offset, count * layout.size)))

    def slice(self, offset: int, size: int) -> bytes:
        """Bytes of the file; fewer than `size` if it ends first."""
        return bytes(self.data[offset : offset + size])

    @cached_property
    def sections(self) -> list[Section]:
        """Empty if the table was stripped or is damaged."""
        count, names_index = self._counts
        if not self._section_table:
            return []
        try:
            first = self._table(self._section_table, 1, "IIWWWWIIWW")[0]
            rows = self._table(self._section_table, count or first[5], "IIWWWWIIWW")
            names = self.slice(*rows[first[6] if names_index == _EXTENDED else names_index][4:6])
        except (struct.error, IndexError):
            return []
        return [Section(_string_at(names, start).decode("latin-1"), *rest) for start, *rest in rows]

    @cached_property
    def _sections_by_name(self) -> dict[str, Section]:
        size = len(self.data)
        return {
            s.name: s for s in reversed(self.sections) if s.type != SHT_NOBITS and s.offset + s.size <= size
        }

    def substitute(self, number: int, contents: bytes | bytearray) -> bool:
        """Makes libelf, and so libdw, read other contents for a section of plain bytes."""
        return self.handle.substitute(number, contents)

    def list_cfi_index_first(self) -> None:
        """Puts .eh_frame_hdr before .eh_frame in our private copy of the section table.

        gold and mold list them the other way round, and libdw before 0.195 then ignores the index and reads
        every entry in turn. This must precede any use of `handle`.
        """
        names, early, late = [section.name for section in self.sections], ".eh_frame_hdr", ".eh_frame"
        if early in names and late in names and (i := names.index(late)) < (j := names.index(early)):
            size = self.layout("IIWWWWIIWW").size
            one, other = (slice(at, at + size) for at in (self._section_table + n * size for n in (i, j)))
            table = memoryview(self.data)
            table[one], table[other] = bytes(table[other]), bytes(table[one])
            self.sections[i], self.sections[j] = self.sections[j], self.sections[i]
            self.handle.reread_headers()

    def section(self, name: str) -> Section | None:
        """The first section of that name that has contents, all of them within the file."""
        return self._sections_by_name.get(name)

    @property
    def function_descriptors(self) -> Section | None:
        """The section that function symbols point into, in an ABI where they do not point at code."""
        name = self.arch.function_descriptors if self.arch else None
        return self.section(name) if name else None

    def section_bytes(self, name: str) -> bytes:
        """A copy of a small section; empty if there is none."""
        section = self.section(name)
        return self.slice(section.offset, section.size) if section else b""

    def has_section(self, name: str) -> bool:
        """Also true if it has the .zdebug_ name that older tools give a compressed section."""
        return bool(self.section(name) or self.section(name.replace(".debug_", ".zdebug_")))

    @cached_property
    def build_id(self) -> str | None:
        areas = [(s.offset, s.size, s.alignment) for s in self.sections if s.type == SHT_NOTE]
        areas += [(s.offset, s.file_size, s.alignment) for s in self.segments if s.type == PT_NOTE]
        return build_id_among(
            note
            for offset, size, alignment in areas[:_MOST_NOTE_AREAS]
            for note in self.notes(offset, min(size, _LARGEST_NOTE_AREA), alignment)
        )

    def notes(self, offset: int, size: int, alignment: int) -> list[Note]:
        """The notes in an area of the file."""
        return parse_notes(self.slice(offset, size), self.layout("III"), alignment)

    @cached_property
    def code_segments(self) -> list[Segment]:
        return [segment for segment in self.loads if segment.flags & PF_X]

    @cached_property
    def span(self) -> tuple[int, int]:
        """The addresses that libdwfl gives this file at bias 0."""
        if not self.loads:
            return 0, 0
        first = self.loads[0]
        end = max(segment.address + segment.memory_size for segment in self.loads)
        return first.address & -first.alignment, min(end, (1 << 64) - 1)

    def file_offset(self, address: int) -> int | None:
        for segment in self.loads:
            if 0 <= address - segment.address < segment.file_size:
                return address - segment.address + segment.offset
        return None

    def code_within(self, start: int, end: int) -> tuple[int, int, int] | None:
        """The part of those addresses that a code segment fills: its start, its end and its offset."""
        for s in self.loads:
            low, high = max(start, s.address), min(end, s.address + s.file_size)
            if s.flags & PF_X and low < high:
                return low, high, low - s.address + s.offset
        return None

    def read(self, address: int, size: int) -> bytes:
        """The bytes loaded at an ELF address; fewer than `size`, or none, where its segment ends."""
        for segment in self.loads:
            distance = address - segment.address
            if 0 <= distance < segment.file_size:
                return self.slice(segment.offset + distance, min(size, segment.file_size - distance))
        return b""
