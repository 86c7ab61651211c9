"""Writes a file so that it appears whole or not at all, even if the process is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def replacement(path: str, folder: str, mode: int) -> Iterator[tuple[int, str]]:
    """Yields a new file in `folder`, which becomes `path` if the block ends well.

    The file is given as a descriptor, which is closed afterwards, and a path to read it by meanwhile.
    """
    hidden = os.path.join(folder, f".pydwfl-{os.urandom(6).hex()}.tmp")
    nameless = _open_nameless(folder, mode)
    fd = os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if nameless is None else nameless
    try:
        yield fd, hidden if nameless is None else _path_of(fd)
        if nameless is not None:
            # A link cannot replace a file. Without a dir_fd, Python calls link(2), which does not follow.
            os.link(_path_of(fd), hidden, src_dir_fd=fd)
        os.replace(hidden, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(hidden)
        raise
    finally:
        os.close(fd)


def _path_of(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def _open_nameless(folder: str, mode: int) -> int | None:
    """None on a file system without such files, as NFS is, or without the /proc that naming one takes."""
    if os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    return None
