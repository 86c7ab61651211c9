"""ARM's exception index table, as its exception handling ABI lays it out."""

import struct
from bisect import bisect_right
from collections.abc import Iterator

from pydwfl.arch.decoder import Image
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import Effects, load_several, move, signed
from pydwfl.arch.rule import Rule, Value
from pydwfl.arch.symbolic import SymbolicState, as_value
from pydwfl.model import STRUCT_PREFIX
from pydwfl.tables import cached_property

_PT_ARM_EXIDX = 0x7000_0001
_CANNOT_UNWIND = 1
_FINISH = 0xB0
_SP, _LR, _PC = 13, 14, 15


class _CannotUnwindError(Exception):
    """The opcodes are cut off, are reserved, or forbid unwinding."""


def index_entries(arch: Arch, segment_type: int, table: bytes, address: int) -> list[tuple[int, bool]]:
    if segment_type != _PT_ARM_EXIDX:
        return []
    entries = struct.iter_unpack(STRUCT_PREFIX[arch.byte_order] + "II", table[: len(table) & -8])
    return [
        (address + 8 * n + signed(offset, 31) & 0xFFFF_FFFE, word != _CANNOT_UNWIND)
        for n, (offset, word) in enumerate(entries)
    ]


class ExceptionIndex:
    def __init__(self, arch: Arch, image: Image) -> None:
        self._arch = arch
        self._image = image
        segment = image.segment(_PT_ARM_EXIDX)
        self._address = segment.start
        self._table = image.read(segment.start, segment.stop - segment.start)
        self._entry = struct.Struct(STRUCT_PREFIX[arch.byte_order] + "II")
        self._rules: dict[bytes | None, Rule | None] = {}
        self._entries: dict[int, tuple[Rule, int] | None] = {}

    def lookup(self, address: int) -> tuple[Rule, int] | None:
        """The rule for the body of the function at an address, and where the entry starts."""
        index = bisect_right(self._starts, address) - 1
        if index not in self._entries:
            opcodes = self._opcodes(index) if index >= 0 else None
            if opcodes not in self._rules:
                self._rules[opcodes] = None if opcodes is None else self._compile(opcodes)
            rule = self._rules[opcodes]
            self._entries[index] = (rule, self._starts[index]) if rule else None
        return self._entries[index]

    def extent(self, address: int) -> tuple[int, int]:
        """The start and end of the entry at an address, or of the code before the first."""
        starts, index = self._starts, bisect_right(self._starts, address)
        return starts[index - 1] if index else 0, starts[index] if index < len(starts) else 1 << 32

    @cached_property
    def _starts(self) -> list[int]:
        return [start for start, _ in index_entries(self._arch, _PT_ARM_EXIDX, self._table, self._address)]

    def _opcodes(self, index: int) -> bytes | None:
        word: int = self._entry.unpack_from(self._table, 8 * index)[1]
        if word == _CANNOT_UNWIND:
            return None
        if word >> 31:
            return word.to_bytes(4)[1:] if word >> 24 == 0x80 else None
        address = self._address + 8 * index + 4 + signed(word, 31) & 0xFFFF_FFFF
        head = self._words(address, 1)
        if head and head[0] < 0x80:
            # A personality routine. All in use go on with a count of further words and three opcodes.
            address += 4
            head, count_at = self._words(address, 1), 0
        elif head and head[0] in (0x81, 0x82):
            count_at = 1
        else:
            return head[1:] if head and head[0] == 0x80 else None
        words = head and self._words(address, 1 + head[count_at])
        return words and words[count_at + 1 :]

    def _words(self, address: int, count: int) -> bytes | None:
        """Reads words with the high byte of each first, which is the order of the opcodes."""
        data = self._image.read(address, 4 * count)
        if len(data) < 4 * count:
            return None
        return struct.pack(f">{count}I", *struct.unpack(f"{self._entry.format[0]}{count}I", data))

    def _compile(self, opcodes: bytes) -> Rule | None:
        try:
            effects = _effects(iter(opcodes))
        except _CannotUnwindError:
            return None
        registers = SymbolicState.at_origin(range(_PC), reads_origin=True).after(effects).registers
        sp = registers.get(_SP)
        if sp is None:
            return None
        values = {register: as_value(term, sp) for register, term in registers.items()}
        cfa, return_address = as_value(sp, None), values.get(_PC) or values.get(_LR)
        saved = [(r, values.get(r)) for r in sorted(self._arch.callee_saved) if values.get(r) != Value(r)]
        if cfa is None or return_address is None:
            return None
        restored = tuple((register, value) for register, value in saved if value)
        return Rule("exidx", cfa, return_address, restored, frozenset(r for r, value in saved if not value))


def _effects(opcodes: Iterator[int]) -> Effects:
    effects: list[Effects] = []
    for opcode in opcodes:
        if opcode == _FINISH:
            break
        effects.append(_effect(opcode, opcodes))
    return tuple(effect for group in effects for effect in group)


def _effect(opcode: int, rest: Iterator[int]) -> Effects:
    if opcode < 0x80:
        distance = 4 * (opcode & 0x3F) + 4
        return move(_SP, _SP, -distance if opcode & 0x40 else distance)
    if opcode < 0x90:
        return _pop((opcode & 0xF) << 12 | _operand(rest) << 4)
    if opcode < 0xA0 and opcode & 0xF not in (_SP, _PC):
        return move(_SP, opcode & 0xF)
    if 0xA0 <= opcode < 0xB0:
        return _pop((2 << (opcode & 7)) - 1 << 4 | (opcode >> 3 & 1) << _LR)
    if opcode == 0xB1:
        return _pop(_low_mask(rest))
    return move(_SP, _SP, _skipped_bytes(opcode, rest))


def _skipped_bytes(opcode: int, rest: Iterator[int]) -> int:
    """Long adjustments, and pops of floating-point and vector registers."""
    if opcode == 0xB2:
        return 0x204 + 4 * _uleb128(rest)
    if opcode == 0xC7:
        return 4 * _low_mask(rest).bit_count()
    format_word = 4 if opcode < 0xC0 else 0
    if opcode in (0xB3, 0xC6, 0xC8, 0xC9):
        return 8 * ((_operand(rest) & 0xF) + 1) + format_word
    if 0xB8 <= opcode <= 0xC5 or 0xD0 <= opcode <= 0xD7:
        return 8 * ((opcode & 7) + 1) + format_word
    raise _CannotUnwindError


def _pop(mask: int) -> Effects:
    if not mask:
        raise _CannotUnwindError
    registers = [register for register in range(16) if mask >> register & 1]
    loads = load_several(registers, _SP, 0, 4)
    return loads if _SP in registers else loads + move(_SP, _SP, 4 * len(registers))


def _operand(rest: Iterator[int]) -> int:
    operand = next(rest, None)
    if operand is None:
        raise _CannotUnwindError
    return operand


def _low_mask(rest: Iterator[int]) -> int:
    mask = _operand(rest)
    if not 0 < mask < 16:
        raise _CannotUnwindError
    return mask


def _uleb128(rest: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 28, 7):
        byte = _operand(rest)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise _CannotUnwindError
