"""The contents of an ELF core file: threads, memory, and the notes about what was mapped."""

import mmap
import os
from bisect import bisect_right
from typing import NamedTuple

from pydwfl.compression import compressor_of
from pydwfl.elf.file import ET_CORE, MAGIC, PT_NOTE, Elf, Segment, open_regular_file
from pydwfl.errors import InputError
from pydwfl.live.register_set import parse_register_set
from pydwfl.model import decode_text
from pydwfl.unwind.registers import Registers

_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE = 1, 3, 6, 0x46494C45
AT_PHDR, AT_BASE, AT_ENTRY, AT_EXECFN, AT_SYSINFO_EHDR = 3, 7, 9, 31, 33
_LONGEST_PATH = 4096
_LZ4_MAGIC = b"\x04\x22\x4d\x18"  # older systemd-coredump writes it


class MappedFile(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


class CoreFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.elf = elf = _open_read_only(path)
        if elf.type != ET_CORE:
            raise InputError(f"{path}: an ELF file, but not a core file")
        if elf.arch is None:
            raise InputError(f"{path}: a core of a CPU that pydwfl does not know (ELF machine {elf.machine})")
        self.arch = elf.arch
        self.segments = sorted((s for s in elf.loads if s.memory_size), key=lambda segment: segment.address)
        self.missing_bytes = max(
            [0, *(s.offset + s.file_size - len(elf.data) for s in elf.segments if s.file_size)]
        )
        self.threads: dict[int, Registers | None] = {}
        self.signal = 0
        self.pid: int | None = None
        self.name = ""
        self.auxv: dict[int, int] = {}
        self.files: list[MappedFile] = []
        for area in elf.segments:
            if area.type == PT_NOTE:
                for owner, kind, body in elf.notes(area.offset, area.file_size, 4):
                    if owner == b"CORE":
                        self._read_note(kind, body)
        if not self.threads:
            cause = "it is cut off before them; is the disk full?" if self.missing_bytes else "it is damaged"
            raise InputError(f"{path}: the core has no threads' registers: {cause}")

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
        count = len(data) // self.arch.address_size
        return list(self.elf.layout(f"{count}W").unpack_from(data))

    def _read_note(self, kind: int, body: bytes) -> None:
        status = self.elf.layout("12xH2xWWI")
        identity = self.elf.layout("I12x16s80x")  # the fields before these differ from CPU to CPU
        if kind == _NT_PRSTATUS and len(body) >= status.size:
            signal, _, _, tid = status.unpack_from(body)
            self.signal = self.signal or signal
            self.threads.setdefault(tid, parse_register_set(self.arch, body[self.arch.status_offset :]))
        elif kind == _NT_PRPSINFO and len(body) >= identity.size:
            self.pid, name = identity.unpack(body[-identity.size :])
            self.name = decode_text(name.partition(b"\0")[0])
        elif kind == _NT_AUXV:
            words = self.words(body)
            self.auxv = dict(zip(words[::2], words[1::2], strict=False))
        elif kind == _NT_FILE:
            self._read_files(body)

    def _read_files(self, body: bytes) -> None:
        count, page_size, *_ = *self.words(body[: 2 * self.arch.address_size]), 0, 0
        table_end = (2 + 3 * count) * self.arch.address_size
        table = self.words(body[:table_end])[2:]
        paths = body[table_end:].split(b"\0")[:-1]
        self.files = [
            MappedFile(start, end, page * page_size, os.fsdecode(path))
            for start, end, page, path in zip(table[::3], table[1::3], table[2::3], paths, strict=False)
        ]


def _open_read_only(path: str) -> Elf:
    """`Elf.open` maps a file as writable, which the kernel refuses for one larger than memory."""
    with open(open_regular_file(path), "rb") as file:
        try:
            start = file.read(8)
            if not start.startswith(MAGIC):
                is_compressed = compressor_of(start) or start.startswith(_LZ4_MAGIC)
                advice = "; decompress it first" if is_compressed else ""
                raise InputError(f"{path}: not an ELF core file{advice}")
            image = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    return Elf.from_memory(image, path, read_only=True)
