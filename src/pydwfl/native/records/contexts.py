"""The loop's table of thread contexts, and which of them each task has."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import pd_thread_context

_FEWEST_WORTH_CLEARING = 2048


class ContextTable:
    """The loop asks for a context again once it is invalidated. Change the table only between samples."""

    def __init__(self) -> None:
        self.native = ffi.gc(ffi.new("pd_contexts *"), lib.pd_contexts_clear)
        self.owners: dict[int, object] = {}
        """What keeps each context's address space alive, by the context's position."""
        self._by_pid: defaultdict[int, list[int]] = defaultdict(list)
        self._by_tid: defaultdict[int, list[int]] = defaultdict(list)
        self._invalidated = 0

    def mark_filled(self, context: pd_thread_context, pid: int, tid: int, owner: object) -> None:
        context.is_filled, position = True, context.position
        self.owners[position] = owner
        self._by_pid[pid].append(position)
        self._by_tid[tid].append(position)

    def invalidate_process(self, pid: int) -> None:
        if pid in self._by_pid:
            self._invalidate(self._by_pid.pop(pid))

    def invalidate_thread(self, tid: int) -> None:
        if tid in self._by_tid:
            self._invalidate(self._by_tid.pop(tid))

    def clear(self) -> None:
        lib.pd_contexts_clear(self.native)
        for table in self.owners, self._by_pid, self._by_tid:
            table.clear()
        self._invalidated = 0

    def _invalidate(self, positions: list[int]) -> None:
        items = self.native.items
        for position in positions:
            context = items[position]
            context.is_filled, context.translator, context.links = False, ffi.NULL, ffi.NULL
            self.owners.pop(position, None)
        self._invalidated += len(positions)
        if self._invalidated > _FEWEST_WORTH_CLEARING + self.native.count // 2:
            self.clear()
