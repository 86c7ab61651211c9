"""The threads of an ELF core file, and the CPU that they ran on."""

import mmap
import os

from pydwfl.arch import Arch, of_core
from pydwfl.compression import compressor_of
from pydwfl.elf.core import CoreDump
from pydwfl.elf.file import MAGIC, Elf, open_regular_file
from pydwfl.errors import InputError
from pydwfl.live.register_set import parse_register_set
from pydwfl.model import decode_text
from pydwfl.unwind.registers import Registers

_NT_PRSTATUS, _NT_PRPSINFO = 1, 3
_LZ4_MAGIC = b"\x04\x22\x4d\x18"  # older systemd-coredump writes it


class CoreFile(CoreDump):
    def __init__(self, path: str) -> None:
        super().__init__(elf := _open_read_only(path))
        self.path = path
        status_size = next((len(body) for kind, body in self.notes if kind == _NT_PRSTATUS), 0)
        arch = of_core(elf.machine, elf.address_size, elf.byte_order, elf.flags, status_size)
        if arch is None:
            raise InputError(f"{path}: a core of a CPU that pydwfl does not know (ELF machine {elf.machine})")
        self.arch: Arch = arch
        self.missing_bytes = max(
            [0, *(s.offset + s.file_size - len(elf.data) for s in elf.segments if s.file_size)]
        )
        self.threads: dict[int, Registers | None] = {}
        self.signal = 0
        self.pid: int | None = None
        self.name = ""
        self.arguments: list[str] = []
        """The start of the command line, split at spaces."""
        for kind, body in self.notes:
            self._read_note(kind, body)
        if not self.threads:
            cause = "it is cut off before them; is the disk full?" if self.missing_bytes else "it is damaged"
            raise InputError(f"{path}: the core has no threads' registers: {cause}")

    def _read_note(self, kind: int, body: bytes) -> None:
        status = self.elf.layout("12xH2xWWI")
        identity = self.elf.layout("I12x16s80s")  # the fields before these differ from CPU to CPU
        if kind == _NT_PRSTATUS and len(body) >= status.size:
            signal, _, _, tid = status.unpack_from(body)
            self.signal = self.signal or signal
            self.threads.setdefault(tid, parse_register_set(self.arch, body[self.arch.status_offset :]))
        elif kind == _NT_PRPSINFO and len(body) >= identity.size:
            self.pid, name, arguments = identity.unpack(body[-identity.size :])
            self.name = decode_text(name.partition(b"\0")[0])
            self.arguments = os.fsdecode(arguments.partition(b"\0")[0]).split()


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
