"""The processes and threads of a recording, as they are at the record being read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydwfl.arch import COMPAT_VDSOS
from pydwfl.binaries.files.finder import DELETED, FileRequest, Finder
from pydwfl.binaries.jit import is_jitdump
from pydwfl.model import LAST_ADDRESS, decode_text
from pydwfl.native.records.contexts import ContextTable
from pydwfl.native.unwind.space import MappedRange
from pydwfl.perf.format.records import Comm, Exit, Fork, Mmap
from pydwfl.perf.host import HostFiles
from pydwfl.perf.jit_watch import JitWatch
from pydwfl.unwind.modules import is_anonymous
from pydwfl.unwind.space import FileRequests, Mappings

if TYPE_CHECKING:
    from pydwfl.binaries.jit.functions import JitFunctions

_IDLE_TID = 0
_EXITS_IN_A_SWEEP = 1024
_FUNCTIONS_WORTH_AN_EXIT = 64


class Process(Mappings):
    """One program's run: exec starts another."""

    __slots__ = ("earlier_parent", "pid", "threads")

    def __init__(self, pid: int, file_requests: FileRequests) -> None:
        Mappings.__init__(self, file_requests)
        self.pid = pid
        self.threads: set[Thread] = set()
        self.earlier_parent = -1
        """The parent's pid, if the process was already running."""


class Thread:
    __slots__ = ("has_exited", "name", "process", "tid", "was_sampled")

    def __init__(self, tid: int, name: str | None, process: Process) -> None:
        self.tid, self.name, self.process = tid, name, process
        self.has_exited = self.was_sampled = False
        process.threads.add(self)


