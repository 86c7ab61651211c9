"""Stops threads, copies their registers and memory, and resumes them, in one call into C."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.native import ffi, lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native.cpython import Chain, Reader

_new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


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
        self._buffers = [_new_uncleared("uint8_t[]", len(addresses)) for addresses in ranges]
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

    def register_set(self) -> bytes:
        return self._registers[: self.native.register_bytes]

    def spans(self) -> list[tuple[int, memoryview]]:
        """The address and bytes of each piece of memory, the top of the stack first."""
        return [(span.address, view[: span.size]) for span, view in self._views]

    def chain(self, python: "Reader") -> "Chain":
        return python.chain(self.native.chain)


def copy_threads(
    threads: Sequence[TracedThread],
    layout: StackLayout,
    timeout: float,
    python: "Reader | None",
    from_own_thread: bool,
) -> None:
    """Gives the threads `timeout` seconds to stop. Raises OSError if the tracer cannot be started.

    With `from_own_thread` the tracer is a thread of this process, and stops one thread at a time.
    """
    run = without_gil(lib.pd_trace_from_thread if from_own_thread else lib.pd_trace_from_process)
    for group in [[thread] for thread in threads] if from_own_thread else [threads]:
        natives = ffi.new("pd_traced_thread *[]", [thread.native for thread in group])
        if error := run((natives, len(group), *layout, timeout, python.native if python else ffi.NULL)):
            raise OSError(error, os.strerror(error))
