"""`Dwfl`: a libdwfl session that cannot be misused into a crash."""

import os
from collections.abc import Callable
from typing import NoReturn, Self, TypeAlias, TypeVar

from pydwfl import arch as arches
from pydwfl.elf.file import Elf, FileProblem
from pydwfl.errors import LibraryError, UsageError, checked_integer, checked_path, checked_word, optional_path
from pydwfl.libdw.attachment import Attached, Callbacks, checked_tid
from pydwfl.libdw.core import AttachedCore, CoreImage
from pydwfl.libdw.gate import Gate, while_open
from pydwfl.libdw.library import too_old_for
from pydwfl.libdw.module import ElfKind, Module, kind_of
from pydwfl.libdw.modules import Modules
from pydwfl.libdw.process import AttachedProcess
from pydwfl.libdw.search import FileSearch, FindDebuginfo, FindElf
from pydwfl.libdw.walk import Frame, ThreadWalker, Walk

_MOST_FRAMES = 1 << 20

_Path: TypeAlias = str | os.PathLike[str]
_R = TypeVar("_R")


class Dwfl:
    """A set of modules and one target to unwind: `dwfl_begin` to `dwfl_end`. Calls are serialised.

    `find_elf(name, build_id)` and `find_debuginfo(name, debuglink, build_id)` are asked for a module's file
    and its debug file. They return a path, or None for the usual places.
    """

    def __init__(
        self, *, find_elf: FindElf | None = None, find_debuginfo: FindDebuginfo | None = None
    ) -> None:
        _check_hooks(find_elf=find_elf, find_debuginfo=find_debuginfo)
        self._gate = Gate(self, FileSearch(find_elf, find_debuginfo))
        self._modules = Modules(self._gate)
        self._attached: tuple[Attached, ElfKind] | None = None
        self._core: CoreImage | None = None
        self._is_walking = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Dwfl cannot be copied or pickled; make a new one")

    def close(self) -> None:
        """`dwfl_end`. Closing twice is harmless."""
        gate = self._gate
        with gate.lock:
            if gate.depth or gate.search.is_searching:
                raise UsageError("a Dwfl cannot be closed from inside one of its own calls")
            gate.session.end()
            self._modules.clear()
            self._attached = self._core = None

    @while_open
    def report_elf(self, path: _Path, bias: int = 0) -> Module:
        """`dwfl_report_elf`: adds a file whose run-time addresses are its ELF addresses plus `bias`."""
        return self._modules.report_elf(checked_path("the file", path), checked_word("the bias", bias))

    @while_open
    def report_offline(self, path: _Path) -> Module:
        """`dwfl_report_offline`: adds a file at some free address, unless it has a fixed one."""
        return self._modules.report_offline(checked_path("the file", path))

    @while_open
    def linux_proc_report(self, pid: int) -> None:
        """`dwfl_linux_proc_report`: adds what a process has mapped. Repeat it after dlopen or dlclose."""
        if self._gate.depth > 1 or self._core:
            raise UsageError("a process cannot be reported from a callback, or beside a core")
        self._modules.report_process(checked_tid("the process id", pid))

    @while_open
    def core_file_report(self, path: _Path, executable: _Path | None = None) -> None:
        """`dwfl_core_file_report`: adds the modules of a core. It must be the first report."""
        core = CoreImage(checked_path("the core", path), optional_path("executable", executable))
        self._modules.report_core(core)
        self._core = core

    @while_open
    def getmodules(self) -> list[Module]:
        """`dwfl_getmodules`. This opens each module's file."""
        return list(self._modules)

    @while_open
    def addrmodule(self, address: int) -> Module | None:
        """`dwfl_addrmodule`: the module at a run-time address."""
        return self._modules.at(checked_word("the address", address))

    @while_open
    def attach_state(self, callbacks: Callbacks, arch: str | None = None) -> None:
        """`dwfl_attach_state`, once per Dwfl. With no `arch`, the CPU is that of the first module."""
        self._require_unattached()
        for name in "next_thread", "memory_read", "set_initial_registers":
            if not callable(getattr(callbacks, name, None)):
                raise UsageError(f"the callbacks need a method {name}")
        first = self._modules.first
        kind = _supported(_chosen_kind(arch, first), first.flags if first else 0)
        self._attached = self._gate.session.attach(callbacks, *kind), kind

    @while_open
    def linux_proc_attach(self, pid: int, assume_ptrace_stopped: bool = False) -> None:
        """`dwfl_linux_proc_attach`. A thread is stopped while it is walked, unless the caller stops it."""
        self._require_unattached()
        pid = checked_tid("the process id", pid)
        try:
            program = Elf.open(f"/proc/{pid}/exe")
        except FileProblem as error:
            raise FileProblem(f"process {pid}", error.problem or "No such process") from None
        kind = _supported(kind_of(program), program.flags)
        self._attached = AttachedProcess(self._gate.session.handle, pid, bool(assume_ptrace_stopped)), kind

    @while_open
    def core_file_attach(self) -> int:
        """`dwfl_core_file_attach`, to the core that was reported. Returns its process id."""
        self._require_unattached()
        if self._core is None:
            raise UsageError("call core_file_report before core_file_attach")
        kind = _supported(kind_of(self._core.elf), self._core.elf.flags)
        attached = AttachedCore(self._gate.session.handle, self._core)
        self._attached = attached, kind
        return attached.pid

    @while_open
    def getthreads(self) -> list[int]:
        """`dwfl_getthreads`: the id of each thread."""
        return self._alone(lambda attached, _: attached.threads())

    @while_open
    def getthread_frames(
        self, tid: int, max_frames: int = 1024, on_frame: Callable[[Frame], object] | None = None
    ) -> Walk:
        """`dwfl_getthread_frames`: libdw's own walk, with its guesses where there is no CFI.

        `on_frame` runs before the step from each frame, and a true result stops the walk. An exception in
        a callback stops it too, and is raised again from here.
        """
        tid = checked_tid("the thread id", tid)
        max_frames = checked_integer("max_frames", max_frames, 0, _MOST_FRAMES)
        _check_hooks(on_frame=on_frame)
        dwfl = self._gate.session.handle
        return self._alone(
            lambda *target: ThreadWalker(dwfl, self._modules, *target).walk(tid, max_frames, on_frame)
        )

    def _alone(self, work: Callable[[Attached, ElfKind], _R]) -> _R:
        if self._attached is None:
            raise UsageError("call attach_state, linux_proc_attach or core_file_attach first")
        if self._is_walking:
            raise UsageError("a walk or getthreads cannot be started from a callback of the same Dwfl")
        try:
            self._is_walking = True
            return work(*self._attached)
        finally:
            self._is_walking = False

    def _require_unattached(self) -> None:
        if self._attached is not None:
            raise UsageError("this Dwfl is already attached; make a new one for another target")


def _check_hooks(**hooks: object) -> None:
    for name, hook in hooks.items():
        if hook is not None and not callable(hook):
            raise UsageError(f"{name} must be a function, not {hook!r:.60}")


def _supported(kind: ElfKind, flags: int) -> ElfKind:
    descriptor = arches.of_elf(*kind, flags)
    if descriptor and (reason := too_old_for(descriptor)):
        raise LibraryError(reason)
    return kind


def _chosen_kind(arch: str | None, first: Elf | None) -> ElfKind:
    if arch is None:
        if first is None:
            raise UsageError("report a module first, or name the CPU with `arch`")
        return kind_of(first)
    # A name may leave the byte order open.
    candidates = [(each.elf_machine, each.address_size, each.byte_order) for each in arches.named(str(arch))]
    return kind_of(first) if first and kind_of(first) in candidates else candidates[0]
