"""Names bare addresses: in files, in generated code and in the kernel."""

import gc
import os
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat

from pydwfl.binaries.files.trees import HOST
from pydwfl.errors import UsageError, checked_word
from pydwfl.model import Frame, Location, frames_at
from pydwfl.native import untrack
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.walker import Walker

_UPPER_HALF = sys.maxsize + 1


class Kernel:
    """That of `kallsyms`; else this host's, unless the files are another machine's."""

    def __init__(self, walker: Walker, kallsyms: str | None) -> None:
        from pydwfl.binaries.kernel.running import KALLSYMS
        from pydwfl.binaries.kernel.symbols import KernelSymbols

        self._lowest = 0 if kallsyms else _UPPER_HALF  # a foreign kernel may lie anywhere
        search_path = walker.finder.search_path
        is_this_host = search_path.root is HOST or not search_path.root_is_a_copy
        if not kallsyms and is_this_host and os.access(KALLSYMS, os.R_OK):
            kallsyms = KALLSYMS
        self._symbols = KernelSymbols(walker.finder, walker.namer, kallsyms=kallsyms)

    def locate(self, addresses: list[int]) -> dict[int, Location]:
        """Names the addresses that are the kernel's, and leaves out the rest."""
        asked = [address for address in addresses if address >= self._lowest]
        located = zip(asked, self._symbols.locate(asked), strict=True)
        return {address: place for address, place in located if place.function or address >= _UPPER_HALF}


def checked_addresses(addresses: Iterable[int]) -> list[int]:
    if not isinstance(addresses, Iterable) or isinstance(addresses, str | bytes | bytearray):
        raise UsageError(f"the addresses must be several integers, not {addresses!r:.60}")
    listed = list(addresses)
    try:
        return array("Q", listed).tolist()
    except (OverflowError, TypeError):
        return list(map(checked_word, repeat("an address"), listed))


def frames_of(
    walker: Walker, mappings: Mappings, addresses: list[int], kernel: Callable[[], Kernel]
) -> list[list[Frame]]:
    sites, in_order = walker.sites, sorted(set(addresses))  # neighbours share most of their DWARF
    numbers = walker.walk.find_sites(walker.naming_view(mappings), in_order, walker.serve)
    with _no_collections():
        known = len(sites.shared)
        sites.name_all()
        shared, anchors, positions, located = sites.shared, sites.anchors, sites.positions, {}
        for address, number in zip(in_order, numbers, strict=True):  # `sites.locations` would keep them all
            position = positions[number]
            distance = sites.addresses[number] - anchors[position]
            located[address] = shared[position].moved(distance) if distance else shared[position]
        if unmapped := [address for address, location in located.items() if location.module is None]:
            located |= kernel().locate(unmapped)
        answers = [frames_at(located[address], address, True, "recorded") for address in addresses]
        inlined = [location.inlined for location in shared[known:] if location.inlined]
        frames = [frame for each in answers for frame in each if type(frame) is Frame]
        untrack(chain(frames, shared[known:], inlined, *inlined))
        return answers


@contextmanager
def _no_collections() -> Iterator[None]:
    """The many tuples of the answer hold no cycle, and searching them for one costs a tenth of the time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