class Tasks:
    """Samples follow a thread's EXIT while the kernel tears it down, so exited threads are dropped in sweeps.

    A sweep drops those that had no sample since the sweep before. A process goes with its last thread.
    """

    def __init__(
        self,
        build_ids: dict[str, str],
        jit: JitWatch,
        host: HostFiles,
        contexts: ContextTable,
        finder: Finder,
    ) -> None:
        self._finder = finder
        self._host = host
        self._build_ids = build_ids
        self._jit = jit
        self._contexts = contexts
        self.file_requests = FileRequests()
        self._plain_files: dict[tuple[object, ...], FileRequest] = {}
        """Those met so far, which most later mappings are of."""
        self._processes: dict[int, Process] = {}
        self.threads: dict[int, Thread] = {}
        self._exited: list[Thread] = []
        self._until_sweep = _EXITS_IN_A_SWEEP
        self._start_process(_IDLE_TID, "swapper")

    def mappings(self, pid: int) -> Process:
        return self._processes.get(pid) or self._start_process(pid, self.name(pid))

    def thread(self, pid: int, tid: int) -> Thread:
        if tid not in self.threads:
            process = self.mappings(pid)  # a new one comes with its main thread
            if tid not in self.threads:
                self.threads[tid] = Thread(tid, None, process)
        return self.threads[tid]

    def name(self, tid: int) -> str | None:
        thread = self.threads.get(tid)
        return thread.name if thread else None

    def map(self, record: Mmap) -> None:
        mappings = self.mappings(record.pid)
        if None in mappings.chosen_arches.values():  # a sample during exec had no file to tell its CPU by
            self._contexts.invalidate_process(record.pid)
        build_id = record.build_id or self._build_id(record)
        end = min(record.start + record.size, LAST_ADDRESS)
        identity = record.path, build_id, record.inode, record.generation
        if identity in self._plain_files and not mappings.generated:
            mappings.map(record.start, end, record.offset, self._plain_files[identity])
            return
        request = FileRequest(record.path, build_id, None, record.inode, record.generation)
        is_dump = is_jitdump(record.path)
        if is_memory := is_anonymous(request):
            request = FileRequest(record.path)  # shared memory has ever new inodes, which tell nothing
        elif not is_dump:
            self._host.note(record)
        if is_memory or is_dump:
            mappings.generated = mappings.generated or self._first_functions(mappings)
            if is_dump:
                mappings.generated.add_dump(record.path)
                return
        # libhugetlbfs copies code into a nameless file.
        if is_memory or (record.path.endswith(DELETED) and not build_id):
            self._map_memory(mappings, record.start, end, record.offset, request)
            return
        mappings.map(record.start, end, record.offset, request)
        self._plain_files[identity] = request
        # perf lists a running process's mappings upwards, so a copy of this file's first pages came earlier.
        below = mappings.generated and record.start and mappings.space.find(record.start - 1)
        if below and is_anonymous(mappings.file_request(below)):
            self._restore_code(mappings, mappings.space.find(record.start), below.start, below.end)

    def _map_memory(self, process: Process, start: int, end: int, offset: int, request: FileRequest) -> None:
        # The first is what it follows directly, if anything; the second is what it replaces.
        near = process.space.find(start - 1) if start else None, process.space.first_in(start, end)
        process.map(start, end, offset, request)
        for mapping in near:
            self._restore_code(process, mapping, start, end)

    def _restore_code(self, process: Process, file: MappedRange | None, start: int, end: int) -> None:
        if file and not is_anonymous(process.file_request(file)):
            from pydwfl.perf.remapped import restore_code

            restore_code(self._finder, process, file, start, end)

    def rename(self, record: Comm) -> None:
        name = decode_text(record.name)
        if record.is_exec:
            self._start_process(record.pid, name)
        self.thread(record.pid, record.tid).name = name
        self._contexts.invalidate_thread(record.tid)

    def fork(self, record: Fork) -> None:
        pid, parent_pid, tid = record.pid, record.parent_pid, record.tid
        name = self.name(record.parent_tid)
        if pid == parent_pid:
            self._start_thread(tid, name, self.mappings(pid))
            return
        parent, child = self._processes.get(parent_pid), self._start_process(pid, name)
        if tid != pid:
            self._start_thread(tid, name, child)
        # perf makes up a FORK for each process that was already running, and then lists its mappings.
        if parent is None or record.synthetic:
            child.earlier_parent = parent_pid
        else:
            child.space.copy_from(parent.space)
            child.generated = parent.generated and self._jit.functions_of(pid, parent.generated)

    def exit(self, record: Exit) -> None:
        self._end(self.thread(record.pid, record.tid))

    def _start_process(self, pid: int, name: str | None) -> Process:
        earlier = self._processes.get(pid)
        process = self._processes[pid] = Process(pid, self.file_requests)
        self._start_thread(pid, name, process)
        if earlier:
            for thread in list(earlier.threads):
                self._end(thread)
            self._contexts.invalidate_process(pid)
        return process

    def _start_thread(self, tid: int, name: str | None, process: Process) -> None:
        earlier, self.threads[tid] = self.threads.get(tid), Thread(tid, name, process)
        if earlier:
            self._end(earlier)
            self._contexts.invalidate_thread(tid)

    def _end(self, thread: Thread) -> None:
        if not thread.has_exited:
            thread.has_exited = thread.was_sampled = True  # so that it outlasts the next sweep
            self._exited.append(thread)
            process = thread.process
            self._until_sweep -= 1
            if process.generated and thread.tid == process.pid:
                self._until_sweep -= process.generated.count // _FUNCTIONS_WORTH_AN_EXIT

    def sweep_if_due(self) -> None:
        if self._until_sweep > 0:
            return
        exited, self._exited, self._until_sweep = self._exited, [], _EXITS_IN_A_SWEEP
        for thread in exited:
            is_current = self.threads.get(thread.tid) is thread
            if is_current:
                self._contexts.invalidate_thread(thread.tid)  # its next sample then marks it again
            if is_current and thread.was_sampled:
                thread.was_sampled = False
                self._exited.append(thread)
                continue
            if is_current:
                del self.threads[thread.tid]
            self._drop_from_process(thread)

    def _drop_from_process(self, thread: Thread) -> None:
        process = thread.process
        process.threads.remove(thread)
        if process.threads:
            return
        if self._processes.get(process.pid) is process:
            del self._processes[process.pid]
            self._contexts.invalidate_process(process.pid)
        if process.generated:
            self._jit.release(process.generated)

    def _first_functions(self, process: Process) -> JitFunctions:
        parent = self._processes.get(process.earlier_parent)
        return self._jit.functions_of(process.pid, parent.generated if parent else None)

    def _build_id(self, record: Mmap) -> str | None:
        if record.path != "[vdso]":
            return self._build_ids.get(record.path)
        # Every vDSO is mapped as "[vdso]", but the table of ids tells a 32-bit task's apart.
        names = [*(COMPAT_VDSOS if record.start < 1 << 32 else ()), record.path]
        return next(filter(None, map(self._build_ids.get, names)), None) or self._host.vdso_build_id(record)
