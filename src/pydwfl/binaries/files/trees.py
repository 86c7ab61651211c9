"""Trees of files, in which a path from a recording can be followed without leaving the tree."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

from pydwfl.elf.file import Elf, FileProblem, FileVersion, open_regular_file, version_at

_LONGEST_PATH = 4096
_MOST_LINKS = 40
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


class Tree(ABC):
    """Paths start at the tree's root. Whatever keeps a file from being read is a FileProblem."""

    @abstractmethod
    def place(self, path: str) -> str:
        """The file's path as messages show it."""

    @abstractmethod
    def paths(self) -> Iterator[str]:
        """Every file, and every symbolic link."""

    @abstractmethod
    def open(self, path: str) -> BufferedReader: ...

    @abstractmethod
    def open_elf(self, path: str) -> Elf: ...

    @abstractmethod
    def _link_target(self, path: str) -> str | None:
        """The target of a symbolic link; None for any other file."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Empty if the folder cannot be listed."""

    def version(self, path: str) -> FileVersion | None:
        """None if there is no such file, or if the tree cannot change."""
        return None

    def has_other_paths(self) -> bool:
        """Whether a file may have come or gone since `paths` was called."""
        return False

    def resolve(self, path: str) -> str:
        """The path without links or dots, as a process would see it whose root is this tree."""
        if len(path) > _LONGEST_PATH:
            raise FileProblem(self.place(path), os.strerror(errno.ENAMETOOLONG))
        resolved, pending, links = "", path.split("/")[::-1], 0
        while pending:
            part = pending.pop()
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif (target := self._link_target(f"{resolved}/{part}")) is None:
                resolved += f"/{part}"
            elif (links := links + 1) > _MOST_LINKS:
                raise FileProblem(self.place(path), os.strerror(errno.ELOOP))
            else:
                resolved = "" if target.startswith("/") else resolved
                pending += target.split("/")[::-1]
        return resolved


class Folder(Tree):
    def __init__(self, root: str) -> None:
        self._name = root.rstrip("/")
        # Links in the root itself are left to the kernel: only it can follow /proc/PID/root.
        self._root = self._name if root.startswith("/") else os.path.join(os.getcwd(), self._name)
        self._listed: dict[str, FileVersion | None] = {}

    def place(self, path: str) -> str:
        return f"{self._name}/{path.lstrip('/')}"

    def host_path(self, path: str) -> str:
        return self._root + self.resolve(path)

    def paths(self) -> Iterator[str]:
        pending, self._listed = [""], {}
        while pending:
            folder = pending.pop()
            if folder in _KERNEL_FOLDERS and os.path.ismount(self._root + folder):
                continue
            path = f"{self._root}{folder}/"
            self._listed[path] = version_at(path)
            try:
                with os.scandir(path) as entries:
                    listing = sorted((e.name, e.is_dir(follow_symlinks=False)) for e in entries)
            except OSError:
                continue
            pending += (f"{folder}/{name}" for name, is_folder in listing if is_folder)
            yield from (f"{folder}/{name}" for name, is_folder in listing if not is_folder)

    def names_in(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.host_path(folder) + "/")
        except (FileProblem, OSError):
            return []

    def has_other_paths(self) -> bool:
        return any(version_at(folder) != version for folder, version in self._listed.items())

    def version(self, path: str) -> FileVersion | None:
        try:
            return version_at(self.host_path(path))
        except FileProblem:
            return None

    def open(self, path: str) -> BufferedReader:
        return open(open_regular_file(self.host_path(path)), "rb")

    def open_elf(self, path: str) -> Elf:
        return Elf.open(self.host_path(path))

    def _link_target(self, path: str) -> str | None:
        try:
            return os.readlink(self._root + path)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno == errno.EINVAL:
                return None
            raise FileProblem.of(self.place(path), error) from None


class HostRoot(Folder):
    """This machine's files, in which a path means what it means to any program."""

    def __init__(self) -> None:
        super().__init__("/")

    def place(self, path: str) -> str:
        return path

    def host_path(self, path: str) -> str:
        return path

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)


HOST = HostRoot()


class TreeFile(NamedTuple):
    """A path in a tree. There need not be a file at it."""

    tree: Tree
    path: str

    @property
    def place(self) -> str:
        return self.tree.place(self.path)

    def below(self, relative: str) -> "TreeFile":
        return TreeFile(self.tree, f"{self.path}/{relative}")

    def is_file(self) -> bool:
        try:
            self.open().close()
        except FileProblem:
            return False
        return True

    def version(self) -> FileVersion | None:
        return self.tree.version(self.path)

    def open(self) -> BufferedReader:
        return self.tree.open(self.path)

    def open_elf(self) -> Elf:
        return self.tree.open_elf(self.path)
