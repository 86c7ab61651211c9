"""Decompresses gzip, bzip2, xz and zstd a piece at a time, so that the reader can stop a bomb early."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import DEFAULT_BUFFER_SIZE, BufferedReader, RawIOBase
from types import ModuleType
from typing import IO, TYPE_CHECKING, Protocol

from pydwfl.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    class _Decompressor(Protocol):
        """The interface that the decompressors of bz2, lzma and zstd share. Each reads one frame."""

        @property
        def needs_input(self) -> bool: ...
        @property
        def eof(self) -> bool: ...
        @property
        def unused_data(self) -> bytes: ...
        def decompress(self, data: bytes, max_length: int) -> bytes: ...


PIECE_SIZE = 512 << 10

_MOST_XZ_MEMORY = 256 << 20
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # the skippable frame that pzstd starts with
}


class CorruptError(Exception):
    """Compressed data cannot be unpacked any further. Callers reword it for the user."""


class MissingCodecError(InputError):
    """This Python was built without a decompressor. Callers put the file's name before the message."""


def compressor_of(start: bytes) -> str | None:
    """The name of the compressor whose magic number these bytes start with."""
    return next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)


def expansion_limit(size: int) -> int:
    """The most that `size` bytes of compressed binaries may grow to. Real ones grow about fivefold."""
    return (512 << 20) + 100 * size


class _GzipDecompressor:
    """Adapts zlib's decompressor to `_Decompressor`."""

    def __init__(self) -> None:
        import zlib

        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.needs_input = len(piece) < max_length
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        return piece


def _codec(compressor: str) -> tuple[Callable[[], _Decompressor], type[Exception]]:
    """A factory of decompressors, and the error that they raise on corrupt data."""
    if compressor == "gzip":
        import zlib

        return _GzipDecompressor, zlib.error
    if compressor == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(memlimit=_MOST_XZ_MEMORY), lzma.LZMAError
    if compressor == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    return zstd_module().ZstdDecompressor, zstd_module().ZstdError


def zstd_module() -> ModuleType:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    module: ModuleType = zstd
    return module


class Unpacker:
    """One compressed stream. It may hold several frames end to end, and the last need not be finished."""

    def __init__(self, compressor: str) -> None:
        try:
            self._new_decompressor, self._error = _codec(compressor)
        except ImportError:
            raise MissingCodecError(
                f"is compressed with {compressor}, which this Python lacks; unpack it first"
            ) from None
        self._decompressor: _Decompressor | None = None
        self._padding = b"\0" if compressor in ("xz", "gzip") else b""  # what may stand between frames

    @property
    def is_inside_frame(self) -> bool:
        return self._decompressor is not None

    def unpack(self, data: bytes, size: int = PIECE_SIZE) -> Iterator[bytes]:
        """Everything that `data` adds to the stream, in pieces of at most `size`."""
        while data or (self._decompressor and not self._decompressor.needs_input):
            if not self._decompressor and not (data := data.lstrip(self._padding)):
                return
            decompressor = self._decompressor or self._new_decompressor()
            try:
                piece = decompressor.decompress(data, size)
            except self._error as error:
                if compressor_of(data):  # a damaged frame, rather than bytes that are no frame at all
                    self._decompressor = decompressor
                raise CorruptError(str(error)) from None
            data, self._decompressor = (
                (decompressor.unused_data, None) if decompressor.eof else (b"", decompressor)
            )
            if piece:
                yield piece


class _UnpackedFile(RawIOBase):
    """Shows an `Unpacker` as a file."""

    def __init__(self, packed: BufferedReader, compressor: str) -> None:
        self._pieces = self._unpack(packed, Unpacker(compressor))
        self._unread = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        target = memoryview(buffer)
        unread = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(target), len(unread))
        target[:count], self._unread = unread[:count], unread[count:]
        self._position += count
        return count

    def _unpack(self, packed: BufferedReader, unpacker: Unpacker) -> Iterator[bytes]:
        try:
            while data := packed.read(DEFAULT_BUFFER_SIZE):
                yield from unpacker.unpack(data)
        except CorruptError:
            # Padding may follow the last frame, and the compressors' own tools ignore it too.
            if unpacker.is_inside_frame:
                raise
        if unpacker.is_inside_frame:
            raise EOFError("Compressed file ended before the end-of-stream marker was reached")


@contextmanager
def decompressed(file: BufferedReader, name: str) -> Iterator[IO[bytes]]:
    """The plain contents of a file that may be compressed. Any error in the block becomes an InputError."""
    try:
        compressor = compressor_of(file.peek())
        yield BufferedReader(_UnpackedFile(file, compressor)) if compressor else file
    except MissingCodecError as error:
        raise InputError(f"{name} {error}") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # tarfile, for one, raises many kinds on a damaged archive
        raise InputError(f"{name}: cannot be read ({error})") from None
