"""IBM Z instructions."""

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import (
    STOP,
    ZERO,
    Effects,
    Flow,
    Instruction,
    forget,
    leave,
    load,
    load_several,
    move,
    signed,
    store,
    store_several,
)

_R1, _R2, _LR = 1, 2, 14
_ALWAYS = 15

# Most instructions write the general register in their first field. These do not: they are stores,
# comparisons, or for other kinds of register. Long opcodes have their second part in the low byte.
_SPARES_FIRST = frozenset(
    {0x15, 0x19, *range(0x20, 0x41), 0x42, 0x44, 0x49, 0x50, 0x55, 0x59}
    | {*range(0x60, 0x81), *range(0x90, 0x98)}
    | {0x9A, 0x9B, 0xBD, 0xBE, *range(0xD0, 0xE0), 0xE5, 0xE6, 0xE7, 0xE8, 0xED, *range(0xF0, 0x100)}
    | {0xA700, 0xA701, 0xA702, 0xA703, 0xA70E, 0xA70F, 0xC20C, 0xC20D, 0xC20E, 0xC20F, 0xC407, 0xC40B, 0xC40F}
    | {0xC600 | n for n in range(16)}
    | {0xE300 | n for n in (0x20, 0x21, 0x24, 0x2F, 0x30, 0x31, 0x34, 0x36, 0x3E, 0x3F)}
    | {0xE300 | n for n in (0x50, 0x55, 0x59, 0x70, 0x72, 0x79)}
    | {0xEB00 | n for n in (0x24, 0x51, 0x52, 0x54, 0x55, 0x56, 0x57)}
    | {0xEB00 | n for n in (0x6A, 0x6E, 0x7A, 0x7E, 0x90, 0xE3, 0xF3)}
    | {0xB900 | n for n in (0x20, 0x21, 0x30, 0x31)}
)
_WRITES_PAIR = frozenset(
    {0x1C, 0x1D, 0x5C, 0x5D, 0x8C, 0x8D, 0x8E, 0x8F}
    | {table | n for table in (0xB900, 0xE300) for n in (0x0D, 0x1D, 0x83, 0x86, 0x87, 0x96, 0x97)}
)
_WRITES_BOTH_PAIRS = frozenset({0x0E, 0x0F, 0xA8, 0xA9, 0xB255, 0xB25D, 0xB25E})
# Of the floating-point instructions, conversions to integers and moves out write a general register.
_FROM_FLOATING = frozenset(
    {0x8C, *range(0x98, 0x9F), *range(0xA8, 0xAF), 0xCD, 0xE1, 0xE5, 0xE7, 0xE9, 0xED, 0xEF}
)
_COMPARE_AND_JUMP = frozenset(
    {0x84, 0x85, 0xA706, 0xA707}
    | {0xEC00 | n for n in (0x44, 0x45, 0x64, 0x65, 0x76, 0x77, 0x7C, 0x7D, 0x7E, 0x7F)}
)


