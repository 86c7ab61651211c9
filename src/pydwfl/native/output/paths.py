"""Stacks as the flame graphs draw them: paths of steps, from the outermost."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain

from pydwfl.native import column, enough_memory, ffi, lib, without_gil
from pydwfl.native.output import FirstUses
from pydwfl.native.totals import Totals

STEP_SIZE = ffi.sizeof("uint32_t")


class Paths:
    """Owns a `pd_paths`."""

    def __init__(self, uses: FirstUses, filler: int) -> None:
        """`pd_path_tables` describes these, and the arguments of `add`."""
        self._native = ffi.gc(ffi.new("pd_paths *"), lib.pd_paths_clear)
        self._uses, self._filler = uses, filler

    def add(
        self, totals: Totals, sites: Sequence[Sequence[int]], contexts: Iterable[int], roots: Iterable[int]
    ) -> None:
        numbers = accumulate(map(len, sites), initial=0), chain.from_iterable(sites), contexts, roots
        arrays = [ffi.from_buffer("uint32_t[]", array("I", each)) for each in numbers]
        tables = ffi.new("pd_path_tables *", [*arrays, self._filler, self._uses.native])
        enough_memory(without_gil(lib.pd_paths_add)(self._native, totals.native, tables))

    def sort(self) -> "tuple[array[float], bytes, array[int]]":
        """Gives the chains, following steps and positions that `pd_paths_sort` describes."""
        native = self._native
        chains = array("d", bytes(native.count * ffi.sizeof("pd_chain")))
        following, positions = ffi.new("uint32_t[]", native.step_count), array("I", [0]) * native.count
        count = without_gil(lib.pd_paths_sort)(
            native, ffi.from_buffer("pd_chain[]", chains), following, ffi.from_buffer("uint32_t[]", positions)
        )
        return chains, ffi.buffer(following, count * STEP_SIZE)[:], positions

    def column(self, field: str) -> list[int]:
        """A field of each `pd_path`."""
        return column(self._native.items, self._native.count, field)

    def __iter__(self) -> Iterator[bytes]:
        steps = ffi.buffer(self._native.steps, self._native.step_count * STEP_SIZE)
        for start, depth in zip(self.column("start"), self.column("depth"), strict=True):
            yield steps[start * STEP_SIZE : (start + depth) * STEP_SIZE]
