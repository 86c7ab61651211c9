"""Samples in bulk, as the C loop leaves them, for outputs that cannot afford an object per frame."""

from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.model import Frame, Sample
from pydwfl.native.records.batcher import SampleLoop
from pydwfl.native.records.distinct_frames import DistinctFrames
from pydwfl.native.unwind.sites import ENDS
from pydwfl.unwind.walker import Walker

_ROW_FIELDS = "thread", "time", "has_time", "cpu", "period", "end", "first_frame", "end_frame"


class ThreadContext(NamedTuple):
    """What the samples of one thread and event have in common."""

    comm: str | None
    pid: int | None
    tid: int | None
    event: str
    event_index: int
    arch: str | None


class Batch:
    """A view of the C loop's rows and their frames, valid until the loop goes on."""

    def __init__(
        self,
        loop: SampleLoop,
        walker: Walker,
        threads: list[ThreadContext],
        frames: DistinctFrames[list[Frame]],
    ) -> None:
        self._frames = frames
        self.column = loop.row_column
        self.native = loop.native
        self.sites = walker.sites
        self.threads = threads
        """By the number in a row's `thread`."""

    def samples(self) -> Iterator[Sample]:
        """Each has a list of its own, but equal frames are one object."""
        numbers, frames_at = self._frames.numbers(self.native.walk), self._frames.made
        threads, new = self.threads, tuple.__new__  # a third of the constructor's cost
        columns = map(self.column, _ROW_FIELDS)
        for thread, time, has_time, cpu, period, end, first, last in zip(*columns, strict=True):
            comm, pid, tid, event, _, arch = threads[thread]
            frames: list[Frame] = []
            for number in numbers[first:last]:
                frames += frames_at[number]
            when, where = time if has_time else None, None if cpu < 0 else cpu
            yield new(Sample, (comm, pid, tid, when, where, event, period, arch, ENDS[end], frames))
