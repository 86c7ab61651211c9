"""The PLT stubs that GNU ld, lld and mold write for each CPU, and the GOT slots they jump through."""

import re
from functools import cache
from importlib import import_module

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.stubs import Code, Jump, StubDecoder

# Not POWER or MIPS: their stubs find the slot through a register that may differ within one file.
_DECODERS = {
    "x86_64": "x86",
    "x32": "x86",
    "i386": "x86",
    "aarch64": "aarch64",
    "arm": "arm",
    "riscv32": "riscv",
    "riscv64": "riscv",
    "s390x": "s390",
    "loongarch64": "loongarch",
}
_LONGEST_STUB = 32
# On POWER the stubs lie among the functions, and GNU ld and lld give each a symbol.
_STUB_SYMBOL = r"(?:[0-9a-f]{8}\.plt_(?:call|call32|pic32)\.|__plt_)([^@]+)"


def target_of_symbol(symbol: str) -> str | None:
    """The function that a stub leads to, if this is a linker's name for one."""
    match = re.match(_STUB_SYMBOL, symbol) if "plt_" in symbol else None
    return match[1] if match else None


@cache
def _decoder(name: str) -> StubDecoder:
    decoder: StubDecoder = import_module(f"pydwfl.arch.{_DECODERS[name]}.plt")
    return decoder


def jump_at(arch: Arch, code: Code, address: int) -> Jump | None:
    """The stub that covers an address, if it has a known form."""
    if arch.name not in _DECODERS:
        return None
    decoder = _decoder(arch.name)
    offset = address - code.address
    last = offset - offset % decoder.ALIGNMENT
    # Earliest first, since a stub without its optional prefix is a stub too.
    for first in range(max(0, last + decoder.ALIGNMENT - _LONGEST_STUB), last + 1, decoder.ALIGNMENT):
        window = Code(bytes(code.data[first : first + _LONGEST_STUB]), code.address + first, *code[2:])
        jump = decoder.decode(arch, window)
        if jump and offset < first + jump.size:
            return jump._replace(slot=jump.slot % (1 << 8 * arch.address_size))
    return None


__all__ = ["Code", "jump_at", "target_of_symbol"]
