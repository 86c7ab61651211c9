"""The sampling loop of `pydwfl record`. It uses only what `attach` makes public."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import random
from typing import NamedTuple

from pydwfl.errors import Error
from pydwfl.live.process.attach import Process
from pydwfl.model import Stack

# Naming a file's first address can take many ticks, so stacks wait unnamed for as long as memory allows.
_MOST_WAITING = 5000
_TICKS_AHEAD = 32
_LONGEST_LAG, _LONGEST_SLEEP = 0.02, 0.1
_FIRST_NAMING_PAUSE, _STEADY_NAMING_PAUSE, _LONGEST_NAMING_PAUSE = 0.01, 0.5, 2.0


class TakenStack(NamedTuple):
    stack: Stack
    time: int
    pid: int
    tid: int
    arch: str
    names: dict[int, str]
    """The latest for each thread of the process. Python names a thread only after starting it."""


class _Followed:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.has_failed = False
        self._names: dict[int, str] = {}
        self._naming_pause = self._naming_due = 0.0

    def sample(self, later: list[int], running_only: bool, problems: Counter[str]) -> list[list[TakenStack]]:
        """The stacks of each tick."""
        process, ticks, tids = self.process, [], set[int]()
        if self._naming_pause < _STEADY_NAMING_PAUSE:
            # More threads may be coming, and be gone before a later look at the names.
            later = []
        samples, arch = process.samples(later, running_only=running_only), process.arch
        for when, threads in samples:
            ticks.append(
                [TakenStack(t.stack, when, process.pid, tid, arch, self._names) for tid, t in threads.items()]
            )
            tids.update(threads)
            if threads and process.python_problem:  # of every thread if no Python was read, else of one
                problems[process.python_problem] += sum(t.holds_gil is None for t in threads.values()) or 1
        has_new_thread, now = not tids <= self._names.keys(), time.monotonic()
        if has_new_thread or (tids and now > self._naming_due):
            with suppress(Error):  # it has just exited
                self._names |= process.thread_names()
            pause = _FIRST_NAMING_PAUSE if has_new_thread else 4 * self._naming_pause
            self._naming_pause = min(pause, _LONGEST_NAMING_PAUSE)
            self._naming_due = now + self._naming_pause
        return ticks


class Recorder:
    """Hands each stack to `sink`, some time after taking it. `root` must stay open."""

    def __init__(
        self, root: Process, sink: Callable[[TakenStack], None], wall: bool, subprocesses: bool
    ) -> None:
        self._root, self._sink, self._running_only = root, sink, not wall
        self._followed = {root.pid: _Followed(root)}
        self._newcomers = _Newcomers() if subprocesses else None
        self._waiting: deque[TakenStack] = deque()
        self.stacks = self.ticks = self.missed_ticks = 0
        self.python_problems: Counter[str] = Counter()
        self.errors: list[str] = []
        """Such as why a process was given up."""

    def run(self, rate: float, duration: float, goes_on: Callable[[], bool]) -> None:
        """Until the time is up, every process has exited, or `goes_on` says no."""
        self._tick([])  # the first opens the files, so the clock starts after it
        start, slot = time.monotonic(), 0
        ahead = 0 if self._newcomers else _TICKS_AHEAD  # processes take turns, a tick at a time
        while self._followed and goes_on():
            now = time.monotonic() - start
            if (missed := int((min(now, duration) - _LONGEST_LAG) * rate) - slot) > 0:
                slot, self.missed_ticks = slot + missed, self.missed_ticks + missed
            # Anywhere in its slot, lest the samples keep in step with a timer of the program's.
            due, *later = [min((n + random()) / rate, duration) for n in range(slot, slot + 1 + ahead)]
            while due > now and goes_on():
                time.sleep(min(due - now, _LONGEST_SLEEP))
                now = time.monotonic() - start
                if due > now and not any(map(has_memory, self._followed)):
                    break
            if due == duration or now > duration + _LONGEST_LAG:
                return
            slot += self._tick([int((start + each) * 1e9) for each in later if each < duration])

    def flush(self, keep: int = 0) -> None:
        while len(self._waiting) > keep:
            self._sink(self._waiting.popleft())

    def _tick(self, later: list[int]) -> int:
        """Gives how many ticks it took: this one, and maybe some of the later ones."""
        count = 1
        for pid, parent in self._newcomers.with_parents() if self._newcomers else ():
            if parent in self._followed and pid not in self._followed:
                try:
                    self._followed[pid] = _Followed(self._root.attach(pid))
                except Error as error:
                    self.errors += [str(error)] * has_memory(pid)
        for followed in list(self._followed.values()):
            try:
                ticks = followed.sample(later, self._running_only, self.python_problems)
            except Error as error:
                self._fail(followed, error)
                continue
            followed.has_failed, count = False, len(ticks)
            for taken in ticks:
                self._waiting += taken
                self.stacks += len(taken)
        self.ticks += count
        self.flush(keep=_MOST_WAITING)
        return count

    def _fail(self, followed: _Followed, error: Error) -> None:
        """A process that is still there gets a second try."""
        process = followed.process
        if has_memory(process.pid):
            if not followed.has_failed:
                followed.has_failed = True
                return
            if process is self._root and not self.stacks:
                raise error
            self.errors.append(str(error))
        del self._followed[process.pid]
        if process is not self._root:
            process.close()


def has_memory(pid: int) -> bool:
    """False once it has begun to exit. Its first thread may end before the others."""
    with suppress(OSError):
        for tid in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{tid}/statm", "rb", buffering=0) as sizes:
                if sizes.read(1) != b"0":
                    return True
    return False


class _Newcomers:
    """Looks through /proc, since only some kernels list a process's children."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._last_pid = b""

    def with_parents(self) -> Iterator[tuple[int, int]]:
        """Each process that has appeared since the last call, and its parent. Older ones come first."""
        with open("/proc/loadavg", "rb", buffering=0) as file:
            before, self._last_pid = self._last_pid, file.readall().split()[-1]
        if self._last_pid == before:
            return
        known, self._known = self._known, set(filter(str.isdigit, os.listdir("/proc")))
        found = []
        for pid in self._known - known:
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                fields = file.readall().rpartition(b")")[2].split()
                found.append((int(fields[19]), int(pid), int(fields[1])))  # its start time, and its parent
        yield from ((pid, parent) for _, pid, parent in sorted(found))
