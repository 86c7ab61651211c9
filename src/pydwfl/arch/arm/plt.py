"""ARM: the slot's address is built in ip from the PC, by immediates or from a literal."""

from pydwfl.arch.arm.a32 import rotated_immediate
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.plt import Code, Jump

_THUMB_BX_PC = 0x4778
_ADD_IP_PC, _ADD_IP_IP, _LOAD_PC = 0xE28FC, 0xE28CC, 0xE5BCF  # each without its 12-bit operand
_FROM_LITERAL = [0xE59FC004, 0xE08CC00F, 0xE59CF000]  # ldr ip, [pc, #4]; add ip, ip, pc; ldr pc, [ip]
_PC_AHEAD = 8


def decode(arch: Arch, code: Code) -> Jump | None:
    words = code.words()
    first = int(words[0] & 0xFFFF == _THUMB_BX_PC)
    pc = code.address + 4 * first + _PC_AHEAD
    if words[first : first + 3] == _FROM_LITERAL:
        literal = int.from_bytes(code.data[4 * first + 12 : 4 * first + 16], arch.byte_order)
        return Jump(code.address, 4 * first + 16, pc + 4 + literal)
    if words[first] >> 12 != _ADD_IP_PC:
        return None
    slot = pc + rotated_immediate(words[first])
    for count, word in enumerate(words[first + 1 : first + 4], first + 2):
        if word >> 12 == _LOAD_PC:
            return Jump(code.address, 4 * count, slot + (word & 0xFFF))
        if word >> 12 != _ADD_IP_IP:
            break
        slot += rotated_immediate(word)
    return None
