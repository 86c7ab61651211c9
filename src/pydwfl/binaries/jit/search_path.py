"""Where a machine's perf maps and jitdumps are looked for."""

import os
import re
from collections import defaultdict

from pydwfl.binaries.files.trees import HOST, Tree, TreeFile
from pydwfl.binaries.jit.formats import PYTHON_PREFIX, JitFile, JitFunction, PerfMap
from pydwfl.errors import InputError
from pydwfl.tables import cached_property

_PAGE_BITS = 12
_LONGEST_LINE_START = 64


class JitSearchPath:
    """`root` stands for the machine's root folder, and `beside` is a folder that they may be copied to."""

    def __init__(self, root: Tree, beside: str | TreeFile | None = None) -> None:
        self._root = root
        self._beside = TreeFile(HOST, beside) if isinstance(beside, str) else beside
        self.used: set[str] | None = None
        """If a set, it collects the paths of the files that have named an address."""
        self._claimed: set[str] = set()

    def of(self, path: str) -> list[TreeFile]:
        """What the user has copied comes before a file of this host's that only happens to share the name."""
        beside = [self._beside.below(os.path.basename(path))] if self._beside else []
        recorded = TreeFile(self._root, path)
        return list(dict.fromkeys([*beside, recorded] if self._root is HOST else [recorded, *beside]))

    def claim_map(self, pid: int) -> PerfMap:
        path = f"/tmp/perf-{pid}.map"
        self._claimed.add(path)
        return PerfMap(path, self.of(path))

    def release_map(self, claimed: JitFile) -> None:
        """Gives up the map of a process that is gone, unless the map could then be taken for a stray."""
        if not any(map(_is_pythons, claimed.candidates)):
            self._claimed.discard(claimed.path)

    def stray_function(self, address: int) -> JitFunction | None:
        """From the one CPython map that has this address, among those of no known process.

        A map is named by the pid within its namespace, which no recording holds, and a forked worker
        returns into its parent's trampolines. Random placement makes the address as good as the pid.
        """
        found = {
            function.source: function
            for function in self._python_functions.get(address >> _PAGE_BITS, ())
            if 0 <= address - function.start < function.size and function.source not in self._claimed
        }
        names = {function.name for function in found.values()}
        return next(iter(found.values())) if len(names) == 1 else None

    @cached_property
    def _python_functions(self) -> dict[int, list[JitFunction]]:
        """By page."""
        pages = defaultdict(list)
        for path in sorted(self._map_paths() - self._claimed):
            candidates = [candidate for candidate in self.of(path) if _is_pythons(candidate)]
            for function in PerfMap(path, candidates).read_more():
                for page in {function.start >> _PAGE_BITS, function.start + function.size >> _PAGE_BITS}:
                    pages[page].append(function)
        return pages

    def _map_paths(self) -> set[str]:
        names = self._root.names_in("/tmp")
        names += self._beside.tree.names_in(self._beside.path) if self._beside else ()
        return {f"/tmp/{name}" for name in names if re.fullmatch(r"perf-\d+\.map", name)}


def _is_pythons(candidate: TreeFile) -> bool:
    try:
        with candidate.open() as file:
            return PYTHON_PREFIX.encode() in file.read(_LONGEST_LINE_START)
    except (InputError, OSError):
        return False
