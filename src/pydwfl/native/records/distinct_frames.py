"""The distinct frames of many stacks, each with whatever Python has made of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from pydwfl.native import column, enough_memory, ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import pd_walk

_Made = TypeVar("_Made")


class DistinctFrames(Generic[_Made]):
    def __init__(self, make: Callable[[int, int, int], _Made]) -> None:
        """`make` takes a frame's site, PC and via."""
        self._native = ffi.gc(ffi.new("pd_distinct_frames *"), lib.pd_distinct_frames_clear)
        self._make = make
        self.made: list[_Made] = []

    def numbers(self, walk: pd_walk) -> memoryview:
        """Where each of the walk's frames is in `made`."""
        native, known = self._native, len(self.made)
        numbers = ffi.new("uint32_t[]", walk.frames.count)
        enough_memory(lib.pd_distinct_frames_number(native, walk, numbers))
        if added := native.count - known:
            columns = (column(native.items + known, added, field) for field in ("site", "pc", "via"))
            self.made += map(self._make, *columns)
        return memoryview(ffi.buffer(numbers)).cast("I")

    def clear(self) -> None:
        lib.pd_distinct_frames_clear(self._native)
        self.made.clear()
