"""The loop that takes records from the queue, unwinds the samples among them, and stops with requests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Final

from pydwfl.model import End
from pydwfl.native import column, enough_memory, ffi, lib, without_gil
from pydwfl.native.records.contexts import ContextTable
from pydwfl.native.records.queue import RecordQueue
from pydwfl.native.records.stitching import ThreadLinks
from pydwfl.native.totals import Timeline, Totals
from pydwfl.native.unwind.sites import ENDS
from pydwfl.native.unwind.space import Space
from pydwfl.native.unwind.walk import Walk

LARGEST_RECORD: Final = lib.PD_LARGEST_RECORD
NO_DEADLINE: Final = (1 << 64) - 1
OFF_CPU_BIT: Final = lib.PD_OFF_CPU
NEED_STEP: Final = lib.PD_NEED_STEP
_LARGEST_HELD_COPY = 1 << 26


class LoopRequest:
    """See `pd_batcher_request`."""

    ADVANCE_STREAM: Final = lib.PD_DONE
    TAKE_BATCH: Final = lib.PD_TAKE_BATCH
    TAKE_RECORD: Final = lib.PD_TAKE_RECORD
    START_CLOCK: Final = lib.PD_START_CLOCK
    MEET_DEADLINE: Final = lib.PD_MEET_DEADLINE
    FILL_THREAD_CONTEXT: Final = lib.PD_FILL_THREAD_CONTEXT
    FILL_SPACE: Final = lib.PD_FILL_SPACE
    CHECK_KERNEL_CALL: Final = lib.PD_CHECK_KERNEL_CALL
    CHECK_TRAP_ENTRY: Final = lib.PD_CHECK_TRAP_ENTRY


class SampleLoop:
    def __init__(self, queue: RecordQueue, walk: Walk, is_big_endian: bool, off_cpu: bool) -> None:
        self._queue, self._walk = queue, walk  # C points to these
        self._frames = walk.native.frames
        self.native = native = ffi.gc(ffi.new("pd_batcher *"), lib.pd_batcher_clear)
        native.records, native.walk, native.big_endian = queue.native, walk.native, is_big_endian
        self.off_cpu = ffi.gc(ffi.new("pd_off_cpu *"), lib.pd_off_cpu_clear)
        native.off_cpu = self.off_cpu if off_cpu else ffi.NULL
        self.contexts, self.changed_kernel = ContextTable(), Space()
        native.contexts, native.kernel = self.contexts.native, self.changed_kernel.native
        native.deadline = NO_DEADLINE
        self.links: ThreadLinks | None = None
        self.record, self.sample = native.record, native.sample
        """Views of the latest ones, which change as the loop runs."""
        self.run = partial(without_gil(lib.pd_batcher_run), native)
        """Runs until Python must serve a `LoopRequest` or a request of the walk, and returns that."""

    def start_stitching(self) -> None:
        self.links, self.native.stitching.is_on = ThreadLinks(self.contexts), True

    @property
    def awaits_later_samples(self) -> bool:
        """Whether to let the batch fill, so that stitching does not depend on the size of each read."""
        copy = self.native.copy
        return bool(self.links and self.native.row_count) and not (copy and copy.size > _LARGEST_HELD_COPY)

    def finish_batch(self) -> bool:
        """Whether there is anything to take."""
        if self.links:
            samples = self.native.row_count
            enough_memory(lib.pd_batcher_finish_batch(self.native))
            self.links.drop_exited(samples)
        return self.native.row_count > 0 or self.has_copy

    def select(self, times: list[tuple[int, int]], cpus: list[tuple[int, int]]) -> None:
        """Keeps only the samples in these inclusive ranges. An empty list keeps all."""
        self._ranges = ffi.new("pd_range[]", sorted(times)), ffi.new("pd_range[]", sorted(cpus))
        self.native.times, self.native.cpus = ((ranges, len(ranges)) for ranges in self._ranges)

    def end_input(self) -> bool:
        """True if the loop must run on, for the threads that are still switched out."""
        if not self.native.off_cpu or self.native.input_has_ended:
            return False
        self.native.input_has_ended = True
        return True

    def record_bytes(self) -> bytes:
        record = self.record
        return ffi.buffer(record.data, record.size)[:]

    def row_column(self, field: str) -> list[int]:
        """A field of `pd_row`, for each sample since the last `clear_rows`."""
        return column(self.native.rows, self.native.row_count, field)

    def clear_rows(self) -> None:
        self.native.row_count = self._frames.count = 0

    def take_stack(self) -> tuple[list[int], list[int]]:
        """Clears a batch of one sample, and returns the site numbers and PCs of its frames."""
        frames = self._frames
        count = frames.count
        self.native.row_count = frames.count = 0
        return (ffi.unpack(frames.sites, count), ffi.unpack(frames.pcs, count)) if count else ([], [])

    @contextmanager
    def adding_to(self, totals: Totals, timeline: Timeline | None) -> Iterator[None]:
        """Meanwhile samples make no rows. `thread_and_end` decodes the contexts of the totals."""
        self.native.totals = totals.native
        self.native.timeline = ffi.NULL if timeline is None else timeline.native
        try:
            yield
        finally:
            self.native.totals = self.native.timeline = ffi.NULL

    def start_copying(self) -> None:
        """From now on records are copied as `--format perf` has them, for `take_copy`."""
        self.native.copy = self._copy = ffi.gc(ffi.new("pd_copy *"), lib.pd_copy_clear)

    @property
    def has_copy(self) -> bool:
        return bool(self.native.copy) and self._copy.size > 0

    def take_copy(self) -> bytes:
        size, self._copy.size = self._copy.size, 0
        return ffi.buffer(self._copy.bytes, size)[:]

    def site_uses(self, first: str = "frames", second: str = "leaves") -> tuple[list[int], list[int]]:
        """Two fields of each site's `pd_site_use`. The latest sites may have none."""
        uses, count = self.native.uses, min(self.native.use_count, self._walk.sites.native.count)
        return (column(uses, count, first), column(uses, count, second)) if count else ([], [])

    def samples_by_end(self) -> dict[str, int]:
        return {end: count for end, count in zip(ENDS, self.native.samples_by_end, strict=True) if count}

    def forget_sites(self) -> None:
        """C's part of `Sites.forget`. There must be no rows."""
        lib.pd_batcher_forget_sites(self.native)
        if self.links:
            self.links.empty_all()
        self.changed_kernel.unmap(0, (1 << 64) - 1)


def thread_and_end(context: int) -> tuple[int, End]:
    """The thread context's number and the end that a context in the loop's totals stands for."""
    thread, end = divmod(context, lib.PD_ENDS)
    return thread, ENDS[end]
