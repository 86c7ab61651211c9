"""Opens a recording's bytes, wherever they come from and however they were packed."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, BinaryIO, TypeAlias

from pydwfl.compression import PIECE_SIZE, CorruptError, Unpacker, compressor_of
from pydwfl.errors import UsageError
from pydwfl.perf.format import limits
from pydwfl.perf.format.buffers import Piece, TemporaryFile
from pydwfl.perf.format.header import PIPE_HEADER_SIZE
from pydwfl.perf.format.limits import UnusableError

InputName: TypeAlias = "str | bytes | os.PathLike[str] | BinaryIO"

# Small, so that a bomb shows itself early and corruption takes little with it.
_PACKED_PIECE_SIZE = 16 << 10


def name_of(source: InputName) -> str:
    if isinstance(source, str | bytes | os.PathLike):
        return "standard input" if source == "-" else os.fsdecode(source)
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise UsageError(f"a recording is a path or a file opened in binary mode, not {source!r}")
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the input"


def open_regular_file(path: str) -> BinaryIO:
    """For the parts of a directory, which must not lead us to wait on a FIFO or touch a device."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise UnusableError(f"has a part that is not a regular file: {os.path.basename(path)}")
    return open(path, "rb")


def data_files(directory: str) -> list[str]:
    """The files that the threads of `perf record --threads` wrote."""
    names = [name for name in os.listdir(directory) if name.startswith("data.") and name[5:].isdecimal()]
    limits.check_limit(len(names), limits.MOST_DATA_FILES, "data files")
    return [os.path.join(directory, name) for name in sorted(names, key=lambda name: int(name[5:]))]


def _descriptor(file: BinaryIO) -> int | None:
    """Only if reading it gives what reading `file` does; a GzipFile, for one, has its packed file's."""
    raw = file.raw if isinstance(file, io.BufferedReader | io.BufferedRandom) else file
    return raw.fileno() if isinstance(raw, io.FileIO) else None


def _is_filler(piece: Piece) -> bool:
    """Whether all its bytes are equal. A look at a few spares most pieces a copy."""
    return all(part == part[:1] * len(part) for part in map(bytes, (piece[::1021], piece)))


