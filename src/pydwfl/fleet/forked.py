"""Hands batches of files to local workers.

A process pool would not do: when one of its workers dies it drops all its work, and cannot tell which
file was to blame.
"""

import mmap
import os
import select
from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby

from pydwfl.fleet.profiler import FileProfiler, MergedFiles
from pydwfl.fleet.worker import Worker

# A worker merges a batch of files before it answers, since an answer costs about as much as a merge.
_FILES_PER_BATCH = 8
_BATCHES_AHEAD = 4  # for each worker; bounds the answers that wait in memory for an earlier one


def forked_parts(
    paths: Sequence[str], profiler: FileProfiler, jobs: int
) -> Generator[MergedFiles, None, None]:
    pool = _Pool(paths, profiler, jobs)
    try:
        position = 0
        while position < len(paths):
            part = pool.part_from(position)
            position += len(part.files)
            yield part
    finally:
        pool.close()


def batches(sizes: Sequence[int], jobs: int) -> list[range]:
    """Runs of neighbouring files with about equal bytes, and as many runs for one worker as for another."""
    count = jobs * -(-len(sizes) // (jobs * _FILES_PER_BATCH))
    starts = list(accumulate(sizes, initial=0))

    def batch_of(index: int) -> object:
        if not sizes[index]:  # it may be a pipe, which could not be read again if a neighbour crashed
            return "alone", index
        return (starts[index] + sizes[index] // 2) * count // starts[-1]

    runs = (list(indexes) for _, indexes in groupby(range(len(sizes)), batch_of))
    return [range(run[0], run[-1] + 1) for run in runs]


def _size(path: str) -> int:
    with suppress(OSError, ValueError):
        return os.path.getsize(path) if os.path.isfile(path) else 0
    return 0


class _Pool:
    def __init__(self, paths: Sequence[str], profiler: FileProfiler, jobs: int) -> None:
        self._paths, self._profiler, self._jobs = paths, profiler, jobs
        self._waiting = batches(list(map(_size, paths)), jobs)
        self._workers: list[_BatchWorker] = []
        self._parts: dict[int, MergedFiles] = {}

    def part_from(self, position: int) -> MergedFiles:
        """Waits for the part that starts with that file."""
        while True:
            self._hand_out(position)
            if position in self._parts:
                return self._parts.pop(position)
            busy = {worker.answers.fileno(): worker for worker in self._workers if worker.batch}
            poll = select.poll()
            for descriptor in busy:
                poll.register(descriptor, select.POLLIN)
            for descriptor, _ in poll.poll():
                self._collect(busy[descriptor])

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _hand_out(self, position: int) -> None:
        while self._waiting and (
            self._waiting[0].start == position or len(self._parts) < _BATCHES_AHEAD * self._jobs
        ):
            worker = next((worker for worker in self._workers if not worker.batch), None)
            if worker is None and len(self._workers) == self._jobs:
                return
            (worker or self._fork()).begin(self._waiting.pop(0))

    def _fork(self) -> "_BatchWorker":
        worker = _BatchWorker(self._paths, self._profiler)
        worker.start(self._workers)
        return worker

    def _collect(self, worker: "_BatchWorker") -> None:
        batch, worker.batch = worker.batch, range(0)
        if part := worker.receive():
            self._parts[batch.start] = part
        else:
            self._recover(worker, batch)

    def _recover(self, worker: "_BatchWorker", batch: range) -> None:
        """Gives up the file that a dead worker was reading, and has the rest of its batch read again."""
        self._workers.remove(worker)
        cause_of_death = worker.stop()
        lost = worker.reading[0]
        reason = f"its worker {cause_of_death}; to see whether the file is the cause, unwind it alone"
        self._parts[lost] = MergedFiles.failure(self._paths[lost], reason)
        self._waiting += filter(None, [range(batch.start, lost), range(lost + 1, batch.stop)])
        self._waiting.sort(key=lambda waiting: waiting.start)


class _BatchWorker(Worker[range, MergedFiles]):
    def __init__(self, paths: Sequence[str], profiler: FileProfiler) -> None:
        self._paths, self._profiler = paths, profiler
        self.batch = range(0)
        self.reading = memoryview(mmap.mmap(-1, 8)).cast("q")
        """The index of the file that the child is reading, in shared memory that outlives it."""

    def begin(self, batch: range) -> None:
        self.batch = batch
        self.reading[0] = batch.start
        self.send(batch)

    def work(self, order: range) -> MergedFiles:
        merged = MergedFiles()
        for index in order:
            self.reading[0] = index
            merged.merge(self._profiler.profile(self._paths[index]))
        return merged
