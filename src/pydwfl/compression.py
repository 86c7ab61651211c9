"""Reads a file that may have been compressed for the trip."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BufferedReader
from typing import IO

from pydwfl.errors import InputError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "zstd": _ZSTD}
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # the skippable frame that pzstd starts with
}


def compressor_of(start: bytes) -> str | None:
    """The compressor that wrote a file which starts so."""
    return next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)


@contextmanager
def decompressed(file: BufferedReader, name: str) -> Iterator[IO[bytes]]:
    """The plain contents of `file`. Whatever goes wrong in reading them becomes an InputError."""
    try:
        compressor = compressor_of(file.peek())
        yield import_module(_MODULES[compressor]).open(file) if compressor else file
    except InputError:
        raise
    except Exception as error:  # each decompressor has error classes of its own
        raise InputError(f"{name}: cannot be read ({error})") from None


def expansion_limit(size: int) -> int:
    """The most that so many compressed bytes may grow to. Real files grow about fivefold."""
    return (512 << 20) + 100 * size
