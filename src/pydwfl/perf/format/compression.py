"""Decompression a piece at a time: of perf's own zstd records, and of a file packed for a trip."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from pydwfl.perf.format.limits import UnusableError

PIECE_SIZE = 512 << 10

_MOST_XZ_MEMORY = 256 << 20


class CorruptError(Exception):
    """Compressed data cannot be unpacked any further. Never leaves the reader."""


class _GzipDecompressor:
    """zlib's decompressor with the interface that the other three share."""

    def __init__(self, inflater: Any) -> None:
        self._inflater = inflater
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece: bytes = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.needs_input = len(piece) < max_length
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        return piece


def _codec(name: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decompressor, and what that raises."""
    if name == "gzip":
        import zlib

        return lambda: _GzipDecompressor(zlib.decompressobj(zlib.MAX_WBITS | 16)), zlib.error
    if name == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(memlimit=_MOST_XZ_MEMORY), lzma.LZMAError
    if name == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor, zstd.ZstdError


class Unpacker:
    """One compressed stream, which may be several frames end to end and need not be finished."""

    def __init__(self, name: str) -> None:
        try:
            self._new_decompressor, self._error = _codec(name)
        except ImportError:
            raise UnusableError(
                f"is compressed with {name}, which this Python lacks; unpack it first"
            ) from None
        self._decompressor: Any = None

    @property
    def is_inside_frame(self) -> bool:
        return self._decompressor is not None

    def unpack(self, data: bytes) -> Iterator[bytes]:
        """Everything that `data` adds to the stream, in pieces of at most PIECE_SIZE."""
        while data or (self._decompressor and not self._decompressor.needs_input):
            decompressor = self._decompressor = self._decompressor or self._new_decompressor()
            try:
                piece = decompressor.decompress(data, PIECE_SIZE)
            except self._error as error:
                raise CorruptError(str(error)) from None
            data = b""
            if decompressor.eof:
                data, self._decompressor = decompressor.unused_data, None
            if piece:
                yield piece
