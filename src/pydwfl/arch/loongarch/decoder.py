"""LoongArch instructions."""

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import (
    STOP,
    ZERO,
    Effects,
    Flow,
    Instruction,
    add,
    forget,
    leave,
    load,
    move,
    signed,
    store,
    subtract,
)

_RA, _A0 = 1, 4
_JIRL, _B, _BL = 0x13, 0x14, 0x15
_PCADDU18I = 0x0F


class LoongArchDecoder(Decoder):
    direct_call = rb"...[\x54\x57]|\x21..[\x4c-\x4f]"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return self.word_patterns(
            *(li | number << 10 for li in (0x0380000B, 0x0280000B) for number in (220, 435))
        )

    def decode(self, address: int) -> Instruction:
        word = self.number(address)
        opcode = word >> 26
        if opcode == _JIRL:
            return self._computed_jump(address, word)
        if opcode in (_B, _BL):
            target = address + 4 * signed(word << 16 | word >> 10 & 0xFFFF, 26)
            return Instruction(4, (), Flow.CALL if opcode == _BL else Flow.JUMP, target)
        if 0x10 <= opcode <= 0x1B:
            distance = signed(word << 16 | word >> 10 & 0xFFFF, 21 if opcode < _JIRL else 16)
            return Instruction(4, (), Flow.JUMP, address + 4 * distance, conditional=True)
        if word >> 15 == 0x56:
            return Instruction(4, forget(_A0), Flow.SYSCALL)
        is_trap = word == 0 or word >> 15 == 0x54 or word >> 15 == 0x70C0  # break; an amswap meant to fault
        return STOP if is_trap and word & 0x7FE0 in (0, 0x400) else Instruction(4, _effects(word))

    def _computed_jump(self, address: int, word: int) -> Instruction:
        link, register, before = _register(word), _register(word >> 5), self.number(address - 4)
        if self.image.is_stub(address):
            return leave(4, _RA, Flow.TAIL_CALL)
        target = None
        if before >> 25 == _PCADDU18I and _register(before) == register:
            target = address - 4 + (signed(before >> 5, 20) << 18) + 4 * signed(word >> 10, 16)
        elif (link, register) == (ZERO, _RA):
            return leave(4, _RA)
        return (
            Instruction(4, (), Flow.CALL if link == _RA else Flow.JUMP, target)
            if link in (ZERO, _RA)
            else STOP
        )


def _register(field: int) -> int:
    return field & 31 or ZERO


def _effects(word: int) -> Effects:
    register, source, other = _register(word), _register(word >> 5), _register(word >> 10)
    if by_offset := {0x00B: move, 0x0A3: load, 0x0A7: store}.get(word >> 22):
        return by_offset(register, source, signed(word >> 10, 12))
    if word >> 24 in (0x26, 0x27):  # ldptr.d, stptr.d
        return (store if word >> 24 & 1 else load)(register, source, 4 * signed(word >> 10, 14))
    if word >> 15 in (0x21, 0x23):
        return (add if word >> 15 == 0x21 else subtract)(register, source, other)
    if word >> 15 == 0x2A and other == ZERO:  # or
        return move(register, source)
    return forget(register) if _writes_register(word) else ()


def _writes_register(word: int) -> bool:
    top = word >> 24
    if top == 0x01 and word >> 22 & 3 < 3:  # floating point
        return word >> 10 in (0x452D, 0x452E, 0x452F, 0x4532, 0x4537)
    if top >> 2 == 0x0A:  # loads and stores with an offset
        return word >> 22 & 15 in (0, 1, 2, 3, 8, 9, 10)
    if top == 0x38:  # indexed loads and stores, and atomics
        kind = word >> 18 & 0x3F
        return kind < 4 or 8 <= kind <= 10 or 0x15 <= kind <= 0x1B or 0x70E0 <= word >> 15 <= 0x70E3
    if top >> 2 in (0x1C, 0x1D):  # vectors
        return (word >> 16 & 0xFBFB == 0x72EB and word >> 18 & 1 == 1) or word >> 16 & 0xFBFF == 0x72F3
    return top < 0x04 or 0x10 <= top <= 0x24


DECODER = LoongArchDecoder
