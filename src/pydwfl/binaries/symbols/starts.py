"""Where the functions without a symbol start, as their unwind tables tell."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import compress
from operator import not_

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.libdw import cfi_guard
from pydwfl.libdw.cfi_functions import Search, eh_frame_search, table_search

_CPU_SEGMENTS = range(0x7000_0000, 0x8000_0000)


class FunctionStarts:
    """Reads each table only once those before it have left an address uncovered."""

    def __init__(self, binary: Binary) -> None:
        self._unread = _searches(binary)
        self._searches: list[Search] = []

    def find(self, addresses: list[int]) -> dict[int, int]:
        """The start for each address that a table covers."""
        starts: dict[int, int] = {}
        for search in self._each_search():
            found = search(addresses)
            starts.update(compress(zip(addresses, found, strict=True), found))
            if not (addresses := list(compress(addresses, map(not_, found)))):
                break
        return starts

    def _each_search(self) -> Iterator[Search]:
        yield from self._searches
        for search in self._unread:
            self._searches.append(search)
            yield search


def _searches(binary: Binary) -> Iterator[Search]:
    elf = binary.elf
    yield eh_frame_search(elf)
    # A file that has its symbols has only stubs left to look for, which are not worth a debug file.
    holder = binary if elf.section(".symtab") else binary.debug_frame_holder
    if holder and holder.elf.has_section(".debug_frame") and holder.debug_frame:
        yield from map(table_search, cfi_guard.debug_frames(holder.elf))
    index = next((s for s in elf.segments if s.type in _CPU_SEGMENTS and s.file_size), None)
    if elf.arch and index:
        from pydwfl.arch.decoder import decoder_class

        table = elf.slice(index.offset, index.file_size)
        entries = decoder_class(elf.arch).index_entries(elf.arch, index.type, table, index.address)
        yield partial(_in_index, entries)


def _in_index(entries: list[tuple[int, bool]], addresses: list[int]) -> list[int]:
    """An entry that describes no frame stands for all the code up to the next, not for one function."""
    counts = (bisect_right(entries, (address, True)) for address in addresses)
    return [entries[count - 1][0] if count and entries[count - 1][1] else 0 for count in counts]
