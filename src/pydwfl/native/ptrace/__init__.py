"""Stops threads, copies their registers and memory, and resumes them, in one call into C."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.locks import Lock
from pydwfl.native import ffi, lib, new_uncleared, without_gil

if TYPE_CHECKING:
    from pydwfl.native.cpython import Chain, Reader

LONGEST_LAG_NS = 20_000_000
"""A sample that is later than this is left out."""
_ARENA_BYTES = 16 << 20


class StackLayout(NamedTuple):
    """How to find a stack, given the general register set."""

    sp_index: int
    word_size: int
    red_zone: int


class TracedThread:
    """The room for one thread's copy. Each trace overwrites it.

    Up to `stack_bytes` are copied from SP on, and also the addresses in `extras`. `own_tid` is the thread's
    id in its own pid namespace.
    """

    def __init__(self, tid: int, own_tid: int, stack_bytes: int, extras: Sequence[range] = ()) -> None:
        self.tid, self.own_tid, self.stack_bytes, self.extras = tid, own_tid, stack_bytes, extras
        ranges = [range(stack_bytes), *extras]
        self._buffers = [new_uncleared("uint8_t[]", len(addresses)) for addresses in ranges]
        fields = [(r.start, len(r), data) for r, data in zip(ranges, self._buffers, strict=True)]
        self._spans = ffi.new("pd_copied_span[]", fields)
        self._views = [(self._spans[n], memoryview(ffi.buffer(data))) for n, data in enumerate(self._buffers)]
        self.native = ffi.new("pd_traced_thread *", (tid, self._spans, len(ranges)))
        self.native.chain.tid = own_tid
        self._registers = ffi.buffer(self.native.registers)

    @property
    def error(self) -> int:
        """0 if it was copied, ESRCH if it has ended, EINPROGRESS if it did not stop in time, or ptrace's."""
        return self.native.error

    def end_stack_at(self, address: int) -> None:
        """Later copies stop there, if they would pass it. 0 undoes that."""
        self.native.stack_end = address

    def watch(self, state_fd: int, turns_at_rest: int) -> None:
        """For a burst; see `pd_traced_thread`."""
        self.native.state_fd, self.native.turns_at_rest = state_fd, turns_at_rest

    def register_set(self) -> bytes:
        return self._registers[: self.native.register_bytes]

    def spans(self) -> list[tuple[int, memoryview]]:
        """The address and bytes of each piece of memory, the top of the stack first."""
        return [(span.address, view[: span.size]) for span, view in self._views]

    def chain(self, python: "Reader") -> "Chain":
        return python.chain(self.native.chain)


class BurstRoom:
    """Each burst overwrites it. Only the pages that are used cost memory."""

    def __init__(self) -> None:
        self.arena = new_uncleared("uint8_t[]", _ARENA_BYTES)
        self.snapshots = new_uncleared("pd_snapshot[]", lib.PD_MOST_SNAPSHOTS)


class Burst:
    """Samples of one process at several times, in nanoseconds of the monotonic clock.

    It ends when one of the `links`, named from the task folder, has another target.
    """

    def __init__(
        self,
        room: BurstRoom,
        times: Sequence[int],
        task_folder_fd: int,
        links: Mapping[str, str],
        running_only: bool,
    ) -> None:
        self._room, self._times = room, ffi.new("int64_t[]", times)
        self._links = ffi.new("char[]", os.fsencode("".join(f"{k}\0{v}\0" for k, v in links.items())))
        settings = self._times, len(times), LONGEST_LAG_NS, task_folder_fd, self._links, running_only
        self.native = ffi.new("pd_burst *", (*settings, room.arena, _ARENA_BYTES, room.snapshots))

    def times(self) -> list[int]:
        """Of the ticks that were taken."""
        return list(self._times[0 : self.native.ticks_done])

    def snapshots(
        self, python: "Reader | None"
    ) -> "Iterator[tuple[int, int, bytes, tuple[int, memoryview], Chain | None]]":
        """The tick's index, the thread's id, its register set, its stack and its chain."""
        for snapshot in self._room.snapshots[0 : self.native.snapshot_count]:
            thread, stack = snapshot.thread, snapshot.stack
            registers = ffi.buffer(thread.registers, thread.register_bytes)[:]
            span = stack.address, memoryview(ffi.buffer(stack.bytes, stack.size))
            yield snapshot.tick, thread.tid, registers, span, python.chain(thread.chain) if python else None


class _OwnTracer:
    """A thread can have only one tracer, so the threads that sample this process take turns."""

    def __init__(self) -> None:
        self._after_fork()

    def _after_fork(self) -> None:
        self._lock = Lock(self)

    def run(self, trace: tuple[object, ...], must_allow: bool) -> int:
        with self._lock:
            return without_gil(lib.pd_trace_own_process)(trace, must_allow)


_own_tracer = _OwnTracer()


def copy_threads(
    threads: Sequence[TracedThread],
    layout: StackLayout,
    timeout: float,
    python: "Reader | None",
    from_own_thread: bool,
    is_own_process: bool,
    burst: Burst | None = None,
) -> None:
    """Gives the threads `timeout` seconds to stop. Raises OSError if the tracer cannot be started.

    With `from_own_thread` the tracer is a thread of this process, and stops one thread at a time.
    """
    run: Callable[[tuple[object, ...]], int]
    run = without_gil(lib.pd_trace_from_thread if from_own_thread else lib.pd_trace_from_process)
    if is_own_process:
        run, from_own_thread = partial(_own_tracer.run, must_allow=from_own_thread), False
    parts = python.native if python else ffi.NULL, burst.native if burst else ffi.NULL
    for group in [[thread] for thread in threads] if from_own_thread and not burst else [threads]:
        natives = ffi.new("pd_traced_thread *[]", [thread.native for thread in group])
        if error := run((natives, len(group), *layout, timeout, *parts)):
            raise OSError(error, os.strerror(error))
