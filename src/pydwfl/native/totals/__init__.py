"""Owns a `pd_totals`: samples added up by a context's number and a row of frame numbers."""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from pydwfl.native import enough_memory
from pydwfl.native.untyped import CData, ffi, lib

_ENTRY = struct.Struct("=QQQII")  # pd_total


class Totals:
    def __init__(self) -> None:
        self.native = ffi.gc(ffi.new("pd_totals *"), lib.pd_totals_clear)

    def add(self, context: int, frames: list[int], samples: int, period: int) -> None:
        enough_memory(lib.pd_totals_add(self.native, context, frames, len(frames), samples, period))

    def merge(
        self,
        other: "Totals",
        contexts: Iterable[int],
        frames: Iterable[int],
        widths: Iterable[int] | None = None,
    ) -> None:
        """Adds `other`, given the new number of each of its contexts and frames, all of them.

        With `widths`, each of its frames becomes that many of `frames`.
        """
        numbers = array("I", frames)
        starts = None if widths is None else array("I", accumulate(widths, initial=0))
        tables = [
            ffi.NULL if table is None else ffi.from_buffer("uint32_t[]", table)
            for table in (array("I", contexts), starts, numbers)
        ]
        enough_memory(lib.pd_totals_merge(self.native, other.native, ffi.new("pd_renumbering *", tables)))

    def contexts(self) -> list[int]:
        """The numbers in use, in order of first appearance."""
        return list(
            dict.fromkeys(memoryview(self._entries()).cast("I")[_ENTRY.size // 4 - 1 :: _ENTRY.size // 4])
        )

    def __iter__(self) -> Iterator[tuple[int, Sequence[int], int, int]]:
        """The context, frames, samples and period of each stack."""
        frames = memoryview(self._frames()).cast("I")
        for samples, period, start, depth, context in _ENTRY.iter_unpack(self._entries()):
            yield context, frames[start : start + depth], samples, period

    def __getstate__(self) -> tuple[bytes, bytes]:
        return self._entries(), self._frames()

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        self.native = ffi.gc(ffi.new("pd_totals *"), lib.pd_totals_clear)
        entries, frames = ffi.from_buffer("pd_total[]", state[0]), ffi.from_buffer("uint32_t[]", state[1])
        stored = ffi.new("pd_totals *", {"entries": entries, "count": len(entries), "frames": frames})
        enough_memory(lib.pd_totals_merge(self.native, stored, ffi.NULL))

    def _entries(self) -> bytes:
        return _copied(self.native.entries, self.native.count * _ENTRY.size)

    def _frames(self) -> bytes:
        return _copied(self.native.frames, self.native.frame_count * 4)


def _copied(pointer: CData, size: int) -> bytes:
    return bytes(ffi.buffer(pointer, size)) if size else b""
