"""The memory that records wait in: mapped files, and a spool for input that cannot be mapped."""

import os
from typing import BinaryIO, TypeAlias

from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.perf.format.limits import UnusableError

Piece: TypeAlias = bytes | memoryview

_MEMORY_BLOCK_SIZE = 2 << 20
_MOST_MEMORY_BLOCKS = 20
_DISK_BLOCK_SIZE = 64 << 20


def _map(descriptor: int, size: int) -> CData:
    buffer = ffi.new("pd_buffer *")
    if not lib.pd_buffer_map(buffer, descriptor, size):
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return ffi.gc(buffer, lib.pd_buffer_unmap)


class TemporaryFile:
    """A nameless file to append to, whose failures say what to do."""

    def __init__(self) -> None:
        import tempfile

        try:
            self.file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as this object)
        except OSError as error:
            raise self._refusal(error) from None

    def append(self, data: Piece) -> None:
        try:
            while data:
                data = data[os.write(self.file.fileno(), data) :]
        except OSError as error:
            raise self._refusal(error) from None

    @staticmethod
    def _refusal(error: OSError) -> UnusableError:
        return UnusableError(f"needs a temporary file ({error.strerror}); set TMPDIR to a folder with room")


class Buffers:
    """Owns every pd_buffer of a stream, and keeps little of them resident."""

    def __init__(self) -> None:
        self._files: list[CData] = []
        self._memory_blocks: list[CData] = []
        self._disk_blocks: list[CData] = []
        self._block: CData = None
        self._block_file: TemporaryFile | None = None
        self._used = 0

    def map_file(self, file: BinaryIO) -> CData:
        """Maps all of a file that is not empty."""
        self._files.append(_map(file.fileno(), os.fstat(file.fileno()).st_size))
        return self._files[-1]

    def spool(self, *pieces: Piece) -> tuple[CData, int, int]:
        """Stores the pieces, at most 2 MB in all, end to end. Gives their buffer, start and end."""
        size = sum(map(len, pieces))
        if self._block is None or self._used + size > self._block.size:
            self._start_block()
        start = self._used
        for piece in pieces:
            if self._block_file:
                self._block_file.append(piece)  # not through the mapping, where a full disk is a signal
            else:
                ffi.memmove(self._block.data + self._used, piece, len(piece))
            self._used += len(piece)
        return self._block, start, self._used

    def trim(self) -> None:
        """Gives back the pages of files that have been read, and the disk space of finished blocks."""
        finished = [block for block in self._disk_blocks if not block.users and block is not self._block]
        for block in finished:
            self._disk_blocks.remove(block)
            ffi.release(block)
        for buffer in (*self._files, *self._disk_blocks):
            lib.pd_buffer_trim(buffer)

    def close(self) -> None:
        self._close_block_file()
        for buffers in (self._files, self._memory_blocks, self._disk_blocks):
            while buffers:
                ffi.release(buffers.pop())

    def _start_block(self) -> None:
        self._close_block_file()
        self._used = 0
        self._block = next((block for block in self._memory_blocks if not block.users), None)
        if self._block is not None:
            return
        if len(self._memory_blocks) < _MOST_MEMORY_BLOCKS:
            self._block = _map(-1, _MEMORY_BLOCK_SIZE)
            self._memory_blocks.append(self._block)
        else:
            self._block_file = TemporaryFile()
            self._block = _map(self._block_file.file.fileno(), _DISK_BLOCK_SIZE)
            self._disk_blocks.append(self._block)

    def _close_block_file(self) -> None:
        if self._block_file:
            self._block_file.file.close()
            self._block_file = None
