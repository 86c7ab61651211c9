"""Keeps each thread's links for as long as the loop may stitch with them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from pydwfl.native import ffi, lib
from pydwfl.native.records.contexts import ContextTable

if TYPE_CHECKING:
    from pydwfl.native._core import pd_links

    class _Thread(Protocol):
        tid: int
        has_exited: bool


class ThreadLinks:
    def __init__(self, contexts: ContextTable) -> None:
        self._contexts = contexts
        self._by_thread: dict[_Thread, pd_links] = {}
        self._samples_since_sweep = 0

    def of(self, thread: _Thread) -> pd_links:
        if thread not in self._by_thread:
            self._by_thread[thread] = ffi.gc(ffi.new("pd_links *"), lib.pd_links_clear)
        return self._by_thread[thread]

    def drop_exited(self, new_samples: int) -> None:
        """Call only between batches. It looks at each thread, so it first waits for as many samples."""
        self._samples_since_sweep += new_samples
        if self._samples_since_sweep >= len(self._by_thread):
            self._samples_since_sweep = 0
            for thread in [thread for thread in self._by_thread if thread.has_exited]:
                self._contexts.invalidate_thread(thread.tid)
                del self._by_thread[thread]

    def empty_all(self) -> None:
        for links in self._by_thread.values():
            lib.pd_links_clear(links)
