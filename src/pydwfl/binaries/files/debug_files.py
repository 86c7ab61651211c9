"""Finds the files that hold what was stripped from a binary."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from pydwfl.binaries.files.checks import mismatch, oversized
from pydwfl.binaries.files.search_path import SYSTEM_DEBUG, Candidates, SearchPath, usr_merged
from pydwfl.binaries.files.trees import TreeFile
from pydwfl.elf.file import Elf, FileProblem

_DWARF = ".debug_info"
_USEFUL = (_DWARF, ".debug_line", ".debug_frame", ".symtab")


class FileOrigin:
    """Where an open file was found, and its path on the recorded machine."""

    def __init__(self, file: TreeFile | None, recorded_path: str = "") -> None:
        self.file = file
        """None if the caller supplied the file's bytes."""
        self.recorded_path = recorded_path


def find_debug_file(search_path: SearchPath, elf: Elf, origin: FileOrigin) -> tuple[Elf, TreeFile] | None:
    """The first file of the same build that has DWARF; or else the first with a section that `elf` lacks."""
    lacking = [name for name in _USEFUL if not elf.has_section(name)]
    if _DWARF not in lacking and ".symtab" not in lacking:
        return None
    link, checksum = _debug_link(elf)

    def belongs(candidate: Elf) -> bool:
        if candidate.arch is not elf.arch or not any(map(candidate.has_section, lacking)):
            return False
        if elf.build_id and candidate.build_id:
            return elf.build_id == candidate.build_id
        return checksum is not None and checksum == _crc32(candidate)

    second_best = None
    for candidate, file in _accepted(_debug_candidates(search_path, elf.build_id, link, origin), belongs):
        if candidate.has_section(_DWARF) or _DWARF not in lacking:
            return candidate, file
        second_best = second_best or (candidate, file)
    return second_best


def find_dwz_file(search_path: SearchPath, elf: Elf, origin: FileOrigin) -> tuple[Elf, TreeFile] | None:
    """The file of DWARF that several debug files share."""
    name, _, raw_id = elf.section_bytes(".gnu_debugaltlink").partition(b"\0")
    if is_standard := not raw_id:
        name, raw_id = _supplement(elf)
    if not (raw_id and (name or not is_standard)):
        return None
    build_id, link = raw_id.hex(), os.fsdecode(name)

    def belongs(candidate: Elf) -> bool:
        return _supplement(candidate) == (b"", raw_id) if is_standard else not mismatch(candidate, build_id)

    def candidates() -> Candidates:
        if link.startswith("/"):
            yield from search_path.at(link)
        else:
            yield from (folder.below(link) for folder in _folders(search_path, origin, build_id))
        yield from search_path.installed(build_id)
        yield from search_path.searched(build_id, os.path.basename(link))
        yield from search_path.served(build_id, "debuginfo")

    return next(_accepted(candidates(), belongs), None)


def _supplement(elf: Elf) -> tuple[bytes, bytes]:
    """The path and the checksum in DWARF 5's .debug_sup. The supplementary file itself has no path there."""
    name, _, checksum = elf.section_bytes(".debug_sup")[3:].partition(b"\0")  # after a version and a flag
    return name, checksum[1:]  # after its length


def _debug_candidates(
    search_path: SearchPath, build_id: str | None, link: str, origin: FileOrigin
) -> Candidates:
    name = os.path.basename(origin.recorded_path)
    if build_id:
        yield from search_path.cached(build_id, "debug")
        yield from search_path.installed(build_id)
    # By its own name too: the copy that was found first may be the stripped one of two.
    names = [name for name in dict.fromkeys([link, name and f"{name}.debug", name]) if name]
    for folder in _folders(search_path, origin, build_id):
        system = [TreeFile(folder.tree, SYSTEM_DEBUG + path) for path in usr_merged(folder.path)]
        for directory in (folder, folder.below(".debug"), *system):
            yield from map(directory.below, names)
    if link:
        for index in search_path.searches:
            yield from index.named(link)
    if build_id:
        yield from search_path.searched(build_id, name)
        yield from search_path.served(build_id, "debuginfo")


def _folders(search_path: SearchPath, origin: FileOrigin, build_id: str | None) -> list[TreeFile]:
    """Where the file was on the recorded machine, and where it is here."""
    folders = []
    if origin.recorded_path.startswith("/"):
        folders += search_path.at(os.path.dirname(origin.recorded_path), has_build_id=bool(build_id))
    if origin.file:
        tree, path = origin.file
        with suppress(FileProblem):
            folders.append(TreeFile(tree, os.path.dirname(tree.resolve(path))))
    return list(dict.fromkeys(folders))


def _accepted(candidates: Candidates, belongs: Callable[[Elf], bool]) -> Iterator[tuple[Elf, TreeFile]]:
    for file in candidates:
        if isinstance(file, TreeFile):
            try:
                elf = file.open_elf()
            except FileProblem:
                continue
            if belongs(elf) and not oversized(elf):
                yield elf, file


def _debug_link(elf: Elf) -> tuple[str, int | None]:
    """The debug file's name, and the checksum of its contents."""
    contents = elf.section_bytes(".gnu_debuglink")
    name = os.path.basename(os.fsdecode(contents.partition(b"\0")[0]))
    return name, int.from_bytes(contents[-4:], elf.byte_order) if name else None


def _crc32(elf: Elf) -> int:
    from zlib import crc32

    return crc32(elf.data)
