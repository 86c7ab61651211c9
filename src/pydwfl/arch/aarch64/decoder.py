"""A64 instructions."""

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
    load_several,
    move,
    signed,
    store,
    store_several,
    subtract,
)

_LR, _SP = 30, 31
_PLT_HEADER_PUSH = 0xA9BF7BF0  # stp x16, x30, [sp, #-16]!


class AArch64Decoder(Decoder):
    direct_call = rb"...[\x94\x97]"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return self.word_patterns(
            *(mov | number << 5 for mov in (0xD2800008, 0x52800008) for number in (220, 435))
        )

    def decode(self, address: int) -> Instruction:
        word = self.number(address)
        group = word >> 25 & 0xF
        if group in (0b1010, 0b1011):
            return self._control(address, word)
        if group in (0b1000, 0b1001):
            return Instruction(4, _with_immediate(word))
        if group & 0b0101 == 0b0100:
            return Instruction(4, _memory(word))
        if group & 0b0111 == 0b0101:
            return Instruction(4, _with_registers(word))
        if group & 0b0111 == 0b0111:
            return Instruction(4, _floating(word))
        return Instruction(4, _scalable(word)) if group == 0b0010 else STOP

    def _control(self, address: int, word: int) -> Instruction:
        if word & 0x7C000000 == 0x14000000:
            return Instruction(4, (), Flow.CALL if word >> 31 else Flow.JUMP, address + 4 * signed(word, 26))
        if word & 0xFF000000 == 0x54000000 or word & 0x7C000000 == 0x34000000:  # b.cond, cbz, tbz
            bits = 14 if word & 0x7E000000 == 0x36000000 else 19
            return Instruction(4, (), Flow.JUMP, address + 4 * signed(word >> 5, bits), conditional=True)
        if word & 0xFE000000 == 0xD6000000:
            kind, register = word >> 21 & 7, word >> 5 & 31
            if kind == 1:
                return Instruction(4, (), Flow.CALL)
            if kind == 2:
                return leave(4, _LR if word & 0x800 else register)
            return self._computed_jump(address, register) if kind == 0 else STOP
        if word & 0xFF000000 == 0xD4000000:
            return Instruction(4, forget(0), Flow.SYSCALL) if word & 0xE0001F == 1 else STOP
        return Instruction(4, forget(_general(word)) if word & 0xFFE00000 == 0xD5200000 else ())  # mrs

    def _computed_jump(self, address: int, register: int) -> Instruction:
        if register == 17 and self.number(address - 16) == _PLT_HEADER_PUSH:
            return leave(4, _LR, Flow.TAIL_CALL, move(_SP, _SP, 16))
        before = self.number(address - 4)
        # add x16, x16, #offset or ldr x16, literal, as in PLT stubs and veneers
        is_veneer = register in (16, 17) and (before & 0xFFC003FF == 0x91000210 or before == 0x58000050)
        if is_veneer or self.image.is_stub(address):
            return leave(4, _LR, Flow.TAIL_CALL)
        return Instruction(4, (), Flow.JUMP)


def _general(field: int) -> int:
    """A register field in which 31 means zero."""
    return ZERO if field & 31 == 31 else field & 31


def _with_immediate(word: int) -> Effects:
    kind, sets_flags = word >> 23 & 7, word >> 29 & 1
    if kind == 0b010:  # add, sub
        register = _general(word) if sets_flags else word & 31
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        return (
            move(register, word >> 5 & 31, -amount if word >> 30 & 1 else amount)
            if word >> 31
            else forget(register)
        )
    if kind == 0b101 and word >> 29 & 3 == 2:  # movz
        return move(_general(word), ZERO, (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3))
    may_write_sp = kind == 0b011 or (kind == 0b100 and word >> 29 & 3 != 3)
    return forget(word & 31 if may_write_sp else _general(word))


def _with_registers(word: int) -> Effects:
    if word & 0xFFE0FFE0 == 0xAA0003E0:  # mov
        return move(_general(word), _general(word >> 16))
    if word & 0xBFE0FC00 == 0x8B206000:  # add, sub with SP allowed
        return (subtract if word >> 30 & 1 else add)(word & 31, word >> 5 & 31, _general(word >> 16))
    if word & 0x3FE00000 == 0x0B200000:
        return forget(word & 31)
    return () if word & 0x1FE00000 == 0x1A400000 else forget(_general(word))  # ccmp writes none


def _floating(word: int) -> Effects:
    converts = word & 0x5F20FC00 == 0x1E200000 and word >> 16 & 7 not in (2, 3, 7)
    to_fixed_point = word & 0x5F260000 == 0x1E000000
    extracts_element = word & 0xBFE0EC00 == 0x0E002C00
    return forget(_general(word)) if converts or to_fixed_point or extracts_element else ()


def _scalable(word: int) -> Effects:
    if word & 0xFFA0F800 == 0x04205000:  # addvl, addpl
        return forget(word & 31)
    counts = word & 0xFF20E000 == 0x0420E000 or word & 0xFFFFF800 == 0x04BF5000
    counts_predicate = word & 0xFF308000 == 0x25208000 and word & 0x4000 == 0
    extracts_element = word & 0xFF2EE000 == 0x0520A000
    return forget(_general(word)) if counts or counts_predicate or extracts_element else ()


def _memory(word: int) -> Effects:
    kind, base, is_vector = word >> 28 & 3, word >> 5 & 31, word >> 26 & 1
    if kind == 2:
        return _pair(word, base, is_vector)
    if kind == 3:
        return _single(word, base, is_vector)
    if is_vector:
        return forget(base) if kind == 0 and word >> 23 & 1 else ()
    if kind == 1:
        return forget(_general(word))
    # Exclusive and ordered accesses. Fields that are not in use hold 31.
    return forget(_general(word >> 16), *((_general(word), _general(word >> 10)) if word >> 22 & 1 else ()))


def _pair(word: int, base: int, is_vector: int) -> Effects:
    size, indexing, loads = word >> 30, word >> 23 & 3, word >> 22 & 1
    offset = signed(word >> 15, 7) * (4 << (size if is_vector else size >> 1))
    registers = [_general(word), _general(word >> 10)]
    effects: Effects = ()
    if not is_vector and size == 2:
        effects = (load_several if loads else store_several)(
            registers, base, 0 if indexing == 1 else offset, 8
        )
    elif not is_vector and loads:
        effects = forget(*registers)
    return effects + move(base, base, offset) if indexing & 1 else effects


def _single(word: int, base: int, is_vector: int) -> Effects:
    operation, register = word >> 22 & 3, _general(word)
    is_whole = word >> 30 == 3
    writes = not is_vector and operation != 0 and not (is_whole and operation == 2)  # the last is prfm
    update: Effects = ()
    if word >> 24 & 1:
        offset = (word >> 10 & 0xFFF) * 8
    elif word >> 21 & 1:  # a register offset, or an atomic operation
        return forget(register) if writes or (not is_vector and word >> 10 & 3 != 2) else ()
    else:
        offset = signed(word >> 12, 9)
        if word >> 10 & 1:
            update = move(base, base, offset)
            offset *= word >> 11 & 1
    if is_whole and not is_vector and operation < 2:
        return (load if operation else store)(register, base, offset) + update
    return forget(register) + update if writes else update


DECODER = AArch64Decoder
