"""What a recording's walks have met, in a form that adds up across the processes that shared the work."""

from collections import Counter
from typing import Any, NamedTuple, TypeVar

from pydwfl.binaries.files.finder import Attempt, FileRequest, Lookup
from pydwfl.binaries.files.lookup import MEMFD, OVERWRITTEN, rejected
from pydwfl.binaries.kernel.symbols import KernelFindings
from pydwfl.model import path_text
from pydwfl.perf.batcher import Batcher
from pydwfl.perf.jit_watch import JitFindings
from pydwfl.unwind.modules import AbsentModule, CodeModule, FileModule

_Fields = TypeVar("_Fields", bound=tuple[Any, ...])


class FileUse(NamedTuple):
    """A mapped file, and the search for it."""

    path: str
    build_id: str | None
    status: str
    """"found", "found-by-name", "missing" or "mismatched"."""
    found_at: str | None
    tried: tuple[Attempt, ...]
    stacks_cut: int
    """How many stacks ended in it: because it is missing, or lacks unwind information."""

    @property
    def is_absent(self) -> bool:
        return self.found_at is None

    def plus(self, earlier: "FileUse | None") -> "FileUse":
        """This use added to an earlier one of the same file."""
        return earlier._replace(stacks_cut=earlier.stacks_cut + self.stacks_cut) if earlier else self


class Findings(NamedTuple):
    ends: Counter[str]
    files: dict[tuple[FileRequest, bool], FileUse]
    cutting_memfds: list[str]
    overwritten: list[str]
    unconfirmed: list[str]
    search_notes: list[str]
    jit: JitFindings
    kernel: KernelFindings


def findings_of(batcher: Batcher) -> Findings:
    system, modules = batcher.system, batcher.walker.sites.modules
    cutting = [module for module in modules if module.stacks_cut and not isinstance(module, FileModule)]
    return Findings(
        Counter(batcher.loop.samples_by_end()),
        _reached_files(modules),
        [module.name for module in cutting if module.name and module.name.startswith(MEMFD)],
        [path_text(module.overwritten) for module in modules if module.overwritten],
        system.host.unconfirmed,
        list(batcher.walker.finder.search_path.notes),
        system.jit.findings,
        system.kernel.findings,
    )


def joined(earlier: _Fields, later: _Fields) -> _Fields:
    """The findings of two stretches of one recording, as if one process had read both."""
    return type(earlier)(*map(_joined_field, earlier, later))


def _joined_field(earlier: Any, later: Any) -> Any:
    match earlier:
        case bool() | JitFindings():
            return earlier | later
        case int() | Counter():
            return earlier + later
        case dict():
            return earlier | {key: use.plus(earlier.get(key)) for key, use in later.items()}
        case list():
            return list(dict.fromkeys(earlier + later))
    return joined(earlier, later)


def file_use(request: FileRequest, lookup: Lookup, stacks_cut: int) -> FileUse:
    path = path_text(request.path)
    if lookup.binary is None:
        status = "mismatched" if lookup.mismatched else "missing"
        return FileUse(path, request.build_id, status, None, lookup.tried, stacks_cut)
    elf = lookup.binary.elf
    status = "found-by-name" if lookup.by_name else "found"
    return FileUse(path, elf.build_id, status, path_text(elf.name), lookup.tried, stacks_cut)


def _reached_files(modules: list[CodeModule]) -> dict[tuple[FileRequest, bool], FileUse]:
    files: dict[tuple[FileRequest, bool], FileUse] = {}
    for module in modules:
        if isinstance(module, FileModule | AbsentModule) and module.file_request:
            request = FileRequest(module.name or "", module.file_request.build_id)
            lookup = rejected(module.overwritten, OVERWRITTEN) if module.overwritten else module.lookup
            key = request, lookup.binary is None
            files[key] = file_use(request, lookup, module.stacks_cut).plus(files.get(key))
    return files
