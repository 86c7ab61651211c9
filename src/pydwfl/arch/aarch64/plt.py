"""AArch64: `adrp x16, page; ldr x17, [x16, offset]; br x17`, with optional BTI and authentication."""

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import signed
from pydwfl.arch.plt import Code, Jump

_BTI_C, _BR_X17, _NOP = 0xD503245F, 0xD61F0220, 0xD503201F


def decode(arch: Arch, code: Code) -> Jump | None:
    words = code.words()
    first = int(words[0] == _BTI_C)
    adrp, load, *rest = words[first : first + 5]
    if adrp & 0x9F00001F != 0x90000010 or load & 0xFFC003FF != 0xF9400211 or _BR_X17 not in rest:
        return None
    pages = signed((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3, 21)
    slot = ((code.address + 4 * first >> 12) + pages << 12) + 8 * (load >> 10 & 0xFFF)
    count = first + 3 + rest.index(_BR_X17)
    while count < 6 and words[count] == _NOP:
        count += 1
    return Jump(code.address, 4 * count, slot)
