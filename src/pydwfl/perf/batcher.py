"""Runs the C loop over a stream of records, and passes each of its requests to whoever serves it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.errors import UsageError
from pydwfl.native.records.batcher import LoopRequest, SampleLoop
from pydwfl.native.records.distinct_frames import DistinctFrames
from pydwfl.perf.batch import Batch
from pydwfl.perf.format import records
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.host import HostFiles
from pydwfl.perf.selection import Selection
from pydwfl.perf.system import RecordedSystem
from pydwfl.perf.threads import ThreadContexts
from pydwfl.unwind.walker import Walker

_Taken = TypeVar("_Taken")

_FEWEST_FRAMES_WORTH_FORGETTING = 16384


class Batcher:
    def __init__(
        self,
        stream: RecordStream,
        walker: Walker,
        kernel: KernelSymbols,
        host: HostFiles,
        selection: Selection,
        stitch: bool,
    ) -> None:
        self._stream = stream
        self.walker = walker
        self.loop = SampleLoop(stream.queue, walker.walk, stream.byte_order == "big", selection.off_cpu)
        if stitch:
            self.loop.start_stitching()
        self._selection = selection
        selection.check(stream)
        self.system = RecordedSystem(stream, self.loop, walker, kernel, host)
        self.threads = ThreadContexts(stream, self.system.tasks, walker, selection, self.loop)
        self._frames = DistinctFrames(walker.sites.frames_at)
        self.on_progress: Callable[[int], None] | None = None
        self._share: tuple[float, float] | None = None

    @property
    def can_share(self) -> bool:
        """Stitching needs all the samples of a thread."""
        return self._stream.survives_fork and not self.loop.native.stitching.is_on

    def take_share(self, start: float, stop: float) -> None:
        """Adds up only the samples between these fractions of the records, and then ends."""
        self._share = start, stop
        self.loop.native.is_others_share = start > 0

    def stop_at_every_record(self) -> None:
        """From now on each batch has one sample, and None is yielded for each other record."""
        self._require_stored_records()
        self.loop.native.every_record = True

    def copy_records(self) -> None:
        """From now on each batch comes with records, for `SampleLoop.take_copy`. It may have no sample."""
        self._require_stored_records()
        self.loop.start_copying()

    def _require_stored_records(self) -> None:
        if self._selection.off_cpu:
            raise UsageError(
                "off-cpu cannot be used with the perf format or a script, which take stored records"
            )

    def batches(self) -> Iterator[Batch | None]:
        """In time order."""
        return self.run(self._take_batch)

    def compact(self) -> None:
        """For a reader that is done with a batch: frees what only its samples and earlier ones needed.

        Thread contexts may then be numbered from 0 again, and so may sites. If so, their lists are empty now.
        """
        self.threads.renumber_if_due()
        if self.walker.sites.is_mostly_stale:
            self.loop.forget_sites()
            self.walker.sites.forget()
            self._frames.clear()
        elif len(self._frames.made) > _FEWEST_FRAMES_WORTH_FORGETTING + 2 * self.walker.sites.native.count:
            self._frames.clear()  # each process has its own PCs for a site

    def run(self, take_batch: Callable[[], Iterable[_Taken]]) -> Iterator[_Taken | None]:
        """Yields what `take_batch` makes of the loop's rows. It must clear them."""
        loop, native, run = self.loop, self.loop.native, self.loop.run
        while True:
            request = run()
            if request == LoopRequest.TAKE_BATCH:
                self._stream.require_intact()
                if loop.finish_batch():
                    yield from take_batch()
            elif request == LoopRequest.TAKE_RECORD:
                self.system.apply(records.decode(loop.record_bytes(), self._stream.byte_order))
                if native.every_record:
                    yield None
            elif request == LoopRequest.FILL_THREAD_CONTEXT:
                self.threads.fill(native.thread, loop.sample)
            elif request == LoopRequest.FILL_SPACE:
                self.threads.fill_space(native.thread)
            elif request == LoopRequest.START_CLOCK:
                loop.select(self._selection.times(self._stream, native.first_time), self._selection.cpus)
            elif request == LoopRequest.CHECK_KERNEL_CALL:
                self.system.check_kernel_call(native.walk.caller_site)
            elif request == LoopRequest.CHECK_TRAP_ENTRY:
                self.system.check_trap_entry(native.walk.site)
            elif request == LoopRequest.MEET_DEADLINE:
                self.system.jit.catch_up()
            elif request != LoopRequest.ADVANCE_STREAM:
                self.walker.serve(request, self.threads.view(native.thread))
            else:
                # Reading a pipe may block, so first hand over the samples that it has already given.
                # A copy goes now too, ahead of any events that the stream announces next.
                is_due = loop.has_copy or (native.row_count and self._stream.size is None)
                if is_due and not loop.awaits_later_samples and loop.finish_batch():
                    self._stream.require_intact()
                    yield from take_batch()
                if self.on_progress:
                    self.on_progress(self._stream.position)
                if self.walker.checks.allows_more and self.walker.drop_overwritten():
                    loop.contexts.clear()
                if not self._stream.advance() and not loop.end_input():
                    break
                if self._share:
                    taken, (start, stop) = self._stream.fraction_taken, self._share
                    native.is_others_share &= taken < start
                    if taken >= stop:
                        break
        if loop.finish_batch():
            yield from take_batch()
        self.walker.drop_overwritten()

    def _take_batch(self) -> Iterator[Batch]:
        self.walker.sites.name_all()
        yield Batch(self.loop, self.walker, self.threads.in_order, self._frames)
        self.loop.clear_rows()
