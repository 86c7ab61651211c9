"""Thumb instructions. Their addresses have bit 0 set."""

from pydwfl.arch.arm.a32 import LR, PC, SP, coprocessor, several, transfer, vector_transfer
from pydwfl.arch.instruction import (
    STOP,
    ZERO,
    Effects,
    Flow,
    Instruction,
    add,
    forget,
    load,
    move,
    signed,
    store,
    subtract,
)

_UP_AFTER, _DOWN_BEFORE = 1, 2


def size_of(first: int) -> int:
    return 4 if first >= 0xE800 else 2


def decode(address: int, first: int, second: int) -> Instruction:
    if size_of(first) == 2:
        return _narrow_control(address, first) or Instruction(2, _narrow(first))
    if first >> 11 == 0b11110 and second >> 15:
        return _wide_control(address, first, second)
    return Instruction(4, _wide(first, second))


def _narrow_control(address: int, half: int) -> Instruction | None:
    if half == 0 or half >> 8 in (0xBE, 0xDE):  # padding, bkpt, udf
        return STOP
    if half >> 8 == 0xDF:
        return Instruction(2, forget(0), Flow.SYSCALL)
    if half >> 12 == 0xD:
        return Instruction(2, (), Flow.JUMP, address + 4 + 2 * signed(half, 8), conditional=True)
    if half >> 12 == 0xE:
        return Instruction(2, (), Flow.JUMP, address + 4 + 2 * signed(half, 11))
    if half & 0xF500 == 0xB100:  # cbz, cbnz
        return Instruction(
            2, (), Flow.JUMP, address + 4 + (half >> 3 & 0x40 | half >> 2 & 0x3E), conditional=True
        )
    if half == 0x4778:  # bx pc, to ARM
        return Instruction(2, (), Flow.JUMP, address + 4 & ~3)
    if half >> 8 == 0x47:
        return Instruction(2, (), Flow.CALL) if half & 0x80 else Instruction(2, move(PC, half >> 3 & 15))
    return None


def _narrow(half: int) -> Effects:
    group, low, middle, high = half >> 11, half & 7, half >> 3 & 7, half >> 8 & 7
    if group < 3:
        return move(low, middle) if half < 0x40 else forget(low)
    if group == 3:
        amount = half >> 6 & 7
        return move(low, middle, -amount if half & 0x200 else amount) if half & 0x400 else forget(low)
    if group < 8:
        value = half & 0xFF
        return (move(high, ZERO, value), (), move(high, high, value), move(high, high, -value))[group - 4]
    if group == 8:
        if not half & 0x400:
            return () if half >> 6 & 15 in (8, 10, 11) else forget(low)
        register, source = half >> 4 & 8 | low, half >> 3 & 15
        return (add(register, register, source), (), move(register, source))[high & 3]
    if group in (9, 20):  # from the PC
        return forget(high)
    if group in (12, 13):
        return (load if group & 1 else store)(low, middle, half >> 4 & 0x7C)
    if group < 18:
        return forget(low) if group & 1 or half >> 9 == 0b0101011 else ()
    if group in (18, 19, 21):
        return {18: store, 19: load, 21: move}[group](high, SP, 4 * (half & 0xFF))
    if group > 23:
        return several(half & 0xFF, high, _UP_AFTER, True, group & 1)
    return _narrow_miscellany(half)


def _narrow_miscellany(half: int) -> Effects:
    if half >> 8 == 0xB0:
        return move(SP, SP, -4 * (half & 0x7F) if half & 0x80 else 4 * (half & 0x7F))
    if half >> 9 == 0xB4 >> 1:
        return several(half & 0xFF | (half >> 8 & 1) << LR, SP, _DOWN_BEFORE, True, False)
    if half >> 9 == 0xBC >> 1:
        return several(half & 0xFF | (half >> 8 & 1) << PC, SP, _UP_AFTER, True, True)
    return forget(half & 7) if half >> 8 in (0xB2, 0xBA) else ()


