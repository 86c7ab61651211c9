"""Splits an x86 instruction into its fields.

A disassembler library would do, but loading one takes longer than most runs spend unwinding, and
nearly every program has a few stubs without CFI.
"""

from typing import NamedTuple

# What follows each opcode, sixteen to a row.
#   .  nothing      m  ModRM                    B, Z  ModRM, then b or z
#   b  one byte     z  two or four bytes        v     z, or eight bytes with REX.W
#   w  two bytes    a  an address               t     ModRM, and an immediate if it is `test`
#   !  not code that we expect to meet
_ONE_BYTE = (
    "mmmmbz!!mmmmbz!!" "mmmmbz!!mmmmbz!!" "mmmmbz!.mmmmbz!." "mmmmbz!.mmmmbz!."
    "................" "................" "!!!m!!!!zZbB!!!!" "bbbbbbbbbbbbbbbb"
    "BZ!Bmmmmmmmmmmmm" "..........!....." "aaaa....bz......" "bbbbbbbbvvvvvvvv"
    "BBw.!!BZ!.!!!b!!" "mmmm!!!.mmmmmmmm" "bbbb!!!!zz!b!!!!" "!!!!!.tt..!!..mm"
)  # fmt: skip
_TWO_BYTE = (
    "mmmm!.!!!!!!!m!!" "mmmmmmmmmmmmmmmm" "!!!!!!!!mmmmmmmm" "!.!..!!!!!!!!!!!"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
    "zzzzzzzzzzzzzzzz" "mmmmmmmmmmmmmmmm" "!!.mBm!!!!!mBmmm" "mmmmmmmmm!Bmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmm!"
)  # fmt: skip
_MAPS = {0: _ONE_BYTE, 1: _TWO_BYTE, 2: "m" * 256, 3: "B" * 256, 5: "m" * 256, 6: "m" * 256}
_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
_REX_W, _REX_R, _REX_X, _REX_B = 8, 4, 2, 1
MAX_SIZE = 15


class Fields(NamedTuple):
    """Registers go by their encoding."""

    size: int
    opcode: int
    """With the number of its map above the low byte: 0x1AF is 0F AF."""
    prefixes: bytes
    rex: int
    vex_register: int | None
    reg: int
    rm: int | None
    """The register that ModRM, or else the opcode, names; None for memory."""
    base: int | None
    """Set when the memory operand is just a register plus the displacement."""
    is_absolute: bool
    """The memory operand has neither base nor index."""
    displacement: int
    immediate: int

    @property
    def is_64_bit(self) -> bool:
        return bool(self.rex & _REX_W)


def split(code: bytes, long_mode: bool) -> Fields | None:
    try:
        fields = _split(code, long_mode)
    except LookupError:
        return None
    return fields if fields and fields.size <= len(code) else None


def _split(code: bytes, long_mode: bool) -> Fields | None:
    position = 0
    while code[position] in _PREFIXES:
        position += 1
    prefixes = code[:position]
    position, table, rex, vex_register = _escape(code, position, long_mode)
    opcode = code[position]
    shape = _MAPS[table][opcode]
    position += 1
    if shape == "!" or (0x67 in prefixes and not long_mode and shape in "mBZta"):
        return None

    reg, base, is_absolute, displacement = 0, None, False, 0
    extension = 8 * (rex & _REX_B)
    rm: int | None = opcode & 7 | extension
    if shape in "mBZt":
        mode, reg, low = code[position] >> 6, code[position] >> 3 & 7 | 2 * (rex & _REX_R), code[position] & 7
        position += 1
        rm = low | extension if mode == 3 else None
        if mode != 3:
            is_indexed = False
            if low == 4:
                is_indexed, low = code[position] >> 3 & 7 != 4 or bool(rex & _REX_X), code[position] & 7
                position += 1
            has_base = mode != 0 or low != 5
            base = low | extension if has_base and not is_indexed else None
            is_absolute = not has_base and not is_indexed
            width = (0, 1, 4)[mode] if has_base else 4
            displacement = int.from_bytes(code[position : position + width], "little", signed=True)
            position += width
        if shape == "t":
            shape = "." if reg & 7 > 1 else "bz"[opcode & 1]

    width = _immediate_size(shape.lower(), prefixes, rex, long_mode)
    immediate = int.from_bytes(code[position : position + width], "little", signed=True)
    opcode |= table << 8
    size = position + width
    return Fields(
        size, opcode, prefixes, rex, vex_register, reg, rm, base, is_absolute, displacement, immediate
    )


def _escape(code: bytes, position: int, long_mode: bool) -> tuple[int, int, int, int | None]:
    """Where the opcode is, its map, the REX bits, and the extra register of a VEX or EVEX prefix."""
    first, rex = code[position], 0
    if first in (0xC4, 0xC5, 0x62) and (long_mode or code[position + 1] >= 0xC0):
        second = code[position + 1]
        if first == 0xC5:
            return position + 2, 1, ~second >> 5 & _REX_R, ~second >> 3 & 15
        third = code[position + 2]
        rex = ~second >> 5 & 7 | third >> 4 & _REX_W if long_mode else 0
        return position + (3 if first == 0xC4 else 4), second & 7, rex, ~third >> 3 & 15
    if long_mode and first >> 4 == 4:
        rex, position = first, position + 1
    if code[position] != 0x0F:
        return position, 0, rex, None
    table = {0x38: 2, 0x3A: 3}.get(code[position + 1], 1)
    return position + min(table, 2), table, rex, None


def _immediate_size(shape: str, prefixes: bytes, rex: int, long_mode: bool) -> int:
    if shape == "v" and rex & _REX_W:
        return 8
    if shape in "zv":
        return 2 if 0x66 in prefixes and not rex & _REX_W else 4
    if shape == "a":
        return 8 if long_mode and 0x67 not in prefixes else 4
    return {"b": 1, "w": 2}.get(shape, 0)
