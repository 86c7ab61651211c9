"""Stops threads, copies their registers and memory, and resumes them, in one call into C."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import Array, pd_traced_thread
    from pydwfl.native.cpython import Chain, Reader

STACK_BYTES = 128 * 1024
"""How much of each stack is copied, from SP up."""

_new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


class StackLayout(NamedTuple):
    """How to find a stack, given the general register set."""

    sp_index: int
    word_size: int
    red_zone: int


class CopiedThread(NamedTuple):
    register_set: bytes
    spans: list[tuple[int, memoryview]]
    """The address and bytes of each piece of memory, the top of the stack first."""
    chain: "Chain | None"


def copy_threads(
    extras: Mapping[int, Sequence[range]],
    layout: StackLayout,
    timeout: float,
    python: "Reader | None",
    *,
    from_own_thread: bool,
) -> dict[int, CopiedThread | int]:
    """Each thread's copy or errno, given the addresses to copy besides the top of its stack.

    The errno is ESRCH for a thread that has ended, and EINPROGRESS for one that did not stop within `timeout`
    seconds. With `from_own_thread` the tracer is a thread of this process, and stops one thread at a time.
    Raises OSError if the tracer cannot be started.
    """
    threads = ffi.new("pd_traced_thread[]", len(extras))
    buffers: list[list[Array[int]]] = []
    kept_alive = []
    for thread, (tid, ranges) in zip(threads, extras.items(), strict=True):
        ranges = [range(STACK_BYTES), *ranges]
        buffers.append([_new_uncleared("uint8_t[]", len(addresses)) for addresses in ranges])
        fields = [(r.start, len(r), data) for r, data in zip(ranges, buffers[-1], strict=True)]
        kept_alive.append(spans := ffi.new("pd_copied_span[]", fields))
        thread.tid, thread.spans, thread.span_count = tid, spans, len(spans)
        if python:
            thread.chain.tid = python.own_tids[tid]
    if from_own_thread:
        run, groups = lib.pd_trace_from_thread, [(threads + index, 1) for index in range(len(threads))]
    else:
        run, groups = lib.pd_trace_from_process, [(threads, len(threads))]
    for group in groups:
        if python:
            python.native.is_listed = False
        if error := run(
            ffi.new("pd_trace *", (*group, *layout, timeout, python.native if python else ffi.NULL))
        ):
            raise OSError(error, os.strerror(error))
    return {
        thread.tid: thread.error or _copied(thread, data, python)
        for thread, data in zip(threads, buffers, strict=True)
    }


def _copied(thread: "pd_traced_thread", buffers: "list[Array[int]]", python: "Reader | None") -> CopiedThread:
    spans = [
        (thread.spans[index].address, memoryview(ffi.buffer(data, thread.spans[index].size)))
        for index, data in enumerate(buffers)
    ]
    return CopiedThread(
        ffi.buffer(thread.registers, thread.register_bytes)[:],
        spans,
        python.chain(thread.chain) if python else None,
    )
