"""Samples in bulk, as the C loop leaves them, for outputs that cannot afford an object per frame."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from pydwfl.model import Frame, Sample
from pydwfl.native.records.batcher import SampleLoop
from pydwfl.native.records.distinct_frames import DistinctFrames
from pydwfl.native.unwind.sites import ENDS
from pydwfl.unwind.walker import Walker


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
        frames: DistinctFrames[Frame],
    ) -> None:
        self._frames = frames
        self.column = loop.row_column
        self.native = loop.native
        self.sites = walker.sites
        self.threads = threads
        """By the number in a row's `thread`."""

    def samples(self) -> Iterator[Sample]:
        """Each sample has a list of frames of its own, but equal frames are one object."""
        # Column by column, so that no line of Python runs for each sample.
        column, threads = self.column, list(map(self.threads.__getitem__, self.column("thread")))
        comms, pids, tids, events, _, arches = (
            map(itemgetter(n), threads) for n in range(len(ThreadContext._fields))
        )
        times = [
            time if known else None for time, known in zip(column("time"), column("has_time"), strict=True)
        ]
        cpus = [None if cpu < 0 else cpu for cpu in column("cpu")]
        ends, stacks = map(ENDS.__getitem__, column("end")), self._frames.stacks(self.native)
        rows = zip(
            comms, pids, tids, times, cpus, events, column("period"), arches, ends, stacks, strict=True
        )
        return map(partial(tuple.__new__, Sample), rows)  # a third of the constructor's cost
