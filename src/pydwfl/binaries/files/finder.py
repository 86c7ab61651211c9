"""Finds the file behind a mapping."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeAlias

from pydwfl.arch import Arch
from pydwfl.binaries.files.budget import Budget
from pydwfl.binaries.files.checks import mismatch, oversized
from pydwfl.binaries.files.debug_files import FileOrigin
from pydwfl.binaries.files.lookup import (
    DELETED,
    IN_ZIP,
    MEMFD,
    OVERWRITTEN,
    CandidateChecker,
    FileRequest,
    Found,
    Lookup,
    rejected,
)
from pydwfl.binaries.files.open_files import OpenFiles
from pydwfl.binaries.files.search_path import Attempt, Candidates, Path, SearchPath
from pydwfl.binaries.files.trees import HOST, Tree, TreeFile
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf, FileProblem
from pydwfl.errors import InputError
from pydwfl.native.unwind.space import MappedRange

__all__ = ["DELETED", "Attempt", "FileRequest", "Finder", "Lookup", "Path"]

_NAMES_OF_NO_FILE = ("[", "//anon", "//toolong", "//enomem")

_Key: TypeAlias = tuple[FileRequest, tuple[Arch, ...]]


class Finder:
    """Opens each file once, however many paths and recordings lead to it. For one thread at a time.

    No answer outlives the overwriting of its file. A recording's requests are about the past, so their
    answers otherwise stand. If it `follows_changes`, a path means whichever file is there now.
    """

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        buildid_dir: Path | None = None,
        search: Iterable[Path] = (),
        debuginfod: bool = False,
        follows_changes: bool = False,
        needs_cache: bool = True,
    ) -> None:
        self.search_path = SearchPath(symfs, buildid_dir, search, debuginfod, needs_cache)
        self.files = OpenFiles(self.search_path)
        self.retries = Budget(share=0.01, burst=0.02)
        """For seeking again what was not there."""
        self.follows_changes = follows_changes
        self._found: dict[_Key, list[Lookup]] = {}
        # By the offset and size of the mapping, or by None if that made no difference.
        self._absent: dict[_Key, dict[tuple[int, ...] | None, Lookup]] = {}

    def find(
        self, request: FileRequest, arches: Sequence[Arch], mapping: MappedRange | None = None
    ) -> Lookup:
        """The file that `request` describes, which fits `mapping` and is built for one of `arches`."""
        key = request, tuple(arches)
        for lookup in self._found.get(key, ()):
            if lookup.binary and not request.misfit(lookup.binary.elf, mapping, lookup.offset):
                if not self.follows_changes or self._still_holds(request, lookup, lookup.binary):
                    return lookup
                self._found[key].remove(lookup)
                return self._look_up(key, mapping)
        absent = self._absent.get(key, {})
        earlier = absent.get(None) or absent.get(_extent(mapping))
        if earlier is None:
            return self._look_up(key, mapping)
        if self.follows_changes and self.retries.allows_more:
            with self.retries.spending():
                return self._look_up(key, mapping)
        return earlier

    def forget(self, binary: Binary) -> None:
        """Drops a file that was overwritten. Only a build id can show that another will do instead."""
        for key, lookups in self._found.items():
            if any(lookup.binary is binary for lookup in lookups):
                lookups[:] = [lookup for lookup in lookups if lookup.binary is not binary]
                if not key[0].build_id and not self.follows_changes:
                    self._absent[key] = {None: rejected(binary.elf.name, OVERWRITTEN)}

    def forget_lookups(self) -> None:
        """Makes `find` look again, since files come and go. Those that are unchanged stay open."""
        self._found.clear()
        self._absent.clear()
        # Otherwise a recording could get a binary that only an earlier recording's paths lead to.
        self.files.forget_build_ids()
        self._refresh_searches()

    def open_file(self, path: str, tree: Tree = HOST) -> Binary:
        """A file that the user named."""
        elf = tree.open_elf(path)
        if problem := oversized(elf):
            raise FileProblem(path, problem)
        return self.files.open(elf, FileOrigin(TreeFile(tree, path)))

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
                        return self.files.open(elf, FileOrigin(file))
        return None

    def _refresh_searches(self) -> None:
        if self.search_path.searches and self.retries.allows_more:
            with self.retries.spending():
                for index in self.search_path.searches:
                    index.refresh()

    def _still_holds(self, request: FileRequest, lookup: Lookup, binary: Binary) -> bool:
        source = lookup.source
        if source and not request.build_id and source.file.version() != source.version:
            was_mapped = source.version == request.version  # then it may be gone from its path
            return was_mapped and not self.files.overwritten_part(binary)
        if self.files.lacks_debug_files(binary) and self.retries.allows_more:
            with self.retries.spending():
                self._refresh_searches()
                self.files.seek_debug_files_again(binary)
        return self.files.is_usable(binary)

    def _look_up(self, key: _Key, mapping: MappedRange | None) -> Lookup:
        request, arches = key
        # perf writes zeros for an id that it could not read.
        build_id = request.build_id.lower() if request.build_id and request.build_id.strip("0") else None
        checker = CandidateChecker(request._replace(build_id=build_id), arches, mapping)
        already_open = self.files.with_build_id(build_id, arches) if build_id else ()
        lookup = next(
            (Lookup(binary) for binary in already_open if not request.misfit(binary.elf, mapping)), None
        )
        if lookup is None and (found := self._search(checker, request, build_id)):
            lookup = self._open(checker, request, found)
        if lookup:
            self._found.setdefault(key, []).append(lookup)
            return lookup
        lookup = Lookup(None, checker.mismatched, tuple(checker.tried))
        absent = self._absent.setdefault(key, {})
        absent.pop(None, None)
        absent[_extent(mapping) if checker.depends_on_mapping else None] = lookup
        return lookup

    def _open(self, checker: CandidateChecker, request: FileRequest, found: Found) -> Lookup | None:
        elf, source, by_name = found.elf, found.source, found.by_name
        if source and source.file == (HOST, request.path) and request.version not in (None, source.version):
            checker.mismatched = True
            checker.refuse(request.path, "changed since it was mapped, and no build id was given")
            return None
        path = request.path.removesuffix(DELETED)
        origin = FileOrigin(source.file if source else None, elf.name if source and source.member else path)
        try:
            return Lookup(self.files.share(elf, origin), False, tuple(checker.tried), by_name, source)
        except InputError as error:
            checker.refuse(elf.name, f"corrupt ({str(error).removeprefix(elf.name + ': ')})")
            return None

    def _search(self, checker: CandidateChecker, request: FileRequest, build_id: str | None) -> Found | None:
        path, image = request.path, request.image
        if image is not None and (
            found := checker.check(path, lambda: Found(Elf.from_bytes(image, path)), is_whole=False)
        ):
            return found
        if bundle := self.search_path.bundle:
            for checker.member in dict.fromkeys([path.partition(IN_ZIP)[2], ""]):
                if found := checker.first(bundle.files.get(request.key, ())):
                    return found
        if self.follows_changes:
            self._refresh_searches()
        found = self._by_path(checker, path, build_id)
        if found is None and IN_ZIP in path:
            path, _, checker.member = path.partition(IN_ZIP)
            found = self._by_path(checker, path, build_id)
        return found

    def _by_path(self, checker: CandidateChecker, path: str, build_id: str | None) -> Found | None:
        if path.startswith(MEMFD):  # it has only the name that its maker gave it, often that of a file
            path = "/" + path.removeprefix(MEMFD).removesuffix(DELETED).lstrip("/")
            if not build_id:
                return self._only_build(checker, self._namesakes(checker, path))
        if build_id:
            return self._with_build_id(checker, path, build_id)
        return None if path.startswith(_NAMES_OF_NO_FILE) else self._without_build_id(checker, path)

    def _with_build_id(self, checker: CandidateChecker, path: str, build_id: str) -> Found | None:
        is_vdso = path.startswith("[vdso")
        if is_vdso and (own := own_vdso()) and checker.would_match(own):
            return Found(own)
        return checker.first(self._candidates(path, build_id, "vdso" if is_vdso else "elf"))

    def _candidates(self, path: str, build_id: str, kind: str) -> Candidates:
        search_path, former_path = self.search_path, path.removesuffix(DELETED)
        yield from search_path.cached(build_id, kind)
        if not path.startswith(_NAMES_OF_NO_FILE):
            yield from dict.fromkeys(search_path.at(former_path) + search_path.at(path))
        yield from search_path.searched(build_id, os.path.basename(former_path))
        yield from search_path.served(build_id, "executable")

    def _without_build_id(self, checker: CandidateChecker, path: str) -> Found | None:
        """Nothing can confirm the file, so what the user pointed us to comes before this host's files."""
        root, former_path = self.search_path.root, path.removesuffix(DELETED)
        at_path = checker.first(self.search_path.at(path, has_build_id=False))
        if at_path is None and former_path != path:
            if not self.search_path.root_is_a_copy:
                checker.refuse(root.place(former_path), "deleted while in use, and no build id was recorded")
            elif at_path := checker.first(self.search_path.at(former_path, has_build_id=False)):
                at_path.by_name = True
        if at_path and root is not HOST:
            return at_path
        namesakes = self._namesakes(checker, former_path)
        if at_path and (not namesakes or any(_is_same_build(at_path.elf, other.elf) for other in namesakes)):
            return at_path
        return self._only_build(checker, namesakes)

    def _only_build(self, checker: CandidateChecker, namesakes: list[Found]) -> Found | None:
        if all(_is_same_build(namesakes[0].elf, other.elf) for other in namesakes):
            return Found(namesakes[0].elf, namesakes[0].source, by_name=True) if namesakes else None
        for other in namesakes:
            checker.refuse(other.elf.name, "one of several files of that name, and no build id was recorded")
        return None

    def _namesakes(self, checker: CandidateChecker, path: str) -> list[Found]:
        """The usable files of that name in the search trees. Any that match the whole path win."""
        namesakes = []
        for index in self.search_path.searches:
            files = index.named(os.path.basename(path))
            namesakes += [found for file in files if (found := checker.first([file]))]
            if not files:
                checker.refuse(index.tree.place(""), None)
        return [
            found for found in namesakes if found.source and found.source.file.path.endswith(path)
        ] or namesakes


def _extent(mapping: MappedRange | None) -> tuple[int, ...]:
    return (mapping.offset, mapping.end - mapping.start) if mapping else ()


def _is_same_build(one: Elf, other: Elf) -> bool:
    if one.build_id or one is other:
        return one.build_id == other.build_id
    return len(one.data) == len(other.data) and one.data[:] == other.data[:]
