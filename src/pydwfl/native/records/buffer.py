"""Mapped memory that holds records."""

import os

from pydwfl.native import ffi, lib
from pydwfl.native.mapped import Guard


class Buffer:
    def __init__(self, size: int, descriptor: int = -1) -> None:
        """Maps a file for reading or, without a descriptor, new memory for writing."""
        native = ffi.new("pd_buffer *")
        if not lib.pd_buffer_map(native, descriptor, size):
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        self._guard = Guard(native.data, size)
        self.native = ffi.gc(native, lib.pd_buffer_unmap)
        self.size = size

    def read(self, start: int, size: int) -> bytes:
        """The caller checks the bounds, here and in `room`."""
        return ffi.buffer(self.native.data + start, size)[:]

    def room(self, start: int, size: int) -> memoryview:
        """To write to, while this buffer is open."""
        return memoryview(ffi.buffer(self.native.data + start, size))

    @property
    def was_cut(self) -> bool:
        """Whether zeros were read in place of what the file has lost."""
        return self._guard.was_cut

    @property
    def is_in_use(self) -> bool:
        """Whether it is pinned or holds queued records, and so must not be reused or closed."""
        return self.native.users > 0

    def pin(self) -> None:
        self.native.users += 1

    def unpin(self) -> None:
        self.native.users -= 1

    def trim(self, most_kept: int = 0) -> None:
        """Drops the pages that were read from resident memory. Only for a file."""
        lib.pd_buffer_trim(self.native, most_kept)

    def close(self) -> None:
        self._guard.end()
        ffi.release(self.native)
