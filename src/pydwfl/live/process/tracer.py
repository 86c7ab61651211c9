"""Copies the registers and stacks of running threads. Stopping and resuming them is one call into C."""

import errno
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from pydwfl.arch import Arch
from pydwfl.errors import InputError
from pydwfl.live.process.permission import Privileges
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.register_set import parse_register_set
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.unwind.memory import StackCopy
from pydwfl.unwind.registers import Registers

STACK_BYTES = 128 * 1024
_SHORT_PATIENCE, _LONG_PATIENCE = 0.1, 2.0
_RETRY_SECONDS, _RETRY_PAUSE = 0.5, 0.001

Extras: TypeAlias = Mapping[int, Sequence[range]]
"""For each thread to copy, the addresses that are wanted besides the top of its stack."""


class ThreadCopy:
    """A thread at one moment. As a `Memory`, it notes the last address that it lacked."""

    def __init__(self, registers: Registers, pieces: list[StackCopy]) -> None:
        self.registers = registers
        self.pieces = pieces
        """The top of the stack first."""
        self.lacked: int | None = None

    def read(self, address: int, size: int) -> bytes | None:
        for piece in self.pieces:
            if (data := piece.read(address, size)) is not None:
                return data
        self.lacked = address
        return None


class Tracer:
    def __init__(self, folder: ProcessFolder, privileges: Privileges) -> None:
        self._folder = folder
        self._privileges = privileges

    def copy(self, arch: Arch, extras: Extras) -> dict[int, ThreadCopy | None]:
        """Threads that have ended are left out. None stands for one whose registers are not to be had."""
        copies: dict[int, ThreadCopy | None] = {}
        patience, deadline = _SHORT_PATIENCE, math.inf
        while True:
            failures = {}
            for tid, outcome in self._trace(arch, extras, patience).items():
                if not isinstance(outcome, int):
                    copies[tid] = outcome
                elif outcome == errno.EINPROGRESS and (blocked := self._copy_blocked(arch, tid, extras[tid])):
                    copies[tid] = blocked
                elif self._folder.is_alive(tid):
                    failures[tid] = outcome
            if not failures or time.monotonic() > deadline:
                break
            # A starved thread needs longer, and another sampler soon lets go.
            extras, patience = {tid: extras[tid] for tid in failures}, _LONG_PATIENCE
            deadline = min(deadline, time.monotonic() + _RETRY_SECONDS)
            time.sleep(_RETRY_PAUSE)
        for tid, error in failures.items():
            if error not in (errno.EINPROGRESS, errno.ESRCH):
                raise self.denial(tid)
            copies[tid] = None
        return copies

    def denial(self, tid: int) -> InputError:
        reason = self._privileges.explain_denial(self._folder.status(tid))
        return InputError(f"cannot attach to process {self._folder.pid}: {reason}")

    def _trace(self, arch: Arch, extras: Extras, patience: float) -> dict[int, ThreadCopy | int | None]:
        """Each thread's copy, or an errno."""
        threads = ffi.new("pd_traced_thread[]", len(extras))
        buffers = {tid: _buffers([range(STACK_BYTES), *ranges]) for tid, ranges in extras.items()}
        for thread, (tid, (spans, _)) in zip(threads, buffers.items(), strict=True):
            thread.tid, thread.spans, thread.span_count = tid, spans, len(spans)
        layout = arch.status_registers.index(arch.sp), arch.word_size, arch.red_zone
        if self._privileges.traces_only_descendants:
            run, groups = lib.pd_trace_from_thread, [(threads + index, 1) for index in range(len(threads))]
        else:
            run, groups = lib.pd_trace_from_process, [(threads, len(threads))]
        for group in groups:
            if error := run(ffi.new("pd_trace *", (*group, *layout, patience))):
                raise InputError(
                    f"cannot start a task to trace process {self._folder.pid}: {os.strerror(error)}"
                )
        return {
            thread.tid: thread.error or _copy_of(arch, thread, buffers[thread.tid][1]) for thread in threads
        }

    def _copy_blocked(self, arch: Arch, tid: int, extras: Sequence[range]) -> ThreadCopy | None:
        """A thread in uninterruptible sleep can neither stop nor move, and /proc has its SP and PC."""
        state = self._folder.read(tid, "syscall")
        if len(state.split()) < 3:
            return None
        sp, pc = (int(word, 16) for word in state.split()[-2:])
        pieces = [
            StackCopy(span.start, self._folder.read_memory(tid, span.start, len(span)))
            for span in (range(sp, sp + STACK_BYTES), *extras)
        ]
        has_moved = self._folder.read(tid, "syscall") != state
        return None if has_moved else ThreadCopy(Registers._of(arch, pc, {arch.sp: sp}), pieces)


_new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def _buffers(ranges: list[range]) -> tuple[CData, list[CData]]:
    """Spans for C to fill, and the memory that they point to."""
    memory = [_new_uncleared("uint8_t[]", len(addresses)) for addresses in ranges]
    spans = [(addresses.start, len(addresses), data) for addresses, data in zip(ranges, memory, strict=True)]
    return ffi.new("pd_copied_span[]", spans), memory


def _copy_of(arch: Arch, thread: CData, memory: list[CData]) -> ThreadCopy | None:
    registers = parse_register_set(arch, ffi.buffer(thread.registers, thread.register_bytes)[:])
    spans = zip(thread.spans[0 : thread.span_count], memory, strict=True)
    pieces = [StackCopy(span.address, ffi.buffer(data, span.size)) for span, data in spans]
    return ThreadCopy(registers, pieces) if registers else None
