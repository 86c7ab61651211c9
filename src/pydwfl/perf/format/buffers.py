"""The memory that records wait in: mapped files, and a spool for input that cannot be mapped."""

import os
from collections.abc import Callable, Iterable
from typing import BinaryIO, TypeAlias

from pydwfl.native.records.buffer import Buffer
from pydwfl.perf.format.limits import UnusableError
from pydwfl.tables import cached_property

Piece: TypeAlias = bytes | bytearray | memoryview
Fill: TypeAlias = Callable[[memoryview], int]
"""Writes to the start of a room, and returns how many bytes."""

_MEMORY_BLOCK_SIZE = 2 << 20
_MOST_MEMORY_BLOCKS = 20
_DISK_BLOCK_SIZE = 64 << 20
_MOST_KEPT = 40 << 20  # of records that wait for their turn, whose pages would have to be mapped again
_TAIL_SIZE = 4096


def copy_into(pieces: Iterable[Piece], room: memoryview) -> int:
    end = 0
    for piece in pieces:
        room[end : end + len(piece)] = piece
        end += len(piece)
    return end


class TemporaryFile:
    """A nameless file to append to, whose failures say what to do."""

    def __init__(self) -> None:
        import tempfile

        try:
            self.file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as this object)
        except OSError as error:
            raise self._error(error) from None

    def append(self, data: Piece) -> None:
        try:
            while data:
                data = data[os.write(self.file.fileno(), data) :]
        except OSError as error:
            raise self._error(error) from None

    @staticmethod
    def _error(error: OSError) -> UnusableError:
        return UnusableError(f"needs a temporary file ({error.strerror}); set TMPDIR to a folder with room")


def _tail(file: Buffer) -> bytes:
    size = min(file.size, _TAIL_SIZE)
    return file.read(file.size - size, size)


class Buffers:
    """Owns every buffer of a stream, and keeps little of them resident."""

    def __init__(self) -> None:
        self._files: list[Buffer] = []
        self._tails: list[bytes] = []
        self._memory_blocks: list[Buffer] = []
        self._disk_blocks: list[Buffer] = []
        self._block: Buffer | None = None
        self._block_file: TemporaryFile | None = None
        self._used = 0

    def map_file(self, file: BinaryIO) -> Buffer:
        """Maps all of a file that is not empty."""
        self._files.append(Buffer(os.fstat(file.fileno()).st_size, file.fileno()))
        self._tails.append(_tail(self._files[-1]))
        return self._files[-1]

    def files_are_intact(self) -> bool:
        """A file may grow, since perf may still be at work. If its end changed, it was cut or overwritten."""
        return all(
            _tail(file) == tail and not file.was_cut
            for file, tail in zip(self._files, self._tails, strict=False)
        )

    def spool(self, size: int, fill: Fill) -> tuple[Buffer, int, int]:
        """Stores what `fill` puts in a room of `size` bytes, up to 2 MB. Gives its buffer, start and end."""
        if self._block is None or self._used + size > self._block.size:
            self._block = self._next_block()
        start = self._used
        if self._block_file:  # through a mapping, a full disk would raise SIGBUS
            count = fill(self._room_for_disk[:size])
            self._block_file.append(self._room_for_disk[:count])
        else:
            count = fill(self._block.room(start, size))
        self._used += count
        return self._block, start, self._used

    @cached_property
    def _room_for_disk(self) -> memoryview:
        return memoryview(bytearray(_MEMORY_BLOCK_SIZE))

    def trim(self) -> None:
        """Frees the pages of files that have been read, and the disk space of finished blocks."""
        finished = [block for block in self._disk_blocks if not block.is_in_use and block is not self._block]
        for block in finished:
            self._disk_blocks.remove(block)
            block.close()
        for file in self._files:
            file.trim(_MOST_KEPT // len(self._files))
        for block in self._disk_blocks:
            block.trim()

    def close(self) -> None:
        self._close_block_file()
        for buffers in (self._files, self._memory_blocks, self._disk_blocks):
            while buffers:
                buffers.pop().close()

    def _next_block(self) -> Buffer:
        self._close_block_file()
        self._used = 0
        for block in self._memory_blocks:
            if not block.is_in_use:
                return block
        if len(self._memory_blocks) < _MOST_MEMORY_BLOCKS:
            self._memory_blocks.append(Buffer(_MEMORY_BLOCK_SIZE))
            return self._memory_blocks[-1]
        self._block_file = TemporaryFile()
        self._disk_blocks.append(Buffer(_DISK_BLOCK_SIZE, self._block_file.file.fileno()))
        return self._disk_blocks[-1]

    def _close_block_file(self) -> None:
        if self._block_file:
            self._block_file.file.close()
            self._block_file = None
