"""Lines and inlined calls from Go's own table, for a program without DWARF."""

from collections.abc import Sequence

from pydwfl.binaries.symbols.source import SourcePosition
from pydwfl.elf.pclntab import GoTable
from pydwfl.model import InlinedCall
from pydwfl.native.symbols.dwarf import Coverage, SourceKey
from pydwfl.tables import Numbering


class GoSourceIndex:
    """Answers as a `SourceIndex` does."""

    def __init__(self, table: GoTable, *, inline: bool, lines: bool) -> None:
        self._table = table
        self._inline = inline
        self._lines = lines
        self._positions = Numbering[SourcePosition]()

    def keys(self, addresses: Sequence[int], is_code: bytes) -> list[SourceKey]:
        return [(number, 0, 0) for number in self._positions.numbers(map(self._position, addresses))]

    def source(self, key: SourceKey) -> SourcePosition:
        return self._positions.in_order[key[0]]

    def coverage(self, address: int) -> int:
        return Coverage.WHOLE_UNIT if self._table.function_at(address) else Coverage.NO_UNIT

    def _position(self, address: int) -> SourcePosition:
        function = self._table.function_at(address)
        if function is None:
            return None, None, ()
        calls = self._table.calls(function, address) if self._inline else [(function.name, address)]
        *inlined, host = (
            InlinedCall(name, name, *(self._table.line(function, at) if self._lines else (None, None)))
            for name, at in calls
        )
        return host.file, host.line, tuple(inlined)
