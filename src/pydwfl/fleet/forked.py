"""Local workers. They are forked, so they start at once, with everything imported.

A process pool would not do: when one of its workers dies it drops all its work, and cannot tell which
file was to blame.
"""

import mmap
import os
import pickle
import select
import signal
from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import BinaryIO, NoReturn

from pydwfl.errors import Error
from pydwfl.fleet.profiler import FileProfiler, MergedFiles

# A worker merges a batch of files before it answers, since an answer costs about as much as a merge.
_FILES_PER_BATCH = 8
_BATCHES_AHEAD = 4  # for each worker; bounds the answers that wait in memory for an earlier one
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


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
        self._workers: list[_Worker] = []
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

    def _fork(self) -> "_Worker":
        # Signals wait until the child has set its own handlers, and the parent has listed the child to stop.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self._workers.append(_Worker(self._paths, self._profiler, self._workers))
        except OSError as error:
            raise Error(f"cannot start a worker: {error.strerror}; use fewer --jobs") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self._workers[-1]

    def _collect(self, worker: "_Worker") -> None:
        batch, worker.batch = worker.batch, range(0)
        try:
            answer = pickle.load(worker.answers)
        except (EOFError, pickle.UnpicklingError):
            self._recover(worker, batch)
            return
        if isinstance(answer, Error):
            raise answer
        self._parts[batch.start] = answer

    def _recover(self, worker: "_Worker", batch: range) -> None:
        """Gives up the file that a dead worker was reading, and has the rest of its batch read again."""
        self._workers.remove(worker)
        cause_of_death = worker.stop()
        lost = worker.reading[0]
        reason = f"its worker {cause_of_death}; to see whether the file is the cause, unwind it alone"
        self._parts[lost] = MergedFiles.failure(self._paths[lost], reason)
        self._waiting += filter(None, [range(batch.start, lost), range(lost + 1, batch.stop)])
        self._waiting.sort(key=lambda waiting: waiting.start)


class _Worker:
    """A child process that is sent batches, and answers each with a part or an error."""

    def __init__(self, paths: Sequence[str], profiler: FileProfiler, others: Sequence["_Worker"]) -> None:
        self.batch = range(0)
        self.reading = memoryview(mmap.mmap(-1, 8)).cast("q")
        """The index of the file that the child is reading, in shared memory that outlives it."""
        their_orders, self._orders = _pipe()
        self.answers, their_answers = _pipe()
        with their_orders, their_answers:
            self._pid = os.fork()
            if self._pid == 0:
                for worker in (self, *others):  # so that each child notices if the parent dies
                    worker._close_pipes()
                self._serve(paths, profiler, their_orders, their_answers)

    def begin(self, batch: range) -> None:
        self.batch = batch
        self.reading[0] = batch.start
        with suppress(BrokenPipeError):  # its death shows as the end of its answers
            os.write(self._orders.fileno(), pickle.dumps(batch))

    def stop(self) -> str:
        """Ends the process if it still runs, and tells how it ended."""
        self._close_pipes()
        try:
            os.kill(self._pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except (ProcessLookupError, ChildProcessError):  # the program ignores SIGCHLD, or reaped it
            return "died"
        if code >= 0:
            return f"exited with status {code}"
        return f"died of signal {-code} ({signal.strsignal(-code)})"

    def _close_pipes(self) -> None:
        self._orders.close()
        self.answers.close()

    def _serve(
        self, paths: Sequence[str], profiler: FileProfiler, orders: BinaryIO, answers: BinaryIO
    ) -> NoReturn:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops us
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            while True:
                answer = self._answer(paths, profiler, pickle.load(orders))
                answers.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
                answers.flush()
        finally:
            os._exit(1)  # returning would run the parent's code, which writes or removes the output

    def _answer(self, paths: Sequence[str], profiler: FileProfiler, batch: range) -> MergedFiles | Error:
        merged = MergedFiles()
        try:
            for index in batch:
                self.reading[0] = index
                merged.merge(profiler.profile(paths[index]))
        except Error as error:
            return error
        return merged


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    read_end, write_end = os.pipe()
    return os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb")
