"""The distinct code addresses that walks have met, each named at most once."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, groupby
from typing import TypeAlias

from pydwfl.binaries.files.finder import FileRequest
from pydwfl.model import Frame, Location, SharedLocations, frames_at
from pydwfl.native.unwind.sites import KERNEL_MODULE, VIAS, SiteKind, SiteTable
from pydwfl.tables import Memo
from pydwfl.unwind.modules import CodeModule

Locate: TypeAlias = Callable[[list[int]], list[Location]]

_FEWEST_WORTH_FORGETTING = 16384


class Sites(SiteTable):
    """C's table of sites, with their modules and their names."""

    def __init__(self, locate_kernel: Locate | None, is_intact: Callable[[CodeModule], bool]) -> None:
        super().__init__()
        self._unmapped, self._kernel = CodeModule(None), CodeModule(None)
        self._retired = CodeModule(FileRequest("//anon"))
        """Stands for all the generated code that is gone, and keeps its count of cut stacks."""
        self.modules = [self._unmapped, self._kernel, self._retired]  # PD_MODULE_UNMAPPED, PD_MODULE_KERNEL
        self._named_in: Counter[int] = Counter()
        self._stale = 0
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

    def add_kernel_version(self) -> int:
        """A module id for kernel code that has replaced other code, so that its sites are new ones."""
        self.modules.append(self._kernel)
        self._stale += 1
        return len(self.modules) - 1

    def retire(self, module: CodeModule) -> None:
        """Lets go of generated code that no mapping is bound to any more. Its sites keep their names."""
        self.name_all()
        self._retired.native.stacks_cut += module.stacks_cut
        self.modules[module.native.id] = self._retired
        self._stale += 1 + self._named_in.pop(module.native.id, 0)

    @property
    def is_mostly_stale(self) -> bool:
        """Whether most sites are in code that is gone, or in none, so that it pays to start again."""
        return self._stale > _FEWEST_WORTH_FORGETTING + self.native.count // 2

    def forget(self) -> None:
        """Call this once C has emptied its table. Sites, and the modules that are left, get new numbers."""
        left = [module for module in self.modules[3:] if module not in (self._kernel, self._retired)]
        del self.modules[3:]
        for module in left:
            self.add_module(module)
        for column in self.shared, self.anchors, self.positions, self.kinds, self.addresses:
            del column[:]
        self.locations.clear()
        self._named_in.clear()
        self._stale = 0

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
            its_addresses = list(map(addresses.__getitem__, numbers))
            if self.modules[module] is self._kernel and self._locate_kernel:
                located = SharedLocations.unshared(its_addresses, self._locate_kernel(its_addresses))
            else:
                located = self._locate(self.modules[module], its_addresses)
            if module != KERNEL_MODULE and self.modules[module].file_request is None:
                self._stale += len(numbers)
            else:
                self._named_in[module] += len(numbers)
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
        return list(chain.from_iterable(map(self.frames_at, numbers, pcs, vias)))

    def frames_at(self, site: int, pc: int, via: int) -> list[Frame]:
        return frames_at(self.locations[site], pc, self.kinds[site] == SiteKind.ACTIVATION, VIAS[via])


def _location(
    shared: list[Location],
    anchors: Sequence[int],
    positions: Sequence[int],
    addresses: Sequence[int],
    site: int,
) -> Location:
    return shared[positions[site]].moved(addresses[site] - anchors[positions[site]])