class InputFile:
    """The bytes of a recording, or of a directory's `data` file, with any outer compression removed."""

    def __init__(self, source: InputName, resources: ExitStack) -> None:
        self._resources = resources
        self.path: str | None = None
        self.directory: str | None = None
        self.wrappers: list[str] = []
        self.size: int | None = None
        self.bytes_read = 0
        self.unpacking_problem: str | None = None
        """Why the unpacked bytes ended early, if they did."""

        self._file = self._open(source)
        self._is_whole_file = False
        self._descriptor = _descriptor(self._file)
        self._scratch = memoryview(bytearray())
        self._room: memoryview | None = None
        if self._descriptor is not None:
            self._inspect(self._descriptor)
        self._pieces = self._read_pieces()
        self.start = self._peek()
        while wrapper := compressor_of(self.start):
            self.wrappers.append(wrapper)
            limits.check_limit(len(self.wrappers), limits.MOST_WRAPPERS, "layers of compression")
            self._pieces = self._unpack(wrapper, self._pieces)
            self.start = self._peek()
        if self.unpacking_problem and len(self.start) < PIPE_HEADER_SIZE:
            raise UnusableError(f"cannot be unpacked: {self.unpacking_problem}; copy it again")

    @property
    def is_mappable(self) -> bool:
        return self._is_whole_file and not self.wrappers

    def skip_start(self) -> None:
        next(self._pieces)  # `start` is a piece of its own

    def read_into(self, room: memoryview) -> int:
        """Gives the next bytes that arrive, at most PIECE_SIZE, or 0 at the end."""
        self._room = None if self.wrappers else room  # a plain pipe's are then copied only once
        piece = next(self._pieces, b"")
        if isinstance(piece, bytes):
            room[: len(piece)] = piece
        self._room = None
        return len(piece)

    def as_file(self) -> BinaryIO:
        """All the bytes in a file that can be mapped: the input itself, or else a temporary copy."""
        if self.is_mappable:
            return self._file
        copy = TemporaryFile()
        self._resources.enter_context(copy.file)
        filler = 0
        for piece in self._pieces:
            filler = filler + len(piece) if _is_filler(piece) else 0
            limits.check_limit(filler, limits.MOST_FILLER_BYTES, "equal bytes in a row")
            copy.append(piece)
        return copy.file

    def _open(self, source: InputName) -> BinaryIO:
        if source == "-":
            if sys.stdin is None:
                raise UnusableError("is closed; name a recording, or pipe one in")
            return sys.stdin.buffer
        if not isinstance(source, str | bytes | os.PathLike):
            if getattr(source, "closed", False):
                raise UsageError("the recording's file is closed")
            return source
        self.path = os.fsdecode(source)
        if "\0" in self.path:
            raise UsageError(f"{self.path!r} is not a valid path")
        if not os.path.isdir(self.path):
            return self._resources.enter_context(open(self.path, "rb"))
        self.directory, self.path = self.path, os.path.join(self.path, "data")
        if not os.path.lexists(self.path):
            raise UnusableError("is a directory, but not one that perf wrote; name the perf.data file itself")
        return self._resources.enter_context(open_regular_file(self.path))

    def _inspect(self, descriptor: int) -> None:
        if os.isatty(descriptor):
            raise UnusableError("is a terminal; name a recording, or pipe one in with `perf record -o -`")
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            self.size = status.st_size - self._file.tell()
            self._is_whole_file = self.size == status.st_size
        elif stat.S_ISFIFO(status.st_mode):
            import fcntl

            with suppress(OSError):  # a larger pipe only saves system calls
                if fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ) < PIECE_SIZE:
                    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIECE_SIZE)

    def _read_pieces(self) -> Iterator[Piece]:
        # Of a file that is then mapped, no more is needed. A short read of a pipe would leave bytes in
        # Python's buffer, and the next read would wait for more before it gave those.
        size = PIECE_SIZE if self.size is None else PIPE_HEADER_SIZE
        while piece := self._read(size):
            self.bytes_read += len(piece)
            yield piece
            size = _PACKED_PIECE_SIZE if self.wrappers else PIECE_SIZE

    def _read(self, size: int) -> Piece:
        """Whatever has arrived, up to `size` bytes. Waits only if that is nothing."""
        file: Any = self._file
        if self._descriptor is None:
            return bytes(getattr(file, "read1", file.read)(size) or b"")
        # A new object for each piece would be slower, and would fragment the heap.
        if not self._room and len(self._scratch) != size:
            self._scratch = memoryview(bytearray(size))
        room = (self._room or self._scratch)[:size]
        while (count := getattr(file, "readinto1", file.readinto)(room)) is None:
            import selectors

            with selectors.DefaultSelector() as selector:  # whoever made the pipe left it non-blocking
                selector.register(self._descriptor, selectors.EVENT_READ)
                selector.select()
        return room[:count]

    def _peek(self) -> bytes:
        taken = b""
        while len(taken) < PIPE_HEADER_SIZE and (piece := next(self._pieces, b"")):
            taken += piece
        start, rest = taken[:PIPE_HEADER_SIZE], taken[PIPE_HEADER_SIZE:]
        self._pieces = chain(filter(None, [start, rest]), self._pieces)
        return start

    def _unpack(self, wrapper: str, packed: Iterator[Piece]) -> Iterator[Piece]:
        unpacker = Unpacker(wrapper)
        unpacked = 0
        try:
            for piece in chain.from_iterable(map(unpacker.unpack, map(bytes, packed))):
                unpacked += len(piece)
                limits.check_expansion(self.bytes_read, unpacked)
                yield piece
        except CorruptError:
            self.unpacking_problem = f"its {wrapper} data is corrupt after {unpacked:,} unpacked bytes"
        else:
            if unpacker.is_inside_frame:
                self.unpacking_problem = f"its {wrapper} data is cut off after {unpacked:,} unpacked bytes"
