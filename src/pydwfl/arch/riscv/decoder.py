"""RISC-V instructions, compressed ones included."""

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
from pydwfl.arch.riscv import millicode
from pydwfl.arch.rule import Rule

_RA, _SP, _T0, _A0 = 1, 2, 5, 10
_STACK_UNIT_BITS = 4  # the one shift that is followed: millicode counts what it frees in units of 16 bytes
_ECALL, _AUIPC = 0x73, 0x17
_WRITES_RD = frozenset({0x03, 0x13, _AUIPC, 0x1B, 0x2F, 0x33, 0x3B, 0x73})
_WRITES_NONE = frozenset({0x07, 0x0F, 0x23, 0x27, 0x43, 0x47, 0x4B, 0x4F})

# Where the bits of each compressed immediate go, from bit 12 of the instruction down to bit 2.
_JUMP_BITS = (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)
_BRANCH_BITS = (8, 4, 3, None, None, None, 7, 6, 2, 1, 5)
_ADDI16SP_BITS = (9, None, None, None, None, None, 4, 6, 8, 7, 5)
_ADDI4SPN_BITS = (5, 4, 9, 8, 7, 6, 2, 3)
_LOAD_BITS = {4: (5, *[None] * 5, 4, 3, 2, 7, 6), 8: (5, *[None] * 5, 4, 3, 8, 7, 6)}
_STORE_BITS = {4: (5, 4, 3, 2, 7, 6), 8: (5, 4, 3, 8, 7, 6)}
_NEAR_BITS = {4: (5, 4, 3, None, None, None, 2, 6), 8: (5, 4, 3, None, None, None, 7, 6)}


