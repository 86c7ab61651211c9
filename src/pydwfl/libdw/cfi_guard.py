"""Makes a file's call frame information safe for libdw to read. Only our private copy of it changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydwfl.elf.file import Elf
from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import CData

PT_GNU_EH_FRAME = 0x6474E550
_HEADER_START = b"\x01\x1b"  # version 1, then a 32-bit distance to .eh_frame


class Table:
    """The bytes of a file's .eh_frame or .debug_frame, valid while the file is open."""

    def __init__(self, elf: Elf, start: CData, size: int, address: int = 0, *, is_eh_frame: bool) -> None:
        self.bytes, self.size, self.address = ffi.cast("uint8_t *", start), size, address
        self.format = is_eh_frame, elf.byte_order == "big", elf.address_size

    def defuse(self) -> None:
        lib.pd_cfi_defuse(self.bytes, self.size, self.format)


def eh_frame(elf: Elf) -> Table:
    section = elf.section(".eh_frame")
    place = (section.offset, section.size, section.address) if section else _eh_frame_by_segments(elf)
    return Table(elf, elf.handle.pointer + place[0], *place[1:], is_eh_frame=True)


def debug_frames(elf: Elf) -> Iterator[Table]:
    """Call this after libdw has opened the file's DWARF, which decompresses the section."""
    for index, section in enumerate(elf.sections):
        if section.name in (".debug_frame", ".zdebug_frame"):
            data = lib.elf_getdata(lib.elf_getscn(elf.handle.native, index), ffi.NULL)
            if data and data.d_buf:
                yield Table(elf, data.d_buf, data.d_size, is_eh_frame=False)


def defuse_eh_frame(elf: Elf) -> None:
    eh_frame(elf).defuse()


def defuse_debug_frame(elf: Elf) -> None:
    for table in debug_frames(elf):
        table.defuse()


def _eh_frame_by_segments(elf: Elf) -> tuple[int, int, int]:
    """The offset, size and address of .eh_frame, in a file without a section table."""
    for segment in elf.segments:
        if segment.type == PT_GNU_EH_FRAME and elf.slice(segment.offset, 2) == _HEADER_START:
            distance = int.from_bytes(elf.slice(segment.offset + 4, 4), elf.byte_order, signed=True)
            start = segment.offset + 4 + distance
            if 0 <= start < len(elf.data):
                return start, len(elf.data) - start, (segment.address + 4 + distance) % (1 << 64)
    return 0, 0, 0
