"""RISC-V: `auipc t3, high; ld t3, low(t3); jalr t1, t3`, with lw on 32 bits."""

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import signed
from pydwfl.arch.plt import Code, Jump


def decode(arch: Arch, code: Code) -> Jump | None:
    auipc, load, jump = code.words()[:3]
    if (auipc & 0xFFF, load & 0xFEFFF, jump) != (0xE17, 0xE2E03, 0xE0367):
        return None
    return Jump(code.address, 16, code.address + (signed(auipc >> 12, 20) << 12) + signed(load >> 20, 12))
