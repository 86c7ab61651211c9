"""An index over the text of /proc/kallsyms or a System.map."""

from collections.abc import Sequence

from pydwfl.native import ffi, lib, new_uncleared, without_gil

_SHORTEST_LINE = len("c0000000 T f\n")


class KallsymsIndex:
    """The symbols of a text that ends in a newline, sorted by address."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        capacity = len(text) // _SHORTEST_LINE + 1
        # Not cleared, so that the pages beyond the last symbol are never touched.
        self._symbols = new_uncleared("pd_kallsym[]", capacity)
        count = without_gil(lib.pd_kallsyms_index)(text, len(text), self._symbols, capacity)
        words = memoryview(ffi.buffer(self._symbols)).cast("Q")
        first, step = ffi.offsetof("pd_kallsym", "address") // 8, ffi.sizeof("pd_kallsym") // 8
        self.addresses: Sequence[int] = words[first : step * count : step]

    def address_of(self, name: str) -> int | None:
        symbol = lib.pd_kallsyms_named(self._text, self._symbols, len(self.addresses), name.encode())
        return symbol.address if symbol else None

    def entry(self, position: int) -> tuple[int, bool]:
        """Where a symbol's name starts in the text, and whether the symbol is code."""
        symbol = self._symbols[position]
        return symbol.name, symbol.is_code
