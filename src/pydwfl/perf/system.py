"""The recorded system as it is at the record being read: its tasks, its kernel and its generated code."""

from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.model import LAST_ADDRESS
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
        self.tasks = Tasks(stream.build_ids, self.jit, host, loop.contexts, walker.finder)
        # perf writes the samples of --off-cpu at the very end, for tasks that may be long gone.
        self._has_late_samples = any(event.layout.is_off_cpu for event in stream.events)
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
                self._change_kernel(record.start, record.size)
                self.kernel.map(
                    record.start, record.start + record.size, record.offset, record.path, build_id
                )
            case records.Mmap(executable=True):
                self.tasks.map(record)
            case records.Comm():
                self.tasks.rename(record)
            case records.Fork():
                self.tasks.fork(record)
            case records.Exit():
                self.tasks.exit(record)
                if not self._has_late_samples:
                    self.tasks.sweep_if_due()
            case records.Ksymbol():
                self._change_kernel(record.address, record.size)
                if record.unregistered:
                    self.kernel.remove_symbol(record.address, record.size)
                else:
                    self.kernel.add_symbol(record.address, record.size, record.name)
            case records.Lost(samples_only=True):
                self._lost_samples += record.records
            case records.Lost():
                self._lost_records += record.records

    def check_kernel_call(self, site: int) -> None:
        return_address = self._sites.site(site).address + 1 & LAST_ADDRESS
        self._sites.set_follows_call(site, self.kernel.locate([return_address])[0].offset != 0)

    def check_trap_entry(self, site: int) -> None:
        self._sites.set_takes_traps(site, self.kernel.takes_traps(self._sites.site(site).address))

    def _change_kernel(self, start: int, size: int) -> None:
        """Earlier samples in the range keep their names, and later ones get sites of their own."""
        if self._sites.native.count:
            self._sites.name_all()
            end = min(start + size, LAST_ADDRESS)
            self._loop.changed_kernel.map(start, end, 0, self._sites.add_kernel_version())

    def _kernel_build_id(self, path: str) -> str | None:
        # The image's mapping has the name of its first symbol appended; its entry in the table does not.
        return self._build_ids.get(path[: path.find("]") + 1] if path.startswith("[") else path)
