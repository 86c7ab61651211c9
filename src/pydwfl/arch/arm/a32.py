"""32-bit ARM instructions, and the parts that Thumb shares with them.

Conditions are left out here, and a write to the PC is an effect like any other.
"""

from pydwfl.arch.instruction import (
    STOP,
    ZERO,
    Effects,
    Flow,
    Instruction,
    add,
    forget,
    load_several,
    move,
    signed,
    store_several,
    subtract,
)

SP, LR, PC = 13, 14, 15


def decode(address: int, word: int) -> Instruction:
    group = word >> 25 & 7
    if word >> 28 == 0xF:
        if group == 5:  # blx, to Thumb
            return Instruction(4, (), Flow.CALL, address + 9 + 4 * signed(word, 24) + (word >> 23 & 2))
        return Instruction(4, vector_transfer(word) if word >> 24 == 0xF4 else ()) if group < 4 else STOP
    if group == 5:
        return Instruction(
            4, (), Flow.CALL if word >> 24 & 1 else Flow.JUMP, address + 8 + 4 * signed(word, 24)
        )
    if word & 0x0FFFFFD0 == 0x012FFF10:  # bx, blx
        return Instruction(4, (), Flow.CALL) if word & 0x20 else Instruction(4, move(PC, word & 15))
    if word >> 24 & 15 == 15:
        return Instruction(4, forget(0), Flow.SYSCALL)
    if word == 0 or word & 0x0FF000F0 in (0x07F000F0, 0x01200070):  # padding, udf, bkpt
        return STOP
    on_core_registers = _with_registers, _with_immediate, _single, _register_offset, _several
    decoder = (*on_core_registers, None, coprocessor, coprocessor)[group]
    return Instruction(4, decoder(word)) if decoder else STOP


def rotated_immediate(word: int) -> int:
    """The operand of a data-processing instruction."""
    value, rotation = word & 0xFF, word >> 7 & 30
    return (value >> rotation | value << 32 - rotation) & 0xFFFF_FFFF


def _with_immediate(word: int) -> Effects:
    operation, register = word >> 21 & 15, word >> 12 & 15
    if operation >> 2 == 2:  # comparisons and hints, but for movw and movt
        return forget(register) if word & 0x00300000 == 0 else ()
    value = rotated_immediate(word)
    if operation in (2, 4):
        return move(register, word >> 16 & 15, signed(value if operation == 4 else -value, 32))
    return move(register, ZERO, value) if operation == 13 else forget(register)


def _with_registers(word: int) -> Effects:
    operation, base, register = word >> 21 & 15, word >> 16 & 15, word >> 12 & 15
    if word & 0x90 == 0x90:
        if word & 0x60:
            return _halves_and_doubles(word)
        if word >> 24 & 1:  # exclusive accesses
            return () if register == PC else forget(register, *([register | 1] if operation == 13 else []))
        is_long_multiplication = operation >= 2 and operation != 3
        return forget(base, register) if is_long_multiplication else forget(base)
    if operation >> 2 == 2:
        return () if word >> 20 & 1 else forget(*{register, base if word & 0x80 else register} - {PC})
    if word & 0xFF0 == 0 and operation in (2, 4, 13):
        if operation == 13:
            return move(register, word & 15)
        return (add if operation == 4 else subtract)(register, base, word & 15)
    return forget(register)


def _halves_and_doubles(word: int) -> Effects:
    register, kind = word >> 12 & 15, (word >> 20 & 1, word >> 5 & 3)
    offset = word >> 4 & 0xF0 | word & 0xF if word >> 22 & 1 else None
    if kind[0] or kind == (0, 1):
        return _indexed(word, offset, [register], loads=bool(kind[0]), is_whole=False)
    return _indexed(word, offset, [register, register | 1], loads=kind == (0, 2), is_whole=True)


def _single(word: int) -> Effects:
    return _indexed(
        word, word & 0xFFF, [word >> 12 & 15], loads=bool(word >> 20 & 1), is_whole=not word >> 22 & 1
    )


def _register_offset(word: int) -> Effects:
    if word & 0x10:  # media instructions; the multiplications have their result in the upper field
        upper, lower = word >> 16 & 15, word >> 12 & 15
        if word >> 23 & 3 == 2 or word >> 20 & 0x1F == 0x18:
            return forget(upper, lower) if word >> 20 & 0x1F == 0x14 else forget(upper)
        return forget(lower)
    return _indexed(word, None, [word >> 12 & 15], loads=bool(word >> 20 & 1), is_whole=False)


def _indexed(word: int, offset: int | None, registers: list[int], *, loads: bool, is_whole: bool) -> Effects:
    before = bool(word >> 24 & 1)
    if offset is not None and not word >> 23 & 1:
        offset = -offset
    updates = bool(word >> 21 & 1) or not before
    return transfer(
        registers, word >> 16 & 15, offset, before=before, updates=updates, loads=loads, is_whole=is_whole
    )


def transfer(
    registers: list[int],
    base: int,
    offset: int | None,
    *,
    before: bool = True,
    updates: bool = False,
    loads: bool,
    is_whole: bool = True,
) -> Effects:
    """A load or store, whose offset is added `before` the access or only afterwards."""
    if offset is None or base == PC or not is_whole:
        effects = forget(*registers) if loads else ()
    else:
        effects = (load_several if loads else store_several)(registers, base, offset if before else 0, 4)
    if not updates:
        return effects
    return effects + (forget(base) if offset is None else move(base, base, offset))


def _several(word: int) -> Effects:
    return several(word & 0xFFFF, word >> 16 & 15, word >> 23 & 3, word >> 21 & 1, word >> 20 & 1)


def several(mask: int, base: int, direction: int, updates: int, loads: int) -> Effects:
    """ldm and stm. The directions are: down after, up after, down before, up before."""
    registers = [register for register in range(16) if mask >> register & 1]
    size = 4 * len(registers)
    effects = (load_several if loads else store_several)(
        registers, base, (4 - size, 0, -size, 4)[direction], 4
    )
    if updates and not (loads and base in registers):
        return effects + move(base, base, size if direction & 1 else -size)
    return effects


def coprocessor(word: int) -> Effects:
    """Floating point, mostly."""
    base, register = word >> 16 & 15, word >> 12 & 15
    if word >> 25 & 1:
        return forget(register) if word & 0x01100010 == 0x00100010 and register != PC else ()
    if word >> 21 & 15 == 2:
        return forget(register, base) if word >> 20 & 1 else ()
    size = 4 * (word & 0xFF)
    return move(base, base, size if word >> 23 & 1 else -size) if word >> 21 & 1 else ()


def vector_transfer(word: int) -> Effects:
    is_preload = word >> 20 & 1
    return () if is_preload or word & 15 == PC else forget(word >> 16 & 15)
