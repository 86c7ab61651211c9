"""Runs the C loop over a stream of records, and keeps the tasks that it unwinds in."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from pydwfl import arch
from pydwfl.arch.compiled import translator
from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.perf.batch import Batch, ThreadContext
from pydwfl.perf.format import records
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.host import HostFiles
from pydwfl.perf.jit_watch import JitWatch
from pydwfl.perf.selection import Selection
from pydwfl.perf.tasks import Tasks
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.walker import Walker, WalkSpace

_Taken = TypeVar("_Taken")


class RawRecord(NamedTuple):
    type: int
    data: bytes
    event_index: int


class Batcher:
    def __init__(
        self,
        stream: RecordStream,
        walker: Walker,
        kernel: KernelSymbols,
        host: HostFiles,
        selection: Selection,
    ) -> None:
        self._stream = stream
        self.walker = walker
        self.kernel = kernel
        self._selection = selection
        self._times = ffi.new("pd_range[]", selection.times(stream))
        self.native = ffi.new("pd_batcher *")
        self.native.records = stream.native
        self.native.walk = walker.native
        self.native.big_endian = stream.byte_order == "big"
        self.native.times, self.native.time_count = self._times, len(self._times)
        self.native.epoch = 1
        self.jit = JitWatch(stream, self.native, walker)
        self.host = host
        walker.objection = self.host.objection
        self.tasks = Tasks(stream.build_ids, self.jit, self.host)
        self.on_progress: Callable[[int], None] | None = None
        self.threads: list[ThreadContext] = []
        self._thread_numbers: dict[ThreadContext, int] = {}
        self._targets: dict[int, WalkSpace] = {}  # by thread context; C points into them
        self._translators: dict[tuple[arch.Arch, int], CData] = {}
        self._candidates: dict[tuple[int, int], tuple[arch.Arch, ...]] = {}
        self._losses = [0, 0]  # as reported for the ring buffers, and for the events
        self.arches: dict[arch.Arch, None] = {}
        """Those of the samples so far."""

    @property
    def lost(self) -> int:
        # perf may report one loss in both ways.
        return max(self._losses)

    def batches(self) -> Iterator[Batch | None]:
        """In time order. Under `every_record` each has one sample, and None is any other record."""
        return self.run(self._batch)

    def run(self, hand_over: Callable[[], Iterable[_Taken]]) -> Iterator[_Taken | None]:
        """`hand_over` takes the rows and frames that have gathered, and sets their counts to zero."""
        native, record, run = self.native, self.native.record, lib.pd_batcher_run
        while True:
            request = run(native)
            if request == lib.PD_TAKE_RECORD:
                self._apply(records.decode(ffi.buffer(record.data, record.size)[:], self._stream.byte_order))
                if native.every_record:
                    yield None
            elif request == lib.PD_FILL_THREAD_CONTEXT:
                self._fill(native.thread)
            elif request == lib.PD_MEET_DEADLINE:
                self.jit.catch_up()
            elif request == lib.PD_TAKE_BATCH:
                yield from hand_over()
            elif request != lib.PD_DONE:
                self.walker.serve(request, self._targets[native.thread.number])
            else:
                # A pipe may now keep us waiting, and what it has given is printed first.
                if native.row_count and self._stream.size is None:
                    yield from hand_over()
                if self.on_progress:
                    self.on_progress(self._stream.position)
                if not self._stream.advance():
                    break
        if native.row_count:
            yield from hand_over()

    def current_record(self) -> RawRecord:
        record = self.native.record
        return RawRecord(record.type, ffi.buffer(record.data, record.size)[:], record.event)

    def _batch(self) -> Iterator[Batch]:
        self.walker.sites.name_all()
        yield Batch(self.native, self.walker.sites, self.threads)
        self.native.row_count = self.native.walk.frames.count = 0

    def _apply(self, record: records.Bookkeeping | None) -> None:
        match record:
            case records.Mmap(kernel=True):
                self.host.note(record)
                build_id = record.build_id or self._kernel_build_id(record.path)
                self.kernel.map(
                    record.start, record.start + record.size, record.offset, record.path, build_id
                )
            case records.Mmap(executable=True):
                # A sample during exec may have had to guess its CPU, for want of any file.
                if None in self.tasks.mappings(record.pid).chosen_arches.values():
                    lib.pd_batcher_forget_task(self.native, record.pid, record.tid)
                self.tasks.map(record)
            case records.Comm():
                self.tasks.rename(record)
                lib.pd_batcher_forget_task(self.native, record.pid, record.tid)
            case records.Fork():
                self.tasks.fork(record)
                lib.pd_batcher_forget_task(self.native, record.pid, record.tid)
            case records.Ksymbol(unregistered=False):
                self.walker.sites.name_all()  # it may take the place of one that earlier samples fell in
                self.kernel.add_symbol(record.address, record.size, record.name)
            case records.Lost():
                self._losses[record.samples_only] += record.count

    def _kernel_build_id(self, path: str) -> str | None:
        # The image's mapping has the name of its first symbol appended; its entry in the table does not.
        return self._stream.build_ids.get(path[: path.find("]") + 1] if path.startswith("[") else path)

    def _fill(self, thread: CData) -> None:
        mappings = self.tasks.mappings(thread.pid)
        thread.epoch = self.native.epoch
        if thread.abi == lib.PD_MAPPINGS_ONLY:
            thread.target.space = mappings.native
            return
        event, comm = self._stream.events[thread.event], self.tasks.name(thread.tid)
        thread.is_selected = self._selection.keeps(thread.pid, thread.tid, comm, event.name)
        if not thread.is_selected:
            return
        arches = self._possible_arches(thread.abi, event.user_register_mask)
        if not arches and self._stream.machine is None:
            arches = tuple(filter(None, [self.walker.arch_of_files(mappings, arch.every())]))
        elif len(arches) > 1 and thread.abi and not (self._stream.machine or self._stream.elf_machine):
            arches = tuple(sorted(arches, key=partial(self._doubts, event.user_register_mask, mappings)))
        target = self.walker.target(mappings, arches)
        ids = (None if number == -1 else number for number in (thread.pid, thread.tid))
        facts = ThreadContext(
            comm, next(ids), next(ids), event.name, thread.event, target.arch.name if target.arch else None
        )
        thread.number = self._thread_numbers.setdefault(facts, len(self.threads))
        if thread.number == len(self.threads):
            self.threads.append(facts)
        self._targets[thread.number] = target
        thread.target = target.native
        if target.arch is not None:
            self.arches[target.arch] = None
            key = target.arch, event.user_register_mask
            thread.translator = self._translators.setdefault(key, translator(*key))

    def _doubts(self, mask: int, mappings: Mappings, cpu: arch.Arch) -> tuple[bool, bool]:
        """Ranks the CPUs that share a register mask, in case no file is found to decide between them."""
        registers = ffi.new("pd_registers *")
        lib.pd_translate(translator(cpu, mask), self.native.sample.registers, registers)
        is_named = any(f"/{cpu.name}" in file.path or f"-{cpu.name}" in file.path for file in mappings)
        return not lib.pd_space_find(mappings.native, registers.pc), not is_named

    def _possible_arches(self, abi: int, mask: int) -> tuple[arch.Arch, ...]:
        if (abi, mask) not in self._candidates:
            stream = self._stream
            self._candidates[abi, mask] = arch.of_recording(
                stream.machine, stream.elf_machine, stream.byte_order, abi, mask
            )
        return self._candidates[abi, mask]
