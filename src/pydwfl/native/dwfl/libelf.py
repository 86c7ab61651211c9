"""libelf's handle of a file in memory."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING, Self

from pydwfl.native import enough_memory, ffi, lib
from pydwfl.native.mapped import Guard

if TYPE_CHECKING:
    from pydwfl.native._core import Buffer, CData, Elf


class ElfHandle:
    """Owns one reference to an `Elf *` and the memory that it borrows. False if libelf refused the file."""

    def __init__(self, native: Elf, backing: CData | memoryview | None = None) -> None:
        self._guard: Guard | None = None  # the first to go
        self.native = ffi.gc(native, lib.elf_end)
        self._backing = [backing]
        size = ffi.new("size_t *")
        self.pointer = lib.elf_rawfile(native, size)
        self.data: Buffer | bytes = ffi.buffer(self.pointer, size[0]) if self.pointer else b""
        """The whole file, valid while this object lives."""

    def __bool__(self) -> bool:
        return bool(self.native)

    @classmethod
    def of_descriptor(cls, fd: int) -> Self:
        """Maps a private copy of the file. The descriptor may be closed afterwards."""
        ffi.errno = 0
        handle = cls(lib.elf_begin(fd, lib.ELF_C_READ_MMAP_PRIVATE, ffi.NULL))
        enough_memory(handle.pointer or ffi.errno != errno.ENOMEM)
        lib.elf_cntl(handle.native, lib.ELF_C_FDDONE)
        handle.guard()
        return handle

    @classmethod
    def of_bytes(cls, image: bytes) -> Self:
        copy = ffi.new("char[]", bytes(image))  # libelf may write to it
        return cls(lib.elf_memory(copy, len(image)), copy)

    @classmethod
    def of_memory(cls, memory: memoryview, *, read_only: bool) -> Self:
        """Without a copy. Only a file that is never given to libdw may be `read_only`."""
        # The view is kept, not lent out: older Pythons crash on collecting a lent view in a cycle.
        start = ffi.cast("char *", ffi.from_buffer(memory, require_writable=not read_only))
        return cls(lib.elf_memory(start, len(memory)), memory[:])

    def guard(self) -> None:
        """For a mapping of a file that someone may truncate."""
        self._guard = Guard(self.pointer, len(self.data))

    @property
    def was_cut(self) -> bool:
        """Whether zeros were read in place of what the file has lost."""
        return self._guard is not None and self._guard.was_cut

    def substitute(self, number: int, contents: bytes | bytearray) -> bool:
        """Gives a section of plain bytes other contents. Returns False if there is no such section."""
        section = lib.elf_getscn(self.native, number)
        # Older versions of libdw read the first of these, and newer ones the second.
        views = lib.elf_getdata(section, ffi.NULL), lib.elf_rawdata(section, ffi.NULL)
        if not all(views) or views[0].d_type != lib.ELF_T_BYTE:
            return False
        borrowed = ffi.from_buffer(contents)
        self._backing.append(borrowed)
        for view in views:
            view.d_buf, view.d_size = borrowed, len(borrowed)
        return True

    def reread_headers(self) -> None:
        """Call this after editing the section table in `data`, and before `native` is given to libdw.

        libelf notes where each section lies on opening, and would free whatever no longer matches.
        """
        self._backing.append(self.native)  # which owns the mapping
        self.native = ffi.gc(enough_memory(lib.elf_memory(self.pointer, len(self.data))), lib.elf_end)
