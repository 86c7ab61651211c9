"""Samples in bulk, as the C loop leaves them, for outputs that cannot afford an object per frame."""

import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from pydwfl.model import Sample
from pydwfl.native.untyped import CData, ffi
from pydwfl.unwind.sites import ENDS, Sites

Row: TypeAlias = tuple[int, int, int, int, int, int, int, bool]
"""time, period, thread, cpu (-1 if unknown), first frame, end frame, end, whether there is a time."""

_ROW = struct.Struct("=QQIiIIB?6x")  # pd_row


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

    def __init__(self, native: CData, sites: Sites, threads: list[ThreadContext]) -> None:
        self.native = native
        self.sites = sites
        self.threads = threads

    def rows(self) -> Iterator[Row]:
        return _ROW.iter_unpack(ffi.buffer(self.native.rows, self.native.row_count * _ROW.size))

    def samples(self) -> Iterator[Sample]:
        frames = self.native.walk.frames
        columns: list[list[int]] = [
            ffi.unpack(column, frames.count) if frames.count else []
            for column in (frames.sites, frames.pcs, frames.vias)
        ]
        numbers, pcs, vias = columns
        for time, period, thread, cpu, first, stop, end, has_time in self.rows():
            comm, pid, tid, event, _, arch = self.threads[thread]
            stack = self.sites.frames(numbers[first:stop], pcs[first:stop], vias[first:stop])
            when = time if has_time else None, cpu if cpu >= 0 else None
            yield Sample(comm, pid, tid, *when, event, period, arch, ENDS[end], stack)
