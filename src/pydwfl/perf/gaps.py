"""Which files lack symbols, lines or inline frames, how much of a profile that costs, and how to get them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress, count
from typing import NamedTuple

from pydwfl.binaries.files.search_path import SearchPath
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.libdw.library import version
from pydwfl.perf.batcher import Batcher
from pydwfl.unwind.modules import FileModule

_DWP_SINCE = (0, 191)
_FOR_SPLIT_IN_TARBALL = "pass --search a folder with its .dwo files: the build tree, or the unpacked bundle"


class Gap(NamedTuple):
    path: str
    lacks: str
    remedy: str


class Gaps(NamedTuple):
    """The counts are estimates. Under the key None they are those of the whole profile."""

    frames: Counter[Gap | None]
    leaves: Counter[Gap | None]
    """Samples by their innermost frame."""

    def shares(self) -> list[tuple[Gap, float, float]]:
        """Each gap with its share of the frames and of the leaves, the largest first."""
        frames, leaves = self.frames[None], self.leaves[None]
        shares = ((gap, n / frames, self.leaves[gap] / leaves) for gap, n in self.frames.items() if gap)
        return sorted(shares, key=lambda share: (-max(share[1:]), share[0]))


def add_up(parts: Iterable[Gaps]) -> Gaps:
    total = Gaps(Counter(), Counter())
    for part in parts:
        total.frames.update(part.frames)
        total.leaves.update(part.leaves)
    return total


def find_gaps(batcher: Batcher, *, in_dwarf: bool) -> Gaps:
    """Without `in_dwarf` only symbols are considered, and no DWARF is read."""
    sites = batcher.walker.sites
    sites.name_all()
    frames, leaves = batcher.loop.site_uses()
    gaps = Gaps(Counter({None: sum(frames)}), Counter({None: sum(leaves)}))
    modules, by_module = sites.columns(0)[0] if frames else [], defaultdict(list)
    for site in compress(count(), frames):
        by_module[modules[site]].append(site)

    for number, own in by_module.items():
        module = sites.modules[number]
        if not isinstance(module, FileModule) or module.overwritten:
            continue
        path, found = module.name or "", {}
        if module.is_kernel_page or "/jitted-" in path:  # no build or package mends these
            continue
        for_stripped = _for_stripped(module, batcher.walker.finder.search_path)
        nameless = [site for site in own if sites.shared[sites.positions[site]].function is None]
        if nameless and not module.binary.full_table:
            found[Gap(path, "symbols", for_stripped)] = nameless
        if in_dwarf:
            named = set(own).difference(*found.values())
            addresses = {site: sites.addresses[site] for site in named}
            found |= _in_dwarf(module, batcher.walker.namer, addresses, for_stripped)
        for gap, affected in found.items():
            gaps.frames[gap] += sum(map(frames.__getitem__, affected))
            gaps.leaves[gap] += sum(map(leaves.__getitem__, affected))
    return gaps


def _for_stripped(module: FileModule, search_path: SearchPath) -> str:
    elf = module.binary.elf
    if module.has_go:
        return "build without -ldflags='-s -w', and do not strip"
    if not elf.build_id and not elf.section(".gnu_debuglink"):
        return "build with -g, and do not strip"
    server = "" if search_path.uses_debuginfod else ", set DEBUGINFOD_URLS"
    search = "add {} to a tree that is searched" if search_path.searches else "pass {} with --search"
    return f"install the debug packages{server}, or {search.format('unstripped -g builds')}"


def _in_dwarf(
    module: FileModule, namer: Namer, addresses: dict[int, int], for_stripped: str
) -> dict[Gap, list[int]]:
    """The sites that each gap affects, given the address of each."""
    from pydwfl.native.symbols.dwarf import Coverage

    binary, path = module.binary, module.name or ""
    index, holder = namer.source_index(binary, path), binary.holder_of(".debug_info")
    by_coverage = defaultdict(list)
    for site, address in addresses.items():
        by_coverage[index.coverage(address) if index else Coverage.NO_UNIT].append(site)
    # A file that kept its symbols, and names no debug file, most likely never had DWARF.
    was_stripped = not binary.elf.section(".symtab") or binary.elf.section(".gnu_debuglink")
    remedy = for_stripped if was_stripped and not holder else "build with -g"
    undescribed = by_coverage[Coverage.NO_UNIT]
    if index:  # the linker's stubs and `_start` have no DWARF, however the program is built
        symbols = zip(
            undescribed, binary.symbols.find([addresses[site] for site in undescribed]), strict=True
        )
        undescribed = [n for n, s in symbols if s and s.name != "_start" and not s.name.endswith("@plt")]
    found = {Gap(path, "lines or inline frames", remedy): undescribed}
    if skeletons := by_coverage[Coverage.SKELETON_UNIT]:
        remedy = _for_split([path, binary.elf.name]) if binary.elf.status else _FOR_SPLIT_IN_TARBALL
        found[Gap(path, "inline frames", remedy)] = skeletons
    if holder and any(map(holder.elf.section, (".gnu_debugaltlink", ".debug_sup"))) and not holder.dwz_file:
        remedy = "provide the file that dwz made, where the debug file names it or with --search"
        found[Gap(path, "names of inline frames", remedy)] = by_coverage[Coverage.WHOLE_UNIT]
    return {gap: sites for gap, sites in found.items() if sites}


def _for_split(paths: list[str]) -> str:
    if version() >= _DWP_SINCE:
        return "put that build's .dwp or .dwo files beside the binary"
    remedy = "put that build's .dwo files beside the binary"
    if any(os.path.exists(f"{path}.dwp") for path in paths):
        needed, installed = (".".join(map(str, numbers)) for numbers in (_DWP_SINCE, version()))
        return f"reading its .dwp needs libdw {needed}, and this is {installed}; upgrade, or {remedy}"
    return remedy
