"""Where a result goes. A file is replaced only once all of the new one has been written."""

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pydwfl.errors import OutputError

_BUFFER_SIZE = 1 << 18


@contextmanager
def destination(path: str | None) -> Iterator[BinaryIO]:
    """A file to write to; None or "-" is standard output."""
    try:
        if path is None or path == "-":
            yield from _written(os.dup(sys.stdout.fileno() if sys.stdout else -1))
        elif _is_stream(path):
            yield from _written(os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_APPEND))
        else:
            yield from _replaced(os.path.realpath(path))
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno == errno.ENOMEM:  # from the work inside the block
            raise MemoryError from None
        name = "standard output" if path is None or path == "-" else path
        raise OutputError(f"cannot write {name}: {error.strerror}; choose another place with -o") from None


def refuse_to_overwrite(path: str | None, inputs: Iterable[str | None]) -> None:
    """Raises if `path` is one of the inputs, by any name, or lies in a folder that is one."""
    if path is None or path == "-" or not os.path.isfile(path):
        return
    target = os.path.realpath(path)
    places = os.stat(target), os.stat(os.path.dirname(target))
    for name in filter(None, inputs):
        with suppress(OSError, ValueError):
            source = os.fstat(0) if name == "-" else os.stat(name)
            if any(os.path.samestat(source, place) for place in places):
                raise OutputError(f"{path} is an input, and is not overwritten; choose another name for -o")


def _is_stream(path: str) -> bool:
    """A device, a FIFO or one of our own descriptors is written to, not replaced."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _written(fd: int) -> Iterator[BinaryIO]:
    file = os.fdopen(fd, "wb", _BUFFER_SIZE)
    try:
        yield file
        file.close()  # NFS reports a full disk only now
    finally:
        with suppress(OSError):  # it can only repeat the error that is being raised
            file.close()


def _replaced(path: str) -> Iterator[BinaryIO]:
    from pydwfl.atomic import replacement

    with replacement(path, os.path.dirname(path), 0o666) as (fd, _):
        with suppress(FileNotFoundError):
            os.fchmod(fd, stat.S_IMODE(os.stat(path).st_mode))
        yield from _written(os.dup(fd))
