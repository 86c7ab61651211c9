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
        self.lanes: list[ThreadContext] = []
        self._lane_numbers: dict[ThreadContext, int] = {}
        self._targets: dict[int, WalkSpace] = {}  # by lane number; they keep what C's lanes point to alive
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
            elif request == lib.PD_FILL_LANE:
                self._fill(native.lane)
            elif request == lib.PD_MEET_DEADLINE:
                self.jit.catch_up()
            elif request == lib.PD_TAKE_BATCH:
                yield from hand_over()
            elif request != lib.PD_DONE:
                self.walker.serve(request, self._targets[native.lane.number])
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
        yield Batch(self.native, self.walker.sites, self.lanes)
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

    def _fill(self, lane: CData) -> None:
        mappings = self.tasks.mappings(lane.pid)
        lane.epoch = self.native.epoch
        if lane.abi == lib.PD_MAPPINGS_ONLY:
            lane.target.space = mappings.native
            return
        event, comm = self._stream.events[lane.event], self.tasks.name(lane.tid)
        lane.is_selected = self._selection.keeps(lane.pid, lane.tid, comm, event.name)
        if not lane.is_selected:
            return
        arches = self._possible_arches(lane.abi, event.user_register_mask)
        if not arches and self._stream.machine is None:
            arches = tuple(filter(None, [self.walker.arch_of_files(mappings, arch.ARCHES)]))
        elif len(arches) > 1 and lane.abi and not (self._stream.machine or self._stream.elf_machine):
            arches = tuple(sorted(arches, key=partial(self._doubts, event.user_register_mask, mappings)))
        target = self.walker.target(mappings, arches)
        ids = (None if number == -1 else number for number in (lane.pid, lane.tid))
        facts = ThreadContext(
            comm, next(ids), next(ids), event.name, lane.event, target.arch.name if target.arch else None
        )
        lane.number = self._lane_numbers.setdefault(facts, len(self.lanes))
        if lane.number == len(self.lanes):
            self.lanes.append(facts)
        self._targets[lane.number] = target
        lane.target = target.native
        if target.arch is not None:
            self.arches[target.arch] = None
            key = target.arch, event.user_register_mask
            lane.translator = self._translators.setdefault(key, translator(*key))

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
