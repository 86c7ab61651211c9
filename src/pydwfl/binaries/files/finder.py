"""Finds the file behind a recorded mapping."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.files.checks import mismatch, oversized, unfit_to_run
from pydwfl.binaries.files.debug_files import FileOrigin, find_debug_file, find_dwz_file
from pydwfl.binaries.files.search_path import Attempt, Candidates, Path, SearchPath
from pydwfl.binaries.files.trees import HOST, TreeFile
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf, FileProblem, build_id_key
from pydwfl.errors import InputError

__all__ = ["Attempt", "FileRequest", "Finder", "Lookup", "Path"]

DELETED = " (deleted)"
_NAMES_OF_NO_FILE = ("[", "//anon", "//toolong", "//enomem")


class FileRequest(NamedTuple):
    path: str
    """As recorded, in the file system's encoding; or a name such as "[vdso]"."""
    build_id: str | None = None
    image: bytes | None = None
    """The file's bytes, if the caller has them."""
    inode: int = 0
    """Tells apart the files that were mapped under one path, as containers' are."""


class Lookup(NamedTuple):
    binary: Binary | None
    mismatched: bool = False
    """There is no binary, but a file with another build id or for another CPU was found."""
    tried: tuple[Attempt, ...] = ()
    by_name: bool = False
    """The binary was matched by its file name and CPU alone."""


class _Found(NamedTuple):
    elf: Elf
    file: TreeFile | None = None
    by_name: bool = False


class _CandidateChecker:
    """Checks the candidate files for one mapping, and remembers what was wrong with each."""

    def __init__(self, build_id: str | None, arches: Sequence[Arch]) -> None:
        self._build_id = build_id
        self._arches = arches
        self.tried: dict[Attempt, None] = {}
        self.mismatched = False

    def refuse(self, place: str, problem: str | None) -> None:
        self.tried[Attempt(place, problem)] = None

    def would_match(self, elf: Elf) -> bool:
        # The id goes first: asking a file for its CPU imports that CPU's folder.
        return not (mismatch(elf, self._build_id) or mismatch(elf, None, self._arches))

    def check(self, place: str, open_elf: Callable[[], Elf], *, is_whole: bool = True) -> Elf | None:
        try:
            elf = open_elf()
        except FileProblem as error:
            self.refuse(place, error.problem)
            return None
        difference = mismatch(elf, self._build_id, self._arches)
        self.mismatched |= difference is not None
        if problem := difference or (is_whole and unfit_to_run(elf)) or oversized(elf):
            self.refuse(place, problem)
            return None
        return elf

    def first(self, candidates: Iterable[TreeFile | Attempt]) -> _Found | None:
        for candidate in candidates:
            if isinstance(candidate, Attempt):
                self.refuse(*candidate)
            elif elf := self.check(candidate.place, candidate.open_elf):
                return _Found(elf, candidate)
        return None


