"""Copies the registers and stacks of running threads, with retries for those that do not stop."""

import errno
import math
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from pydwfl.arch import Arch
from pydwfl.errors import InputError
from pydwfl.live.process.permission import Privileges
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.register_set import parse_register_set
from pydwfl.native.ptrace import Burst, StackLayout, TracedThread, copy_threads
from pydwfl.unwind.memory import StackCopy
from pydwfl.unwind.registers import Registers

if TYPE_CHECKING:
    from pydwfl.native.cpython import Chain, Reader

_SHORT_TIMEOUT, _LONG_TIMEOUT = 0.1, 2.0
_RETRY_SECONDS, _RETRY_PAUSE = 0.5, 0.001


class ThreadCopy:
    """A thread at one moment. As a `Memory`, it notes the last address that it could not read."""

    def __init__(self, registers: Registers, pieces: list[StackCopy], chain: "Chain | None") -> None:
        self.registers = registers
        self.pieces = pieces
        """The top of the stack first."""
        self.chain = chain
        self.last_miss: int | None = None

    def read(self, address: int, size: int) -> bytes | None:
        for piece in self.pieces:
            if (data := piece.read(address, size)) is not None:
                return data
        self.last_miss = address
        return None


class Tracer:
    def __init__(self, folder: ProcessFolder, privileges: Privileges) -> None:
        self._folder = folder
        self._privileges = privileges
        self._from_own_thread = privileges.traces_only_descendants

    def copy(
        self, arch: Arch, threads: Sequence[TracedThread], python: "Reader | None"
    ) -> dict[int, ThreadCopy | None]:
        """Threads that have ended are left out. None stands for one whose registers cannot be read."""
        copies: dict[int, ThreadCopy | None] = {}
        timeout, deadline = _SHORT_TIMEOUT, math.inf
        while True:
            self._trace(arch, threads, timeout, python)
            failures = []
            for thread in threads:
                if not (error := thread.error):
                    copies[thread.tid] = _parsed(arch, thread, python)
                elif error == errno.EINPROGRESS and (blocked := self._copy_blocked(arch, thread, python)):
                    copies[thread.tid] = blocked
                elif self._folder.is_alive(thread.tid):
                    failures.append(thread)
            if not failures or time.monotonic() > deadline:
                break
            # A starved thread needs longer, and another sampler soon detaches.
            threads, timeout = failures, _LONG_TIMEOUT
            deadline = min(deadline, time.monotonic() + _RETRY_SECONDS)
            time.sleep(_RETRY_PAUSE)
        for thread in failures:
            if thread.error not in (errno.EINPROGRESS, errno.ESRCH):
                raise self.permission_error(thread.tid)
            copies[thread.tid] = None
        return copies

    def copy_burst(
        self, arch: Arch, threads: Sequence[TracedThread], python: "Reader | None", burst: Burst
    ) -> list[tuple[int, dict[int, ThreadCopy | None]]]:
        """The time and the copies of each tick, up to the first that went wrong."""
        self._trace(arch, threads, _SHORT_TIMEOUT, python, burst)
        ticks = [(time, dict[int, ThreadCopy | None]()) for time in burst.times()]
        for tick, tid, register_set, stack, chain in burst.snapshots(python):
            registers = parse_register_set(arch, register_set)
            ticks[tick][1][tid] = ThreadCopy(registers, [StackCopy(*stack)], chain) if registers else None
        return ticks

    def permission_error(self, tid: int) -> InputError:
        reason = self._privileges.explain_denial(self._folder.status(tid))
        return InputError(f"cannot attach to process {self._folder.pid}: {reason}")

    def _trace(
        self,
        arch: Arch,
        threads: Sequence[TracedThread],
        timeout: float,
        python: "Reader | None",
        burst: Burst | None = None,
    ) -> None:
        is_own = self._folder.pid == os.getpid()  # a fork changes that
        try:
            copy_threads(threads, _stack_layout(arch), timeout, python, self._from_own_thread, is_own, burst)
        except OSError as error:
            if error.errno is None:  # a signal handler raised it
                raise
            raise InputError(
                f"cannot start a task to trace process {self._folder.pid}: {error.strerror}"
            ) from None

    def _copy_blocked(self, arch: Arch, thread: TracedThread, python: "Reader | None") -> ThreadCopy | None:
        """A thread in uninterruptible sleep can neither stop nor move, and /proc has its SP and PC."""
        tid = thread.tid
        state = self._folder.read(tid, "syscall")
        if len(state.split()) < 3:
            return None
        sp, pc = (int(word, 16) for word in state.split()[-2:])
        pieces = [
            StackCopy(span.start, self._folder.read_memory(tid, span.start, len(span)))
            for span in (range(sp, sp + thread.stack_bytes), *thread.extras)
        ]
        chain = python.copy_chain(tid) if python else None
        has_moved = self._folder.read(tid, "syscall") != state
        return None if has_moved else ThreadCopy(Registers._of(arch, pc, {arch.sp: sp}), pieces, chain)


@cache
def _stack_layout(arch: Arch) -> StackLayout:
    return StackLayout(arch.status_registers.index(arch.sp), arch.word_size, arch.red_zone)


def _parsed(arch: Arch, thread: TracedThread, python: "Reader | None") -> ThreadCopy | None:
    registers = parse_register_set(arch, thread.register_set())
    pieces = [StackCopy(*span) for span in thread.spans()]
    return ThreadCopy(registers, pieces, thread.chain(python) if python else None) if registers else None
