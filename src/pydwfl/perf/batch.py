"""Samples in bulk, as the C loop leaves them, for outputs that cannot afford an object per frame."""

from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.model import Sample
from pydwfl.native.records.batcher import SampleLoop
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

    def __init__(self, loop: SampleLoop, walker: Walker, threads: list[ThreadContext]) -> None:
        self._walk = walker.walk
        self.native = loop.native
        self.rows = loop.rows()
        self.sites = walker.sites
        self.threads = threads
        """By the number in a row's `thread`."""

    def take_samples(self) -> Iterator[Sample]:
        """This uses up the batch's frames."""
        sites, pcs, vias = self._walk.take_frames()
        for row in self.rows:
            comm, pid, tid, event, _, arch = self.threads[row.thread]
            own, cpu = slice(row.first_frame, row.end_frame), row.cpu
            frames = self.sites.frames(sites[own], pcs[own], vias[own])
            time = row.time if row.has_time else None
            yield Sample(
                comm,
                pid,
                tid,
                time,
                cpu if cpu >= 0 else None,
                event,
                row.period,
                arch,
                ENDS[row.end],
                frames,
            )
