"""The distinct code addresses that walks have met, each named at most once."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import TypeAlias

from pydwfl.model import LAST_ADDRESS, Frame, Location, SharedLocations, frames_at
from pydwfl.native.unwind.sites import KERNEL_MODULE, VIAS, SiteKind, SiteTable
from pydwfl.tables import Memo
from pydwfl.unwind.modules import CodeModule

Locate: TypeAlias = Callable[[list[int]], list[Location]]


class Sites(SiteTable):
    """C's table of sites, with their modules and their names."""

    def __init__(self, locate_kernel: Locate | None, is_intact: Callable[[CodeModule], bool]) -> None:
        super().__init__()
        unmapped = CodeModule(None)
        self.modules: list[CodeModule] = [unmapped, unmapped]  # PD_MODULE_UNMAPPED, PD_MODULE_KERNEL
        self._locate_kernel = locate_kernel
        self._is_intact = is_intact
        self.shared: list[Location] = []
        """One Location for all the sites whose names differ only in their address."""
        self.anchors = array("Q")
        """The address that each of `shared` describes exactly."""
        # The next three have an item for each site that has been named, by its number.
        self.positions = array("I")
        """Where the site's Location is in `shared`."""
        self.kinds = array("B")
        self.addresses = array("Q")
        self.locations = Memo(partial(_location, self.shared, self.anchors, self.positions, self.addresses))

    def add_module(self, module: CodeModule) -> None:
        module.native.id = len(self.modules)
        self.modules.append(module)

    def name_all(self) -> None:
        """Names the sites met since the last call."""
        named, count = len(self.positions), self.native.count - len(self.positions)
        if not count:
            return
        modules, addresses, kinds = self.columns(named)
        positions = [0] * count
        order = sorted(range(count), key=modules.__getitem__)
        for module, group in groupby(order, modules.__getitem__):
            numbers = list(group)
            if module == KERNEL_MODULE and self._locate_kernel:
                located = _in_kernel(self._locate_kernel, numbers, addresses, kinds)
            else:
                located = self._locate(self.modules[module], list(map(addresses.__getitem__, numbers)))
            first = len(self.shared)
            for number, position in zip(numbers, located.positions, strict=True):
                positions[number] = first + position
            self.shared += located.shared
            self.anchors.extend(located.anchors)
        self.addresses.fromlist(addresses)
        self.kinds.fromlist(kinds)
        self.positions.fromlist(positions)

    def _locate(self, module: CodeModule, addresses: list[int]) -> SharedLocations:
        """A file that was overwritten, before or meanwhile, would give another build's names."""
        located = module.locate(addresses) if self._is_intact(module) else None
        return located if located and self._is_intact(module) else module.unnamed(addresses)

    def frames(self, numbers: Iterable[int], pcs: Iterable[int], vias: Iterable[int]) -> list[Frame]:
        """The frames of a stack whose sites have been named."""
        frames, activation = [], SiteKind.ACTIVATION
        for number, pc, via in zip(numbers, pcs, vias, strict=True):
            frames += frames_at(self.locations[number], pc, self.kinds[number] == activation, VIAS[via])
        return frames


def _location(
    shared: list[Location],
    anchors: Sequence[int],
    positions: Sequence[int],
    addresses: Sequence[int],
    site: int,
) -> Location:
    return shared[positions[site]].moved(addresses[site] - anchors[positions[site]])


def _in_kernel(locate: Locate, numbers: list[int], addresses: list[int], kinds: list[int]) -> SharedLocations:
    """Names kernel sites, and marks in `kinds` those that an interrupt stopped at a function's first byte.

    Kernel chains do not mark interrupted frames, but no call returns to the start of a function.
    """
    locations = dict(zip(numbers, locate([addresses[number] for number in numbers]), strict=True))
    doubtful = [n for n in numbers if kinds[n] == SiteKind.RECORDED_RETURN and addresses[n] & 3 == 3]
    for number, location in zip(
        doubtful, locate([addresses[n] + 1 & LAST_ADDRESS for n in doubtful]), strict=True
    ):
        if location.offset == 0:
            locations[number], kinds[number] = location, SiteKind.ACTIVATION
    return SharedLocations.unshared([addresses[number] for number in numbers], list(locations.values()))
