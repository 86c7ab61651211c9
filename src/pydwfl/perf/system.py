"""The recorded system as it is at the record being read: its tasks, its kernel and its generated code."""

from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.native.records.batcher import SampleLoop
from pydwfl.perf.format import records
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.host import HostFiles
from pydwfl.perf.jit_watch import JitWatch
from pydwfl.perf.tasks import Tasks
from pydwfl.unwind.walker import Walker


class RecordedSystem:
    def __init__(
        self, stream: RecordStream, loop: SampleLoop, walker: Walker, kernel: KernelSymbols, host: HostFiles
    ) -> None:
        self._build_ids = stream.build_ids
        self._loop = loop
        self._sites = walker.sites
        self.kernel = kernel
        self.host = host
        self.jit = JitWatch(stream, loop, walker)
        self.tasks = Tasks(stream.build_ids, self.jit, host)
        self._lost_records = self._lost_samples = 0

    @property
    def lost(self) -> int:
        """How many records the kernel dropped. perf may report one loss in both ways."""
        return max(self._lost_records, self._lost_samples)

    def apply(self, record: records.SideBand | None) -> None:
        match record:
            case records.Mmap(kernel=True):
                self.host.note(record)
                build_id = record.build_id or self._kernel_build_id(record.path)
                self.kernel.map(
                    record.start, record.start + record.size, record.offset, record.path, build_id
                )
            case records.Mmap(executable=True):
                # A sample during exec may have had to guess its CPU, because no file was mapped yet.
                if None in self.tasks.mappings(record.pid).chosen_arches.values():
                    self._loop.invalidate_task(record.pid, record.tid)
                self.tasks.map(record)
            case records.Comm():
                self.tasks.rename(record)
                self._loop.invalidate_task(record.pid, record.tid)
            case records.Fork():
                self.tasks.fork(record)
                self._loop.invalidate_task(record.pid, record.tid)
            case records.Ksymbol(unregistered=False):
                self._sites.name_all()  # the new symbol may replace one that earlier samples fell in
                self.kernel.add_symbol(record.address, record.size, record.name)
            case records.Lost(samples_only=True):
                self._lost_samples += record.records
            case records.Lost():
                self._lost_records += record.records

    def _kernel_build_id(self, path: str) -> str | None:
        # The image's mapping has the name of its first symbol appended; its entry in the table does not.
        return self._build_ids.get(path[: path.find("]") + 1] if path.startswith("[") else path)