class S390Decoder(Decoder):
    call_sizes = (6, 2, 4)
    alignment = 2
    byte_order = "big"
    direct_call = rb"\xc0\xe5"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        """`svc 120`, or the number loaded into r1 for `svc 0`."""
        loads = [load | number for load in (0xA7190000, 0xA7180000) for number in (120, 435)]
        return [(b"\x0a\x78", 0), *self.word_patterns(*loads)]

    def decode(self, address: int) -> Instruction:
        code = self.image.read(address, 6).ljust(6, b"\0")
        size, opcode = (2, 4, 4, 6)[code[0] >> 6], _opcode(code)
        if opcode == 0:
            return STOP
        if opcode == 0x0A:
            return Instruction(2, forget(_R2), Flow.SYSCALL)
        return self._control(address, size, opcode, code) or Instruction(size, self._effects(opcode, code))

    def _control(self, address: int, size: int, opcode: int, code: bytes) -> Instruction | None:
        first, second = code[1] >> 4, code[1] & 15
        target = address + 2 * int.from_bytes(code[2 : 6 if code[0] == 0xC0 else 4], signed=True)
        if opcode in _COMPARE_AND_JUMP:
            counts = code[0] != 0xEC or opcode in (0xEC44, 0xEC45)
            return Instruction(size, forget(first) if counts else (), Flow.JUMP, target, conditional=True)
        if opcode in (0xA705, 0xC005, 0x0D, 0x4D):
            if opcode == 0x0D and second == 0:  # only to read the PC
                return Instruction(size, forget(first))
            if first == _LR:
                return Instruction(size, (), Flow.CALL, target if opcode > 0xFF else None)
            # With any other link register, it jumps over constants.
            return Instruction(size, forget(first), Flow.JUMP, target) if opcode > 0xFF else STOP
        if opcode not in (0x07, 0x47, 0xA704, 0xC004, 0xE347):
            return None
        if first == 0 or (opcode == 0x07 and second == 0):
            return Instruction(size)
        if opcode == 0x07 and second == _LR:
            jump = leave(size, _LR)
        elif opcode == 0x07 and self.image.is_stub(address):
            jump = leave(size, _LR, Flow.TAIL_CALL)
        elif opcode == 0x07 and second != _R1 and self._loads_return_address(address, second):
            jump = leave(size, second)
        else:
            jump = Instruction(size, (), Flow.JUMP, target if opcode in (0xA704, 0xC004) else None)
        return jump._replace(conditional=first != _ALWAYS)

    def _loads_return_address(self, address: int, register: int) -> bool:
        """GCC's epilogue for older CPUs: lg %r4, r14's slot; lmg %rN, %r15, the slots; br %r4."""
        code = self.image.read(address - 6, 6)
        return register == 4 and len(code) == 6 and _opcode(code) == 0xEB04 and code[1] & 15 == self.arch.sp

    def _effects(self, opcode: int, code: bytes) -> Effects:
        first, second, base = code[1] >> 4, code[1] & 15, code[2] >> 4 or ZERO
        width, offset = self.arch.word_size, (code[2] & 15) << 8 | code[3]
        if code[0] in (0xE3, 0xEB):
            offset += signed(code[4], 8) << 12
        if code[0] in (0xB2, 0xB3, 0xB9):
            first, second = code[3] >> 4, code[3] & 15
        copy, increment, fetch, save = (
            (0xB904, 0xA70B, 0xE304, 0xE324) if width == 8 else (0x18, 0xA70A, 0x58, 0x50)
        )
        if opcode == copy:
            return move(first, second)
        if opcode in (increment, 0xC208):
            return move(first, first, int.from_bytes(code[2 : 4 if opcode == increment else 6], signed=True))
        if opcode == 0xECD9:
            return move(first, second, int.from_bytes(code[2:4], signed=True))
        if opcode in (0x41, 0xE371, fetch, save) and second == 0:
            return {fetch: load, save: store}.get(opcode, move)(first, base, offset)
        if opcode in (0xEB04, 0xEB24, 0x98, 0x90, 0xEB98):
            registers = [(first + n) % 16 for n in range((second - first) % 16 + 1)]
            loads = opcode not in (0xEB24, 0x90)
            if (opcode in (0xEB04, 0xEB24)) == (width == 8):
                return (load_several if loads else store_several)(registers, base, offset, width)
            return forget(*registers) if loads else ()
        return forget(*_written(opcode, first, second))


def _opcode(code: bytes) -> int:
    if code[0] in (0xA5, 0xA7, 0xC0, 0xC2, 0xC4, 0xC6, 0xC8, 0xCC):
        return code[0] << 8 | code[1] & 15
    if code[0] in (0xB2, 0xB3, 0xB9):
        return code[0] << 8 | code[1]
    return code[0] << 8 | code[5] if code[0] in (0xE3, 0xEB, 0xEC) or code[::5] == b"\xe7\x21" else code[0]


def _written(opcode: int, first: int, second: int) -> tuple[int, ...]:
    if opcode in _SPARES_FIRST or (opcode >> 8 == 0xB3 and opcode & 0xFF not in _FROM_FLOATING):
        return ()
    if opcode in _WRITES_BOTH_PAIRS:
        return first, first | 1, second, second | 1
    if opcode >> 8 == 0xB2:
        return (first,) if opcode in (0xB222, 0xB24F, 0xB252) else ()
    return (first, first | 1) if opcode in _WRITES_PAIR else (first,)


DECODER = S390Decoder
