"""A request for a mapped file, its outcome, and the checking of each candidate in between."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.files.checks import misfit, mismatch, oversized, unfit_to_run
from pydwfl.binaries.files.search_path import Attempt
from pydwfl.binaries.files.trees import TreeFile
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import NOT_ELF, Elf, FileProblem, FileVersion
from pydwfl.native.unwind.space import MappedRange

DELETED = " (deleted)"
IN_ZIP = "!/"
"""Android writes a library in an APK as `base.apk!/lib/libx.so`."""
MEMFD = "/memfd:"
OVERWRITTEN = "overwritten while it was being read"


class FileRequest(NamedTuple):
    """The last three fields tell apart the files that were mapped under one path."""

    path: str
    """As recorded, in the file system's encoding; or a name such as "[vdso]"."""
    build_id: str | None = None
    image: bytes | None = None
    """The file's bytes, if the caller has them."""
    inode: int = 0
    generation: int = 0
    version: FileVersion | None = None
    """That of this host's file at the path, when it was mapped."""

    @property
    def key(self) -> tuple[str, str | None, int, int]:
        """What a recording says of the file."""
        return self.path, self.build_id, self.inode, self.generation

    def misfit(self, elf: Elf, mapping: MappedRange | None, file_start: int = 0) -> str | None:
        # A tool that gives neither an id nor an inode has often rounded the mapping's end up too.
        return misfit(elf, mapping, file_start, has_exact_end=bool(self.build_id or self.inode))


class Source:
    """Where a file was found, and what was there at the time."""

    def __init__(
        self, file: TreeFile, version: FileVersion | None, member: str = "", offset: int = 0
    ) -> None:
        self.file, self.version = file, version
        self.member = member
        """If `file` is a zip, the name of the ELF file in it."""
        self.offset = offset
        """Where the ELF file starts, among the offsets that mappings give."""


class Lookup:
    def __init__(
        self,
        binary: Binary | None,
        mismatched: bool = False,
        tried: tuple[Attempt, ...] = (),
        by_name: bool = False,
        source: Source | None = None,
    ) -> None:
        self.binary = binary
        self.mismatched = mismatched
        """There is no binary, but another build, or a file for another CPU, was found."""
        self.tried = tried
        self.by_name = by_name
        """The binary was matched by its file name and CPU alone."""
        self.source = source

    @property
    def offset(self) -> int:
        return self.source.offset if self.source else 0


def rejected(place: str, reason: str) -> Lookup:
    return Lookup(None, mismatched=True, tried=(Attempt(place, reason),))


class Found:
    def __init__(self, elf: Elf, source: Source | None = None, by_name: bool = False) -> None:
        self.elf, self.source, self.by_name = elf, source, by_name


class CandidateChecker:
    """Checks the candidate files for one mapping, and remembers what was wrong with each."""

    def __init__(self, request: FileRequest, arches: Sequence[Arch], mapping: MappedRange | None) -> None:
        self._request = request
        self._build_id = request.build_id
        self._arches = arches
        self._mapping = mapping
        self.member = ""
        """If set, the candidates are zips that hold the file under this name."""
        self.tried: dict[Attempt, None] = {}
        self.mismatched = False
        self.depends_on_mapping = False
        """Whether a candidate was refused that might suit another mapping."""

    def refuse(self, place: str, problem: str | None) -> None:
        self.tried[Attempt(place, problem)] = None

    def would_match(self, elf: Elf) -> bool:
        # The id goes first: asking a file for its CPU imports that CPU's folder.
        return not (mismatch(elf, self._build_id) or mismatch(elf, None, self._arches))

    def check(self, place: str, open_file: Callable[[], Found], *, is_whole: bool = True) -> Found | None:
        try:
            found = open_file()
        except FileProblem as error:
            self.refuse(place, error.problem)
            return None
        elf, offset = found.elf, found.source.offset if found.source else 0
        difference = mismatch(elf, self._build_id, self._arches)
        problem = difference or (is_whole and unfit_to_run(elf)) or oversized(elf)
        if not problem:
            problem = difference = self._request.misfit(elf, self._mapping, offset)
            self.depends_on_mapping |= problem is not None
        self.mismatched |= difference is not None
        if problem:
            self.refuse(place, problem)
            return None
        return found

    def first(self, candidates: Iterable[TreeFile | Attempt]) -> Found | None:
        for candidate in candidates:
            if isinstance(candidate, Attempt):
                self.refuse(*candidate)
            elif found := self.check(candidate.place, partial(self._open, candidate)):
                return found
        return None

    def _open(self, file: TreeFile) -> Found:
        source = Source(file, file.version())
        try:
            if not self.member:
                return Found(file.open_elf(), source)
        except FileProblem as error:
            if error.problem != NOT_ELF:
                raise
            self.depends_on_mapping = True
        from pydwfl.binaries.files.zips import open_member

        elf, member, offset = open_member(file, self.member, self._mapping.offset if self._mapping else None)
        return Found(elf, Source(file, source.version, member, 0 if self.member else offset))
