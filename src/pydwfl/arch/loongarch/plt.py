"""LoongArch: `pcaddu12i $t3, high; ld.d $t3, $t3, low; jirl $t1, $t3, 0`."""

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import signed
from pydwfl.arch.plt import Code, Jump


def decode(arch: Arch, code: Code) -> Jump | None:
    add, load, jump = code.words()[:3]
    if (add & 0xFE00001F, load & 0xFFC003FF, jump) != (0x1C00000F, 0x28C001EF, 0x4C0001ED):
        return None
    return Jump(code.address, 16, code.address + (signed(add >> 5, 20) << 12) + signed(load >> 10, 12))
