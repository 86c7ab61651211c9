"""Samples added up by stack, and by time. Contexts and frames are numbers here; `Profile` names them."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from pydwfl.native import column, enough_memory, ffi, lib, without_gil

_NO_START = (1 << 64) - 1


class Totals:
    """Owns a `pd_totals`. Stored profiles name this class by its module, so neither can be renamed."""

    def __init__(self) -> None:
        self.native = ffi.gc(ffi.new("pd_totals *"), lib.pd_totals_clear)

    def add(self, context: int, frames: list[int], samples: int, period: int) -> int:
        """Returns the stack's number, which is its position among the totals."""
        enough_memory(lib.pd_totals_add(self.native, context, frames, len(frames), samples, period))
        return self.native.latest

    def merge(
        self,
        other: "Totals",
        contexts: Iterable[int],
        frames: Iterable[int],
        widths: Iterable[int] | None = None,
    ) -> Sequence[int]:
        """Adds `other`, renumbered: its context n becomes `contexts[n]`, and its frame n `frames[n]`.

        With `widths`, its frame n becomes the next `widths[n]` of `frames` instead.
        Returns the number that each of its stacks has here.
        """
        numbers, stacks = array("I", frames), array("I", [0]) * other.native.count
        starts = None if widths is None else array("I", accumulate(widths, initial=0))
        tables = [
            ffi.NULL if table is None else ffi.from_buffer("uint32_t[]", table)
            for table in (array("I", contexts), starts, numbers, stacks)
        ]
        enough_memory(
            without_gil(lib.pd_totals_merge)(self.native, other.native, ffi.new("pd_renumbering *", tables))
        )
        return stacks

    def copy(self) -> "Totals":
        copy = Totals()
        enough_memory(lib.pd_totals_copy(copy.native, self.native))
        return copy

    def sort(self) -> None:
        """Orders the stacks by context, then by frames from the outermost. None may be added afterwards."""
        without_gil(lib.pd_totals_sort)(self.native)

    def count_samples(self) -> int:
        return sum(self._column("samples"))

    def contexts(self) -> list[int]:
        """The context numbers in use, in order of first appearance."""
        return list(dict.fromkeys(self._column("context")))

    def __iter__(self) -> Iterator[tuple[int, Sequence[int], int, int]]:
        """The context, frames, samples and period of each stack."""
        frames = memoryview(self._frames()).cast("I")
        columns = map(self._column, ("context", "start", "depth", "samples", "period"))
        for context, start, depth, samples, period in zip(*columns, strict=True):
            yield context, frames[start : start + depth], samples, period

    def __getstate__(self) -> tuple[bytes, bytes]:
        """The stored form, which must not change: an array of `pd_stored_total`, and one of uint32_t."""
        stored = ffi.new("pd_stored_total[]", self.native.count)
        lib.pd_totals_store(self.native, stored)
        return ffi.buffer(stored)[:], self._frames()

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        Totals.__init__(self)
        stored = ffi.from_buffer("pd_stored_total[]", state[0])
        frames = ffi.from_buffer("uint32_t[]", state[1])
        enough_memory(lib.pd_totals_load(self.native, stored, len(stored), frames))

    def _column(self, field: str) -> list[int]:
        return column(self.native.entries, self.native.count, field)

    def _frames(self) -> bytes:
        return ffi.buffer(self.native.frames, self.native.frame_count * ffi.sizeof("uint32_t"))[:]


class Timeline:
    """Owns a `pd_timeline`: when some totals' stacks were sampled, from each recording's first sample."""

    def __init__(
        self, moments: Totals | None = None, slice_time: int = lib.PD_NARROWEST_SLICE, start: int = _NO_START
    ) -> None:
        self._moments = Totals() if moments is None else moments
        self.native = native = ffi.new("pd_timeline *")
        native.moments, native.slice_time, native.start = self._moments.native, slice_time, start

    @property
    def slice_time(self) -> int:
        return self.native.slice_time

    def add(self, stack: int, time: int, samples: int, period: int) -> None:
        enough_memory(lib.pd_timeline_add(self.native, stack, time, samples, period))

    def merge(self, other: "Timeline", stacks: Iterable[int]) -> None:
        """Adds `other`, whose stack n is `stacks[n]` here."""
        if other._moments.native.count:
            self.native.start = min(self.native.start, other.native.start)
            enough_memory(lib.pd_timeline_widen(self.native, other.slice_time))
            slices = [n * other.slice_time // self.slice_time for n in range(lib.PD_MOST_SLICES)]
            self._moments.merge(other._moments, stacks, slices)

    def copy(self) -> "Timeline":
        return Timeline(self._moments.copy(), self.slice_time, self.native.start)

    def sequel(self) -> "Timeline":
        """An empty one, for later samples of the same recording."""
        return Timeline(start=self.native.start)

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        """A stack, a slice, and the samples and period of that stack in that slice."""
        return ((stack, frames[0], samples, period) for stack, frames, samples, period in self._moments)

    def as_doubles(self) -> "array[float]":
        """The same, end to end."""
        doubles = array("d", bytes(self._moments.native.count * ffi.sizeof("pd_moment")))
        lib.pd_timeline_moments(self.native, ffi.from_buffer("pd_moment[]", doubles))
        return doubles

    def count_samples(self) -> int:
        return self._moments.count_samples()

    def last_slice(self) -> int:
        return max(memoryview(self._moments._frames()).cast("I"))

    def __reduce__(self) -> tuple[type["Timeline"], tuple[Totals, int, int]]:
        return Timeline, (self._moments, self.slice_time, self.native.start)