class Finder:
    """Opens each file once, however many paths and recordings lead to it. For one thread at a time."""

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        buildid_dir: Path | None = None,
        search: Iterable[Path] = (),
        debuginfod: bool = False,
    ) -> None:
        self.search_path = SearchPath(symfs, buildid_dir, search, debuginfod)
        self._lookups: dict[tuple[FileRequest, tuple[Arch, ...]], Lookup] = {}
        self._by_build_id: dict[tuple[str, Arch | None], Binary] = {}
        self._by_file: dict[Hashable, Binary] = {}

    def find(self, request: FileRequest, arches: Sequence[Arch]) -> Lookup:
        """The file that `request` describes, built for one of `arches` if any are given."""
        key = request, tuple(arches)
        if key not in self._lookups:
            self._lookups[key] = self._look_up(request, arches)
        return self._lookups[key]

    def forget_lookups(self) -> None:
        """Makes `find` look again, since files come and go. Those that are unchanged stay open."""
        self._lookups.clear()
        # Otherwise a recording could get a binary that only an earlier recording's paths lead to.
        self._by_build_id.clear()

    def open_file(self, path: str) -> Binary:
        """A file that the user named."""
        elf = Elf.open(path)
        if problem := oversized(elf):
            raise FileProblem(path, problem)
        return self._open(elf, FileOrigin(TreeFile(HOST, path)))

    def find_symbol_file(self, build_id: str, paths: Iterable[str]) -> Binary | None:
        """A file with that build id and a symbol table, with or without its code."""
        search_path = self.search_path
        for file in chain(
            search_path.cached(build_id, "debug"),
            search_path.cached(build_id, "elf"),
            search_path.installed(build_id),
            *map(search_path.at, paths),
            search_path.searched(build_id, ""),
            search_path.served(build_id, "debuginfo"),
        ):
            with suppress(InputError):
                if isinstance(file, TreeFile):
                    elf = file.open_elf()
                    if elf.section(".symtab") and not (mismatch(elf, build_id) or oversized(elf)):
                        return self._open(elf, FileOrigin(file))
        return None

    def _look_up(self, request: FileRequest, arches: Sequence[Arch]) -> Lookup:
        # perf writes zeros for an id that it could not read.
        build_id = request.build_id.lower() if request.build_id and request.build_id.strip("0") else None
        if build_id and (binary := self._already_open(build_id, arches)):
            return Lookup(binary)
        checker, found = _CandidateChecker(build_id, arches), None
        if request.image is not None:
            elf = checker.check(
                request.path, partial(Elf.from_bytes, request.image, request.path), is_whole=False
            )
            found = _Found(elf) if elf else None
        if found is None and build_id:
            found = self._with_build_id(checker, request.path, build_id)
        elif found is None and not request.path.startswith(_NAMES_OF_NO_FILE):
            found = self._without_build_id(checker, request.path)
        if found:
            try:
                binary = self._share(found.elf, FileOrigin(found.file, request.path.removesuffix(DELETED)))
                return Lookup(binary, tried=tuple(checker.tried), by_name=found.by_name)
            except InputError as error:
                checker.refuse(found.elf.name, f"corrupt ({str(error).removeprefix(found.elf.name + ': ')})")
        return Lookup(None, checker.mismatched, tuple(checker.tried))

    def _with_build_id(self, checker: _CandidateChecker, path: str, build_id: str) -> _Found | None:
        is_vdso = path.startswith("[vdso")
        if is_vdso and (own := own_vdso()) and checker.would_match(own):
            return _Found(own)
        return checker.first(self._candidates(path, build_id, "vdso" if is_vdso else "elf"))

    def _candidates(self, path: str, build_id: str, kind: str) -> Candidates:
        search_path, former_path = self.search_path, path.removesuffix(DELETED)
        yield from search_path.cached(build_id, kind)
        if not path.startswith(_NAMES_OF_NO_FILE):
            yield from dict.fromkeys(search_path.at(former_path) + search_path.at(path))
        yield from search_path.searched(build_id, os.path.basename(former_path))
        yield from search_path.served(build_id, "executable")

    def _without_build_id(self, checker: _CandidateChecker, path: str) -> _Found | None:
        """Nothing can confirm the file, so what the user pointed us to comes before this host's files."""
        root, former_path = self.search_path.root, path.removesuffix(DELETED)
        at_path = checker.first(self.search_path.at(path, has_build_id=False))
        if at_path is None and former_path != path:
            if not self.search_path.root_is_a_copy:
                checker.refuse(root.place(former_path), "deleted while in use, and no build id was recorded")
            elif at_path := checker.first(self.search_path.at(former_path, has_build_id=False)):
                at_path = at_path._replace(by_name=True)
        if at_path and root is not HOST:
            return at_path
        namesakes = self._namesakes(checker, former_path)
        if at_path and (not namesakes or any(_is_same_build(at_path.elf, other.elf) for other in namesakes)):
            return at_path
        if all(_is_same_build(namesakes[0].elf, other.elf) for other in namesakes):
            return namesakes[0]._replace(by_name=True) if namesakes else None
        for other in namesakes:
            checker.refuse(other.elf.name, "one of several files of that name, and no build id was recorded")
        return None

    def _namesakes(self, checker: _CandidateChecker, path: str) -> list[_Found]:
        """The usable files of that name in the search trees. Any that match the whole path win."""
        namesakes = []
        for index in self.search_path.searches:
            files = index.named(os.path.basename(path))
            namesakes += [found for file in files if (found := checker.first([file]))]
            if not files:
                checker.refuse(index.tree.place(""), None)
        return [found for found in namesakes if found.file and found.file.path.endswith(path)] or namesakes

    def _already_open(self, build_id: str, arches: Sequence[Arch | None]) -> Binary | None:
        arches = arches or list(dict.fromkeys(arch for _, arch in self._by_build_id if arch))
        binaries = (self._by_build_id.get((build_id_key(build_id), arch)) for arch in arches)
        return next((binary for binary in binaries if binary and not binary.elf.was_overwritten), None)

    def _share(self, elf: Elf, origin: FileOrigin) -> Binary:
        """The one Binary for a file that processes map."""
        if elf.build_id is None:
            return self._open(elf, origin)
        binary = self._already_open(elf.build_id, [elf.arch]) or self._open(elf, origin)
        self._by_build_id[build_id_key(elf.build_id), elf.arch] = binary
        return binary

    def _open(self, elf: Elf, origin: FileOrigin) -> Binary:
        key: Hashable
        if status := elf.status:
            key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        else:
            key = elf.name if origin.file else bytes(elf.data)
        if key not in self._by_file:
            self._by_file[key] = Binary(
                elf,
                partial(self._related, find_debug_file, origin),
                partial(self._related, find_dwz_file, origin),
            )
        return self._by_file[key]

    def _related(
        self,
        find: Callable[[SearchPath, Elf, FileOrigin], tuple[Elf, TreeFile] | None],
        origin: FileOrigin,
        binary: Binary,
    ) -> Binary | None:
        if found := find(self.search_path, binary.elf, origin):
            with suppress(InputError):
                return self._open(found[0], origin._replace(file=found[1]))
        return None


def _is_same_build(one: Elf, other: Elf) -> bool:
    if one.build_id or one is other:
        return one.build_id == other.build_id
    return len(one.data) == len(other.data) and one.data[:] == other.data[:]
