"""The kernel's list of its symbols: /proc/kallsyms, a copy of it, or a System.map."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from pydwfl.binaries.kernel import PAGE_SIZE
from pydwfl.errors import InputError
from pydwfl.model import as_unix_text, decode_text
from pydwfl.native.symbols.kallsyms import KallsymsIndex

_NAME_AND_MODULE = re.compile(rb"([!-\xff]+)(?:[ \t]+(\[\S*))?")
_ENDS_OF_CODE = ("_etext", "_einittext")


class KernelSymbol(NamedTuple):
    name: str
    start: int
    module: str | None
    """As the kernel spells it, such as "[nf_tables]"; None in the image."""
    is_code: bool


class Kallsyms:
    def __init__(self, text: bytes, name: str) -> None:
        self.name = name
        self._text = as_unix_text(text)
        self._read: dict[int, KernelSymbol] = {}
        self._index = KallsymsIndex(self._text)
        self._addresses = self._index.addresses
        if not self._addresses:
            raise InputError(
                f"{name}: not a copy of /proc/kallsyms (no line like 'ffffffff81000000 T _text')"
            )
        if not self.last_address:
            raise InputError(
                f"{name}: every address is zero, as the kernel shows them to users without privileges"
            )

    @property
    def text(self) -> bytes:
        return self._text

    @property
    def last_address(self) -> int:
        return self._addresses[-1]

    def address_of(self, name: str) -> int | None:
        return self._index.address_of(name)

    def function_at(self, address: int) -> KernelSymbol | None:
        """The function that holds an address. Of several aliases it is the last, as in perf."""
        after = bisect_right(self._addresses, address)
        symbol = self._symbol(after - 1)
        if symbol is None or not symbol.is_code or symbol.name in _ENDS_OF_CODE:
            return None
        if address - symbol.start < PAGE_SIZE:
            return symbol
        # No sizes are listed, so nothing says where the last function of a module ends.
        following = self._symbol(after)
        return symbol if following and following.module == symbol.module else None

    def listing_at(self, address: int) -> tuple[int | None, str]:
        """The size of the function at an address, if a next symbol tells it, and its type letter."""
        after = bisect_right(self._addresses, address)
        start, (name, _) = self._addresses[after - 1], self._index.entry(after - 1)
        size = self._addresses[after] - start if after < len(self._addresses) else None
        return size, chr(self._text[name - 2])

    def has_module_in(self, module: str, start: int, end: int) -> bool:
        """Whether the module's first function lies in that range."""
        index = bisect_left(self._addresses, start)
        before, first = self._symbol(index - 1), self._symbol(index)
        starts_earlier = before is not None and before.module == module and before.is_code
        return first is not None and first.module == module and first.start < end and not starts_earlier

    def _symbol(self, index: int) -> KernelSymbol | None:
        if index not in self._read and 0 <= index < len(self._addresses):
            name, is_code = self._index.entry(index)
            line = _NAME_AND_MODULE.match(self._text, name)
            assert line is not None
            module = line[2] and decode_text(line[2])
            self._read[index] = KernelSymbol(
                decode_text(line[1]), self._addresses[index], module or None, is_code
            )
        return self._read.get(index)
