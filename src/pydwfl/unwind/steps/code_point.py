"""What a step is told about the code that it steps from."""

from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.symbols.binary import Binary


class CodePoint(NamedTuple):
    """A point in a file's code. A rule derived from it alone is remembered and replayed."""

    arch: Arch
    binary: Binary
    pc: int
    """As an ELF address, and exact: a return address has not had one subtracted."""
    is_activation: bool
    """The thread was stopped here, rather than being due to return here."""

    @property
    def address(self) -> int:
        """The address to look up: for a return address, the last byte of the call."""
        return self.pc - (not self.is_activation)

    @property
    def go_function_name(self) -> str | None:
        """None unless this is Go code."""
        table = self.binary.go_table
        function = table.function_at(self.address) if table else None
        return function.name if function else None
