"""The processes and threads of a recording, as they are at the record being read."""

from pydwfl.arch import COMPAT_VDSOS
from pydwfl.binaries.files.finder import FileRequest
from pydwfl.binaries.jit.formats import is_jitdump
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.model import LAST_ADDRESS, decode_text
from pydwfl.perf.format.records import Comm, Fork, Mmap
from pydwfl.perf.host import HostFiles
from pydwfl.perf.jit_watch import JitWatch
from pydwfl.unwind.modules import is_anonymous
from pydwfl.unwind.space import FileRequests, Mappings

_IDLE_TID = 0


class Tasks:
    """Nothing is dropped at an exit: samples can follow it, and a reused id comes with a FORK."""

    def __init__(self, build_ids: dict[str, str], jit: JitWatch, host: HostFiles) -> None:
        self._host = host
        self._build_ids = build_ids
        self._jit = jit
        self.file_requests = FileRequests()
        self._mappings: dict[int, Mappings] = {}
        self._names: dict[int, str | None] = {_IDLE_TID: "swapper"}
        self._earlier_parents: dict[int, int] = {}  # of the processes that were already running

    def mappings(self, pid: int) -> Mappings:
        if pid not in self._mappings:
            self._mappings[pid] = Mappings(self.file_requests)
        return self._mappings[pid]

    def name(self, tid: int) -> str | None:
        return self._names.get(tid)

    def map(self, record: Mmap) -> None:
        mappings = self.mappings(record.pid)
        self._host.note(record)
        build_id = record.build_id or self._build_id(record)
        request = FileRequest(record.path, build_id, None, record.inode, record.generation)
        if is_jitdump(record.path) or is_anonymous(request):
            mappings.generated = mappings.generated or self._first_functions(record.pid)
            if is_jitdump(record.path):
                mappings.generated.add_dump(record.path)
                return
        end = min(record.start + record.size, LAST_ADDRESS)
        mappings.map(record.start, end, record.offset, request)

    def rename(self, record: Comm) -> None:
        self._names[record.tid] = decode_text(record.name)
        if record.is_exec:
            self._mappings.pop(record.pid, None)
            self._earlier_parents.pop(record.pid, None)

    def fork(self, record: Fork) -> None:
        self._names[record.tid] = self._names.get(record.parent_tid)
        if record.pid == record.parent_pid:  # a new thread
            return
        parent = self._mappings.get(record.parent_pid)
        self._earlier_parents.pop(record.pid, None)
        # perf makes up a FORK for each process that was already running, and then lists its mappings.
        if parent is None or record.synthetic:
            self._mappings.pop(record.pid, None)
            self._earlier_parents[record.pid] = record.parent_pid
        else:
            child = self._mappings[record.pid] = parent.copy()
            child.generated = parent.generated and self._jit.functions_of(record.pid, parent.generated)

    def _first_functions(self, pid: int) -> JitFunctions:
        parent = self._mappings.get(self._earlier_parents.get(pid, -1))
        return self._jit.functions_of(pid, parent.generated if parent else None)

    def _build_id(self, record: Mmap) -> str | None:
        if record.path != "[vdso]":
            return self._build_ids.get(record.path)
        # Every vDSO is mapped as "[vdso]", but the table of ids tells a 32-bit task's apart.
        names = [*(COMPAT_VDSOS if record.start < 1 << 32 else ()), record.path]
        return next(filter(None, map(self._build_ids.get, names)), None) or self._host.vdso_build_id(record)
