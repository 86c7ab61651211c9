"""The distinct frames of many samples, with the objects that Python has made for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Generic, TypeVar

from pydwfl.native import column, enough_memory, ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import pd_batcher

_Made = TypeVar("_Made")


class DistinctFrames(Generic[_Made]):
    def __init__(self, make: Callable[[int, int, int], list[_Made]]) -> None:
        """`make` takes a frame's site, PC and via, and gives its objects, innermost first."""
        self._native = ffi.gc(ffi.new("pd_distinct_frames *"), lib.pd_distinct_frames_clear)
        self._make = make
        self.made: list[list[_Made]] = []
        """Outermost first."""

    def stacks(self, batcher: pd_batcher) -> Iterator[list[_Made]]:
        """For each row, a new list of its frames' objects, innermost first."""
        native, made, rows = self._native, self.made, batcher.row_count
        shared, added = ffi.new("uint32_t[]", rows), ffi.new("uint32_t[]", rows)
        numbers = ffi.new("uint32_t[]", batcher.walk.frames.count)
        enough_memory(lib.pd_distinct_frames_number(native, batcher, shared, added, numbers))
        if new := native.count - len(made):
            columns = [column(native.items + len(made), new, field) for field in ("site", "pc", "via")]
            made += [objects[::-1] for objects in map(self._make, *columns)]
        counts = ffi.unpack(added, rows)
        frames = map(made.__getitem__, ffi.unpack(numbers, sum(counts)))
        stack: list[_Made] = []
        heights = [0]  # of `stack`, after each frame
        for kept, count in zip(ffi.unpack(shared, rows), counts, strict=True):
            del stack[heights[kept] :], heights[kept + 1 :]
            for objects in islice(frames, count):
                stack += objects
                heights.append(len(stack))
            yield stack[::-1]

    def clear(self) -> None:
        lib.pd_distinct_frames_clear(self._native)
        self.made.clear()
