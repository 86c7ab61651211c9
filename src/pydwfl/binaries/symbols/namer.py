"""Turns an address in a file into a `Location`."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import compress, count
from operator import not_
from typing import TYPE_CHECKING

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.demangle import demangle, gnu_demangle, is_mangled
from pydwfl.elf.file import Elf
from pydwfl.model import Location, SharedLocations
from pydwfl.tables import Memo

if TYPE_CHECKING:
    from pydwfl.binaries.symbols.go import GoSourceIndex
    from pydwfl.binaries.symbols.source import SourceIndex
    from pydwfl.binaries.symbols.starts import FunctionStarts


class Namer:
    """Names addresses with one set of options, and caches what it has demangled and read from DWARF.

    `like_perf` keeps symbol versions, and spells C++ `parameters` as GNU's tools do.
    `by_function` is for outputs that show no addresses, which are then left out.
    """

    def __init__(
        self,
        *,
        demangle: bool = True,
        inline: bool = True,
        lines: bool = False,
        parameters: bool = True,
        like_perf: bool = False,
        by_function: bool = False,
    ) -> None:
        self.demangle = demangle
        self.inline = inline
        self.lines = lines
        self.parameters = parameters
        self.like_perf = like_perf
        self.by_function = by_function
        self._functions = Memo(self.function_name if like_perf else self._unversioned_name)
        self._sources: dict[Binary, SourceIndex | GoSourceIndex | None] = {}
        self._described: dict[Binary, Memo[int, int]] = {}
        self._starts: dict[Binary, FunctionStarts] = {}

    def function_name(self, symbol: str) -> str:
        """What to show for a symbol from anywhere, such as the kernel or a JIT."""
        if not (self.demangle and is_mangled(symbol)):
            return symbol
        mangled, at, suffix = symbol.partition("@")
        name = gnu_demangle(mangled) if self.like_perf and self.parameters else None
        return (name or demangle(mangled, parameters=self.parameters)) + at + suffix

    def locate(self, binary: Binary, module: str, addresses: list[int]) -> list[Location]:
        """A Location for each ELF address. `module` is the path as recorded."""
        shared, anchors, positions = self.locate_in_bulk(binary, module, addresses)
        return [
            shared[n].moved(address - anchors[n]) for address, n in zip(addresses, positions, strict=True)
        ]

    def locate_in_bulk(self, binary: Binary, module: str, addresses: list[int]) -> SharedLocations:
        index = self.source_index(binary, module) if self.inline or self.lines else None
        ids, distances = binary.symbols.ids(addresses), _distances_to_file(binary.elf, addresses)
        if binary in self._described:
            ids = list(map(self._described[binary].__getitem__, ids))
        keys: Sequence[Hashable] = ids
        if starts := self._starts_of_nameless(binary, addresses, ids):  # a negated start is no symbol's id
            keys = [id_ or -starts.get(address, 0) for id_, address in zip(ids, addresses, strict=True)]
        if index:
            is_code = b"\1" * len(keys) if self.like_perf else bytes(map(bool, keys))
            source_keys = index.keys(addresses, is_code)
            keys = list(zip(keys, source_keys, strict=True))
        if distances and distances.count(distances[0]) < len(distances):
            keys = list(zip(keys, distances, strict=True))
        examples: dict[Hashable, int] = {}
        firsts = list(map(examples.setdefault, keys, count()))  # keys are slow to hash

        build_id, functions, symbols = binary.elf.build_id, self._functions, binary.symbols.by_id
        shared, has_numbers, new = [], not self.by_function, tuple.__new__
        for n in examples.values():
            function = name = offset = start = None
            if symbol := symbols[ids[n]]:
                name = symbol.name
                function, offset = functions[name], addresses[n] - symbol.start if has_numbers else None
            else:
                start = starts.get(addresses[n])
            file, line, calls = index.source(source_keys[n]) if index else (None, None, ())
            in_file, address = (addresses[n] + distances[n], addresses[n]) if has_numbers else (0, None)
            row = module, build_id, in_file, address, function, name, offset, False, file, line, calls, start
            shared.append(new(Location, row))  # a third of the constructor's cost
        positions = dict(zip(examples.values(), count()))
        return SharedLocations(
            shared,
            list(map(addresses.__getitem__, examples.values())),
            list(map(positions.__getitem__, firsts)),
        )

    def _starts_of_nameless(self, binary: Binary, addresses: list[int], ids: list[int]) -> dict[int, int]:
        if self.like_perf or all(ids):
            return {}
        if binary not in self._starts:
            from pydwfl.binaries.symbols.starts import FunctionStarts

            self._starts[binary] = FunctionStarts(binary)
        return self._starts[binary].find(list(compress(addresses, map(not_, ids))))

    def _unversioned_name(self, symbol: str) -> str:
        return self.function_name(symbol if symbol.endswith("@plt") else symbol.partition("@")[0] or symbol)

    def source_index(self, binary: Binary, module: str) -> "SourceIndex | GoSourceIndex | None":
        if binary not in self._sources:
            self._sources[binary] = self._open_source_index(binary, module)
        return self._sources[binary]

    def _open_source_index(self, binary: Binary, module: str) -> "SourceIndex | GoSourceIndex | None":
        from pydwfl.binaries.symbols.dwarf import open_dwarf
        from pydwfl.binaries.symbols.folded import described_symbol
        from pydwfl.binaries.symbols.source import SourceIndex

        if dwarf := open_dwarf(binary, module, self.lines):
            index = SourceIndex(dwarf, self.function_name, inline=self.inline, lines=self.lines)
            self._described[binary] = Memo(partial(described_symbol, binary, index))
            return index
        if binary.go_table:
            from pydwfl.binaries.symbols.go import GoSourceIndex

            return GoSourceIndex(binary.go_table, inline=self.inline, lines=self.lines)
        return None


def _distances_to_file(elf: Elf, addresses: Sequence[int]) -> list[int]:
    """File offset minus address. An address that no segment holds stands for itself."""
    lowest, highest = min(addresses, default=0), max(addresses, default=0)
    for segment in elf.loads:
        if segment.address <= lowest and highest < segment.address + segment.file_size:
            return [segment.offset - segment.address] * len(addresses)
    return [0 if (offset := elf.file_offset(address)) is None else offset - address for address in addresses]
