"""The PLT stubs that GNU ld, lld and mold write, and the GOT slots that they jump through."""

import re
from collections.abc import Callable

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.registry import cpu_module

_LONGEST_STUB = 32


class Code:
    """Bytes of a PLT section, and the addresses that its stubs may count from."""

    def __init__(self, data: bytes | memoryview, address: int, plt_got: int | None, got: int | None) -> None:
        self.data, self.address = data, address
        self.plt_got = plt_got
        """The address that DT_PLTGOT gives."""
        self.got = got
        """The address of the .got section."""

    def words(self) -> list[int]:
        """The little-endian 32-bit instructions, then zeros so that a decoder may look ahead."""
        return [int.from_bytes(self.data[at : at + 4], "little") for at in range(0, _LONGEST_STUB, 4)]


class Jump:
    """A decoded stub: where it lies, and the address of the GOT slot that it jumps through."""

    def __init__(self, start: int, size: int, slot: int) -> None:
        self.start, self.size, self.slot = start, size, slot


def with_stub_names(arch: Arch | None, symbols: list[str]) -> list[str]:
    """Returns the symbols, with each name that a linker made up for a stub changed to `function@plt`."""
    if arch is None or arch.plt_symbol is None:
        return symbols
    match = re.compile(arch.plt_symbol).match
    return [f"{stub[1]}@plt" if (stub := match(symbol)) else symbol for symbol in symbols]


def jump_at(arch: Arch, code: Code, address: int) -> Jump | None:
    """The stub that covers an address, if it has a known form."""
    alignment = arch.plt_alignment
    if alignment is None:
        return None
    decode: Callable[[Arch, Code], Jump | None] = cpu_module(arch.folder, "plt").decode
    offset = address - code.address
    last = offset - offset % alignment
    # Earliest first, since a stub without its optional prefix is a stub too.
    for first in range(max(0, last + alignment - _LONGEST_STUB), last + 1, alignment):
        window = Code(
            bytes(code.data[first : first + _LONGEST_STUB]), code.address + first, code.plt_got, code.got
        )
        jump = decode(arch, window)
        if jump and offset < first + jump.size:
            return Jump(jump.start, jump.size, jump.slot % (1 << 8 * arch.address_size))
    return None