def _wide_control(address: int, first: int, second: int) -> Instruction:
    sign, j1, j2, low = first >> 10 & 1, second >> 13 & 1, second >> 11 & 1, (second & 0x7FF) << 1
    if second & 0x5000:
        high = sign << 2 | (j1 == sign) << 1 | (j2 == sign)
        target = address + 4 + signed(high << 22 | (first & 0x3FF) << 12 | low, 25)
        if second & 0x1000:
            return Instruction(4, (), Flow.CALL if second & 0x4000 else Flow.JUMP, target)
        return STOP if second & 1 else Instruction(4, (), Flow.CALL, target & ~3)
    if first >> 7 & 7 != 7:
        distance = signed(sign << 20 | j2 << 19 | j1 << 18 | (first & 0x3F) << 12 | low, 21)
        return Instruction(4, (), Flow.JUMP, address + 4 + distance, conditional=True)
    if sign:
        return STOP
    return Instruction(4, forget(second >> 8 & 15) if first & 0xFFE0 == 0xF3E0 else ())  # mrs


def _wide(first: int, second: int) -> Effects:
    base, register = first & 15, second >> 8 & 15
    if first & 0xEC00 == 0xEC00:
        return () if first & 0x300 == 0x300 else coprocessor(first << 16 | second)
    if first & 0xFE40 == 0xE800:
        return several(second, base, first >> 7 & 3, first >> 5 & 1, first >> 4 & 1)
    if first & 0xFE40 == 0xE840:
        return _double_or_exclusive(first, second)
    if first & 0xFF10 == 0xF900:
        return vector_transfer(first << 16 | second)
    if first & 0xFE00 == 0xF800:
        return _single(first, second)
    if register == PC:  # a comparison
        return ()
    if first >> 11 == 0b11110:
        return _with_immediate(first, second)
    if first & 0xFE00 == 0xEA00 and second & 0x70F0 == 0:
        if first & 0xFFEF == 0xEA4F:
            return move(register, second & 15)
        if (operation := first >> 5 & 15) in (8, 13):
            return (add if operation == 8 else subtract)(register, base, second & 15)
    is_long_product = first & 0xFF80 == 0xFB80 and second >> 12 != PC
    return forget(register, second >> 12) if is_long_product else forget(register)


def _with_immediate(first: int, second: int) -> Effects:
    base, register = first & 15, second >> 8 & 15
    field = (first & 0x400) << 1 | second >> 4 & 0x700 | second & 0xFF
    if first & 0x200:
        sign = {0x00: 1, 0x0A: -1}.get(first >> 4 & 0x1F)
        return move(register, base, sign * field) if sign else forget(register)
    sign = {8: 1, 13: -1}.get(first >> 5 & 15)
    if not sign or 0x100 <= field < 0x400:
        return forget(register)
    value = field if field < 0x100 else (0x80 | field & 0x7F) << 32 - (field >> 7)
    return move(register, base, signed(sign * value, 32))


def _double_or_exclusive(first: int, second: int) -> Effects:
    base, registers, loads = first & 15, [second >> 12, second >> 8 & 15], bool(first >> 4 & 1)
    if first & 0x120:
        offset = 4 * (second & 0xFF) * (1 if first & 0x80 else -1)
        return transfer(
            registers, base, offset, before=bool(first & 0x100), updates=bool(first & 0x20), loads=loads
        )
    if first & 0xFFF0 == 0xE8D0 and second & 0xE0 == 0:  # tbb, tbh
        return forget(PC)
    written = registers if loads else [second & 15 if first & 0x80 else registers[1]]
    return forget(*(register for register in written if register != PC))


def _single(first: int, second: int) -> Effects:
    base, registers, loads, is_whole = first & 15, [second >> 12], bool(first >> 4 & 1), first >> 5 & 3 == 2
    if registers == [PC] and not is_whole:  # a preload
        return ()
    if first & 0x80 or base == PC:
        return transfer(registers, base, second & 0xFFF, loads=loads, is_whole=is_whole)
    if not second & 0x800:
        return transfer(registers, base, None, loads=loads)
    offset = second & 0xFF if second & 0x200 else -(second & 0xFF)
    before, updates = bool(second & 0x400), bool(second & 0x100)
    return transfer(registers, base, offset, before=before, updates=updates, loads=loads, is_whole=is_whole)
