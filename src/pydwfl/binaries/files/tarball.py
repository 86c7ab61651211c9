"""A tarball, such as `perf archive` writes, read as a tree. Nothing is ever created under a member's name."""

import mmap
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from io import BufferedReader, BytesIO
from typing import IO, cast

from pydwfl.binaries.files.trees import HOST, Tree
from pydwfl.compression import decompressed, expansion_limit
from pydwfl.elf.file import MAGIC, NOT_ELF, Elf, FileProblem
from pydwfl.errors import InputError
from pydwfl.tables import cached_property

_MOST_MEMBERS = 1_000_000
_ALIGNMENT = 64
_TAR_MAGIC = slice(257, 262)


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

    def place(self, path: str) -> str:
        return f"{self._name}:{path.lstrip('/')}"

    def paths(self) -> Iterator[str]:
        return iter([*self._contents.extents, *self._contents.links])

    def open(self, path: str) -> BufferedReader:
        return BufferedReader(BytesIO(self._member(path)))

    def open_elf(self, path: str) -> Elf:
        member = self._member(path)
        if member[: len(MAGIC)] != MAGIC:
            raise FileProblem(self.place(path), NOT_ELF)
        return Elf.from_memory(member, self.place(self.resolve(path)))

    def _link_target(self, path: str) -> str | None:
        return self._contents.links.get(path)

    def _member(self, path: str) -> memoryview:
        extent = self._contents.extents.get(self.resolve(path))
        if extent is None:
            raise FileProblem(self.place(path), self._contents.damage)
        return self._contents.memory[extent]


class _Contents:
    """The members up to the end of the archive, or up to where it is damaged."""

    def __init__(self, path: str) -> None:
        self.extents: dict[str, slice] = {}
        self.links: dict[str, str] = {}
        self.damage: str | None = None
        self.memory = memoryview(b"")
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
        except (OSError, InputError) as error:
            self.extents, self.damage = {}, f"the archive cannot be unpacked ({error})"

    def _unpack(self, file: BufferedReader, *, is_outer: bool) -> None:
        with (
            decompressed(file, "the archive") as plain,
            tarfile.open(fileobj=cast(IO[bytes], _Limited(plain, self._limit)), mode="r|") as tar,
        ):
            for member in tar:
                self._members += 1
                if self._members > _MOST_MEMBERS:
                    raise InputError(f"the archive has more than {_MOST_MEMBERS} members")
                if member.size + self._spool.tell() > self._limit:
                    raise _too_large(self._limit)
                path = _rooted(member.name)
                if member.issym():
                    self.links[path] = member.linkname
                elif member.islnk():
                    self.links[path] = _rooted(member.linkname)
                elif member.isreg():
                    self._take(path, cast(BufferedReader, tar.extractfile(member)), is_outer)

    def _take(self, path: str, member: BufferedReader, is_outer: bool) -> None:
        # `perf archive --all` packs the usual archive and the recording into another.
        if is_outer and path.count("/") == 1 and ".tar" in path:
            self._unpack(member, is_outer=False)
            return
        self._spool.write(bytes(-self._spool.tell() % _ALIGNMENT))
        start = self._spool.tell()
        if member.peek().startswith(MAGIC) or "kallsyms" in path:
            shutil.copyfileobj(member, self._spool)
        self.extents[path] = slice(start, self._spool.tell())


class _Limited:
    """Bounds what tarfile reads by itself: it holds a member's name in memory, however long."""

    def __init__(self, stream: IO[bytes], limit: int) -> None:
        self._stream = stream
        self._limit = limit

    def read(self, size: int) -> bytes:
        if self._stream.tell() > self._limit:
            raise _too_large(self._limit)
        return self._stream.read(size)


def _too_large(limit: int) -> InputError:
    return InputError(f"the archive expands to over {limit >> 20} MB; if that is right, unpack it yourself")


def _rooted(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))
