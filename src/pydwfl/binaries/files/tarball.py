"""A tarball, such as `perf archive` writes, read as a tree. Nothing is ever created under a member's name."""

import mmap
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader, BytesIO
from typing import IO, BinaryIO, cast

from pydwfl.binaries.files.bundle import MANIFEST
from pydwfl.binaries.files.trees import HOST, Tree
from pydwfl.compression import decompressed, expansion_limit
from pydwfl.elf.file import MAGIC, NOT_ELF, Elf, FileProblem
from pydwfl.errors import InputError
from pydwfl.tables import cached_property

_MOST_MEMBERS = 1_000_000
_ALIGNMENT = 64
_COPY_SIZE = 1 << 20
_TAR_MAGIC = slice(257, 262)
# Of a whole root file system, only these are kept: binaries, zips, symbol lists, JIT files and a manifest.
_KEPT_STARTS = (MAGIC, b"PK\3\4")
_KEPT_PATHS = re.compile(rf"kallsyms|/perf-\d+\.map$|/jit-\d+\.dump$|^/{re.escape(MANIFEST)}$")


class Archive(Tree):
    """Unpacked on first use, into one temporary file that has no name."""

    def __init__(self, path: str) -> None:
        self._name = path
        self._path = os.path.realpath(path)
        with HOST.open(path) as file, decompressed(file, path) as plain:
            if plain.read(tarfile.BLOCKSIZE)[_TAR_MAGIC] != b"ustar":
                raise InputError(f"{path}: neither a folder nor a tar archive")

    @cached_property
    def _contents(self) -> "_Contents":
        return _Contents(self._path)

    def set_aside(self, is_wanted: Callable[[str, bytes], bool], most_bytes: int) -> dict[str, BinaryIO]:
        """Unpacks now. Members chosen by their path and first bytes get files of their own, to be closed."""
        vars(self)["_contents"] = contents = _Contents(self._path, is_wanted, most_bytes)
        return contents.set_aside

    @property
    def damage(self) -> str | None:
        return self._contents.damage

    def names_in(self, folder: str) -> list[str]:
        with suppress(FileProblem):
            folder = self.resolve(folder)
        return [
            name for parent, _, name in (path.rpartition("/") for path in self.paths()) if parent == folder
        ]

    def place(self, path: str) -> str:
        return f"{self._name}:{path.lstrip('/')}"

    def paths(self) -> Iterator[str]:
        return iter([*self._contents.extents, *self._contents.links])

    def open(self, path: str) -> BufferedReader:
        return BufferedReader(BytesIO(self._contents.original[self._extent(path)]))

    def open_elf(self, path: str) -> Elf:
        member = self._contents.memory[self._extent(path)]
        if member[: len(MAGIC)] != MAGIC:
            raise FileProblem(self.place(path), NOT_ELF)
        return Elf.from_memory(member, self.place(self.resolve(path)))

    def _link_target(self, path: str) -> str | None:
        return self._contents.links.get(path)

    def _extent(self, path: str) -> slice:
        extent = self._contents.extents.get(self.resolve(path))
        if extent is None:
            raise FileProblem(self.place(path), self._contents.damage)
        return extent


class _Contents:
    """The members up to the end of the archive, or up to where it is damaged."""

    def __init__(
        self, path: str, is_set_aside: Callable[[str, bytes], bool] | None = None, most_set_aside: int = 0
    ) -> None:
        self._is_set_aside, self._room_aside = is_set_aside, most_set_aside
        self.set_aside: dict[str, BinaryIO] = {}
        self.extents: dict[str, slice] = {}
        self.links: dict[str, str] = {}
        self.damage: str | None = None
        self.memory = self.original = memoryview(b"")
        """`memory` is a private copy, which gets patched for libdw."""
        self._members = 0
        try:
            with HOST.open(path) as file, tempfile.TemporaryFile() as self._spool:
                self._limit = expansion_limit(os.fstat(file.fileno()).st_size)
                try:
                    self._unpack(file, is_outer=True)
                except InputError as error:
                    self.damage = str(error)
                self._spool.flush()
                if self._spool.tell():
                    self.memory = memoryview(mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_COPY))
                    self.original = memoryview(mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, InputError) as error:
            self.extents, self.damage = {}, f"the archive cannot be unpacked ({error})"

    def _unpack(self, file: BufferedReader, *, is_outer: bool) -> None:
        with (
            decompressed(file, "the archive") as plain,
            tarfile.open(fileobj=cast(IO[bytes], limited := _Limited(plain, self._limit)), mode="r|") as tar,
        ):
            for member in tar:
                self._members += 1
                if self._members > _MOST_MEMBERS:
                    raise InputError(f"the archive has more than {_MOST_MEMBERS} members")
                path = _rooted(member.name)
                if member.issym():
                    self.links[path] = member.linkname
                elif member.islnk():
                    self.links[path] = _rooted(member.linkname)
                elif member.isreg():
                    contents = cast(BufferedReader, tar.extractfile(member))
                    if self._is_set_aside and self._is_set_aside(path, contents.peek()):
                        limited.limit += member.size
                        self._put_aside(path, contents, member.size)
                    elif member.size + self._spool.tell() > self._limit:
                        raise _too_large(self._limit)
                    else:
                        self._take(path, contents, is_outer)
            while self._is_set_aside and limited.read(_COPY_SIZE):  # on to the checksum
                pass

    def _put_aside(self, path: str, member: BufferedReader, size: int) -> None:
        if size > self._room_aside:
            raise _too_large(self._room_aside)
        self._room_aside -= size
        file = self.set_aside[path] = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
        shutil.copyfileobj(member, file, _COPY_SIZE)
        file.seek(0)

    def _take(self, path: str, member: BufferedReader, is_outer: bool) -> None:
        # `perf archive --all` packs the usual archive and the recording into another.
        if is_outer and path.count("/") == 1 and ".tar" in path:
            self._unpack(member, is_outer=False)
            return
        self._spool.write(bytes(-self._spool.tell() % _ALIGNMENT))
        start = self._spool.tell()
        if member.peek().startswith(_KEPT_STARTS) or _KEPT_PATHS.search(path):
            shutil.copyfileobj(member, self._spool)
        self.extents[path] = slice(start, self._spool.tell())


class _Limited:
    """Bounds what tarfile reads by itself: it holds a member's name in memory, however long."""

    def __init__(self, stream: IO[bytes], limit: int) -> None:
        self._stream = stream
        self.limit = limit

    def read(self, size: int) -> bytes:
        if self._stream.tell() > self.limit:
            raise _too_large(self.limit)
        return self._stream.read(size)


def _too_large(limit: int) -> InputError:
    return InputError(f"the archive expands to over {limit >> 20} MB; if that is right, unpack it yourself")


def _rooted(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))