class RiscVDecoder(Decoder):
    call_sizes = (4, 2)
    alignment = 2
    direct_call = rb"\xef[\0\x10\x20\x30\x40\x50\x60\x70\x80\x90\xa0\xb0\xc0\xd0\xe0\xf0]|\xe7\x80"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return self.word_patterns(*(number << 20 | 0x893 for number in (220, 435)))  # li a7

    def calls_millicode(self, address: int) -> bool:
        return self.number(address) & 0xFF7 == _T0 << 7 | 0x67  # jal or jalr

    def is_millicode(self, address: int) -> bool:
        return bool(millicode.run_from(self, address))

    def millicode_rule(self, address: int) -> Rule | None:
        return millicode.rule_at(self, address)

    def call_before(self, return_address: int) -> int | None:
        call = return_address - 4
        is_of_millicode = self.calls_millicode(call) and self.at(call).flow is Flow.NEXT
        return call if is_of_millicode else super().call_before(return_address)

    def decode(self, address: int) -> Instruction:
        word = self.number(address)
        if word & 3 != 3:
            return self._compressed(address, word & 0xFFFF)
        opcode, register, source = word & 0x7F, _register(word >> 7), _register(word >> 15)
        if opcode == 0x6F:
            bits = word >> 11 & 1 << 20 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
            return self._jump(4, register, address + signed(bits, 21))
        if opcode == 0x63:
            bits = word >> 19 & 0x1000 | word << 4 & 0x800 | word >> 20 & 0x7E0 | word >> 7 & 0x1E
            return Instruction(4, (), Flow.JUMP, address + signed(bits, 13), conditional=True)
        if opcode == 0x67:
            before = self.number(address - 4)
            if before & 0x7F == _AUIPC and _register(before >> 7) == source:
                distance = signed(before & ~0xFFF, 32) + signed(word >> 20, 12)
                return self._jump(4, register, address - 4 + distance)
            return self._computed_jump(address, 4, register, source)
        if opcode == 0x73 and word >> 12 & 7 == 0:
            return Instruction(4, forget(_A0), Flow.SYSCALL) if word == _ECALL else STOP
        effects = self._effects(word, register, source)
        return STOP if effects is None else Instruction(4, effects)

    def _effects(self, word: int, register: int, source: int) -> Effects | None:
        opcode, kind, immediate = word & 0x7F, word >> 12 & 7, signed(word >> 20, 12)
        is_whole = 1 << kind == self.arch.word_size
        if opcode == 0x13 and kind == 0:
            return move(register, source, immediate)
        if opcode == 0x03 and is_whole:
            return load(register, source, immediate)
        if opcode == 0x23 and is_whole:
            return store(_register(word >> 20), source, immediate & ~31 | word >> 7 & 31)
        if opcode == 0x37:
            return move(register, ZERO, signed(word & ~0xFFF, 32))
        if word & 0xBE00707F == 0x33:
            return (subtract if word >> 30 else add)(register, source, _register(word >> 20))
        if opcode == 0x53:  # floating point: comparisons, conversions and moves to a general register
            return forget(register) if word >> 27 in (0x14, 0x18, 0x1C) else ()
        if opcode == 0x57:  # vector: configuration, and moves to a general register
            return forget(register) if kind == 7 or (kind == 2 and word >> 26 == 0x10) else ()
        return forget(register) if opcode in _WRITES_RD else () if opcode in _WRITES_NONE else None

    def _computed_jump(self, address: int, size: int, link: int, register: int) -> Instruction:
        if self.image.is_stub(address):
            return leave(size, _RA, Flow.TAIL_CALL)
        return leave(size, _RA) if (link, register) == (ZERO, _RA) else self._jump(size, link, None)

    def _jump(self, size: int, link: int, target: int | None) -> Instruction:
        if link in (ZERO, _RA):
            return Instruction(size, (), Flow.CALL if link == _RA else Flow.JUMP, target)
        run = millicode.run_from(self, target) if link == _T0 and target is not None else []
        effects = tuple(effect for address in run for effect in self.at(address).effects)
        return Instruction(size, forget(_T0) + effects) if run else STOP

    def _compressed(self, address: int, half: int) -> Instruction:
        kind, register, source = (half & 3, half >> 13), _register(half >> 7), _register(half >> 2)
        if half == 0 or half == 0x9002:  # unimp, ebreak
            return STOP
        if kind == (1, 5) or (kind == (1, 1) and self.arch.word_size == 4):
            return self._jump(
                2, ZERO if kind == (1, 5) else _RA, address + signed(_gather(half, _JUMP_BITS), 12)
            )
        if kind in ((1, 6), (1, 7)):
            return Instruction(
                2, (), Flow.JUMP, address + signed(_gather(half, _BRANCH_BITS), 9), conditional=True
            )
        if kind == (2, 4) and source == ZERO:
            return self._computed_jump(address, 2, _RA if half >> 12 & 1 else ZERO, register)
        return Instruction(2, self._compressed_effects(half, kind, register, source))

    def _compressed_effects(self, half: int, kind: tuple[int, int], register: int, source: int) -> Effects:
        width, small = self.arch.word_size, signed(half >> 7 & 32 | half >> 2 & 31, 6)
        whole, near, near_base = 3 if width == 8 else 2, 8 + (half >> 2 & 7), 8 + (half >> 7 & 7)
        match kind:
            case 0, 0:
                return move(near, _SP, _gather(half, _ADDI4SPN_BITS))
            case 0, operation if operation & 3 == whole:
                return (store if operation & 4 else load)(near, near_base, _gather(half, _NEAR_BITS[width]))
            case 0, 2 | 4:
                return forget(near)
            case 1, 0 | 2:
                return move(register, ZERO if kind[1] else register, small)
            case 1, 3 if register == _SP:
                return move(_SP, _SP, signed(_gather(half, _ADDI16SP_BITS), 10))
            case 1, 3:
                return move(register, ZERO, small << 12)
            case 1, 4:
                return forget(near_base)
            case 2, 4:
                return add(register, register, source) if half >> 12 & 1 else move(register, source)
            case 2, operation if operation == whole:
                return load(register, _SP, _gather(half, _LOAD_BITS[width]))
            case 2, operation if operation == whole + 4:
                return store(source, _SP, _gather(half, _STORE_BITS[width]))
            case 2, 0 if small == _STACK_UNIT_BITS:
                return add(register, register, register) * small
            case (1, 1) | (2, 0 | 2):
                return forget(register)
        return ()


def _register(field: int) -> int:
    return field & 31 or ZERO


def _gather(half: int, places: tuple[int | None, ...]) -> int:
    return sum((half >> 12 - n & 1) << place for n, place in enumerate(places) if place is not None)


DECODER = RiscVDecoder
