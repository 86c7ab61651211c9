"""Takes several samples in one call into C, and unwinds them afterwards.

After a pause, Python runs several times slower than it does in a loop, and a tracer is slow to start. So a
burst costs about half as much as single samples. But none of its samples can be retaken, so it is only for a
process whose threads and mappings have been steady.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeAlias

from pydwfl.errors import InputError
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.process.sampler import Moment, Sampler
from pydwfl.live.process.tracer import ThreadCopy, Tracer
from pydwfl.live.process.watched import WatchedThread
from pydwfl.live.target import Thread, thread_with
from pydwfl.native.ptrace import Burst, BurstRoom

_MOST_TICKS, _MOST_THREADS = 32, 256  # each thread takes a descriptor
_LONGEST_NS = 250_000_000  # signals are held until a burst ends
_LONGEST_PAUSE = 30
_PAUSE_AFTER_A_CUT = 500  # a stack that needs a second copy would stay short in a burst

_Copies: TypeAlias = list[tuple[int, dict[int, ThreadCopy | None]]]


class Bursts:
    def __init__(self, folder: ProcessFolder, sampler: Sampler, tracer: Tracer) -> None:
        self._folder, self._sampler, self._tracer = folder, sampler, tracer
        self._ticks = 1
        """The most samples for the next burst. It doubles while the mappings stay the same."""
        self._pause = self._next_pause = 0
        """How many single samples must come first. It grows while bursts end at once."""
        self._space = sampler.map.space
        self._room = BurstRoom()

    def take(self, times: Sequence[int], now: int, running_only: bool) -> list[tuple[int, Moment]]:
        """Samples at as many of `times` as it can, perhaps none. Call it straight after a single sample."""
        sampler = self._sampler
        if sampler.has_cut_a_stack:
            self._pause, sampler.has_cut_a_stack = _PAUSE_AFTER_A_CUT, False
        if self._space is not sampler.map.space:
            self._ticks, self._space = 1, sampler.map.space
        times = [time for time in times[: self._ticks] if time - now < _LONGEST_NS]
        if self._pause or not times or len(sampler.states) > _MOST_THREADS or sampler.map.is_restless():
            self._pause = max(self._pause - 1, 0)
            return []
        threads = list(map(sampler.watch, sampler.states))
        resting = {} if running_only else {t.tid: t for t in threads if not sampler.states[t.tid]}
        if not all(thread.turns_at_rest for thread in resting.values()):
            return []
        moments = self._confirmed(self._copy(threads, resting, times, running_only), resting)
        if moments:
            self._ticks, self._next_pause = min(2 * self._ticks, _MOST_TICKS), 0
        else:
            sampler.map.check_files_in_use()
            self._pause, self._next_pause = self._next_pause, min(2 * self._next_pause + 1, _LONGEST_PAUSE)
        return moments

    def _copy(
        self,
        threads: list[WatchedThread],
        resting: dict[int, WatchedThread],
        times: list[int],
        running_only: bool,
    ) -> _Copies:
        with ExitStack() as files:

            def opened(path: str) -> int:
                files.callback(os.close, fd := self._folder.open(path))
                return fd

            try:
                for thread in threads:
                    turns = thread.turns_at_rest if thread.tid in resting else 0
                    thread.traced.watch(
                        opened(f"task/{thread.tid}/{'schedstat' if turns else 'stat'}"), turns
                    )
                # Otherwise a library could be swapped out and be back before the burst ends.
                links = {f"../{region.link}": region.path for region in self._sampler.map.in_use}
                burst = Burst(self._room, times, opened("task"), links, running_only)
            except OSError as error:  # a thread has ended, or there are too few descriptors
                if error.errno is None:
                    raise
                return []
            traced = [thread.traced for thread in threads]
            return self._tracer.copy_burst(
                self._sampler.map.arch, traced, self._sampler.python_reader(), burst
            )

    def _confirmed(self, copies: _Copies, resting: dict[int, WatchedThread]) -> list[tuple[int, Moment]]:
        """The burst's samples. There are none if code was unmapped during it, since nothing tells when."""
        map, reader = self._sampler.map, self._sampler.python_reader()
        moments, places = self._unwind(copies, resting)
        before, space = map.code, map.space
        if map.confirms(places):
            return moments
        try:
            map.refresh()
        except InputError:  # the process has exited; a walk with the wrong mappings would not be complete
            return [m for m in moments if all(t.stack.end == "complete" for t in m[1].threads.values())]
        if any(region in before for region in map.files_changed_since(before)):
            return []
        if self._sampler.python_reader() is not reader:
            return []
        return moments if map.space is space else self._unwind(copies, resting)[0]

    def _unwind(
        self, copies: _Copies, resting: dict[int, WatchedThread]
    ) -> tuple[list[tuple[int, Moment]], set[int]]:
        sampler, moments, relied_on = self._sampler, [], set[int]()
        space, unmoved = sampler.map.space, sampler.moment(resting.values())
        sampler.forget_stale_stacks(space)
        for time, by_tid in copies:
            threads: dict[int, Thread] = unmoved.threads.copy()
            chains = unmoved.chains.copy()
            for tid, copy in by_tid.items():
                thread, chain = sampler.watch(tid), copy.chain if copy else None
                stack, places = sampler.stack_of(space, thread, copy)
                thread.keep(None, stack)  # the next burst overwrites the copy
                relied_on |= places
                threads[tid] = thread_with(stack, True, chain)
                if chain:
                    chains[tid] = chain
            if resting:
                threads = {tid: threads[tid] for tid in sampler.states if tid in threads}
            moments.append((time, Moment(threads, chains)))
        return moments, relied_on
