"""Makes a file's call frame information safe for libdw to read. Only our private copy of it changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydwfl.elf.file import Elf
from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import CData

_PT_GNU_EH_FRAME = 0x6474E550
_HEADER_START = b"\x01\x1b"  # version 1, then a 32-bit distance to .eh_frame


def defuse_eh_frame(elf: Elf) -> None:
    section = elf.section(".eh_frame")
    offset, size = (section.offset, section.size) if section else _eh_frame_by_segments(elf)
    _defuse(elf, elf.handle.pointer + offset, size, is_eh_frame=True)


def defuse_debug_frame(elf: Elf) -> None:
    """Call this after libdw has opened the file's DWARF, which decompresses the section."""
    for index, section in enumerate(elf.sections):
        if section.name in (".debug_frame", ".zdebug_frame"):
            data = lib.elf_getdata(lib.elf_getscn(elf.handle.native, index), ffi.NULL)
            if data and data.d_buf:
                _defuse(elf, data.d_buf, data.d_size, is_eh_frame=False)


def _defuse(elf: Elf, table: CData, size: int, *, is_eh_frame: bool) -> None:
    layout = is_eh_frame, elf.byte_order == "big", elf.address_size
    lib.pd_cfi_defuse(ffi.cast("uint8_t *", table), size, layout)


def _eh_frame_by_segments(elf: Elf) -> tuple[int, int]:
    """The offset and size of .eh_frame, in a file without a section table."""
    for segment in elf.segments:
        if segment.type == _PT_GNU_EH_FRAME and elf.slice(segment.offset, 2) == _HEADER_START:
            distance = int.from_bytes(elf.slice(segment.offset + 4, 4), elf.byte_order, signed=True)
            start = segment.offset + 4 + distance
            if 0 <= start < len(elf.data):
                return start, len(elf.data) - start
    return 0, 0
