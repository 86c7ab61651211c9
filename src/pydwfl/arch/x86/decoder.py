"""x86-64, x32 and i386 instructions."""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING

from pydwfl.arch.decoder import Decoder, Image
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import (
    RETURN_ADDRESS,
    SCRATCH,
    STOP,
    Effects,
    Flow,
    Instruction,
    forget,
    load,
    move,
    store,
)
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.arch.x86.encoding import MAX_SIZE, Fields, split
from pydwfl.tables import Memo

if TYPE_CHECKING:
    from pydwfl.arch.live_frame import LiveFrame

_AX, _CX, _DX, _BX, _SP, _BP, _SI, _DI = range(8)

# The general registers that each opcode writes, sixteen to a row.
#   .  none    r  ModRM's reg    m  ModRM's rm, or the opcode's own    x  both    R, M, X  a byte of them
#   a  some that it does not name
_WRITES = (
    "MmRraa..MmRraa.." "MmRraa..MmRraa.." "MmRraa.aMmRraa.a" "MmRraa.a.......a"
    "mmmmmmmmmmmmmmmm" "................" "...r.....r.r...." "................"
    "Mm.m..XxMmRrmr.." ".mmmmmmmaa.....a" "aa..aaaa..aaaaaa" "MMMMMMMMmmmmmmmm"
    "Mm....Mm........" "MmMm...a.......a" "aaa............." "......Mm......Mm"
    # After 0F
    "marr............" "..............m." "............rr.." ".a.a............"
    "rrrrrrrrrrrrrrrr" "r..............." "................" "........rr....m."
    "................" "MMMMMMMMMMMMMMMM" "..a.mm.....mmmmr" "Mmrmrrrrr.mmrrrr"
    "Xx...r.mmmmmmmmm" ".......r........" "................" "................"
)  # fmt: skip
_ALSO_WRITES_AX_AND_DX = frozenset({*range(0x91, 0x98), 0xF6, 0xF7, 0x1B0, 0x1B1, 0x1C7})

# The last two instructions of a PLT's header, which leave two words for the dynamic linker to pop.
_LAZY_BINDING = rb"(?s)(\xff\x35....\xf2?\xff\x25|\xff\xb3\x04\0\0\0\xff\xa3)....\Z|\xff\x31\xff\x61\x04\Z"
_PC_THUNK = rb"\x8b([\x04\x0c\x14\x1c\x2c\x34\x3c])\x24\xc3"  # mov (%esp), %reg; ret
_RETPOLINE_END = rb"\x89[\x04\x0c\x14\x1c\x2c\x34\x3c]\x24\xc3"  # mov %reg, (%esp); ret
# call thunk; add $table - ., %reg; ...; add (%reg, index, 4), %reg; ...; jmp *%reg. Of ecx, edx or ebx.
_RELATIVE_SWITCH = (
    rb"(?s).*\xe8....\x81[\xc1-\xc3](....)(?:(?!\xff[\xe1-\xe3]).)*"
    rb"\x03[\x0c\x14\x1c][\x80-\xbf].{0,4}\xff[\xe1-\xe3]"
)
_ABSOLUTE_SWITCH = rb"(?s).*\xff\x24[\x85\x8d\x95\x9d\xb5\xbd](....)"  # jmp *table(, index, 4)
_SWITCH_REACH = 256
# push %rbp; mov %rsp, %rbp, unless it follows the copying of the return address to a realigned stack.
_FRAME_POINTER_PROLOGUE = rb"(?<!\xff[\x70-\x77]\xfc)(?<!\xff[\x70-\x77]\xf8)\x55\x48?\x89\xe5"
# An optional endbr, and then the push of a callee-saved register or a subtraction from SP.
_FIRST_PUSH = rb"(?=(\xf3\x0f\x1e[\xfa\xfb])?([\x53\x55-\x57]|\x41[\x54-\x57]|\x48?[\x81\x83]\xec))"
# A return or a trap; padding; a jump or a call.
_FUNCTION_END = (
    rb"(?s)((?<!\x89)\xc3|[\xcc\xf4]|\x0f\x0b"
    rb"|\x90|(\x0f\x1f[\x40\x44\x80\x84]?|\x8d[\x74\x76\xb4\xb6]\x26?|\0{5})\0+"
    rb"|\xeb.|\xff[\xd0-\xe7]|([\xe8\xe9]|\xff[\x15\x25])....)\Z"
)


class X86Decoder(Decoder):
    call_sizes = (5, 2, 6, 3, 7, 4, 8)
    alignment = 1
    direct_call = rb"\xe8..(?:[\0-\x1f]\0|[\xe0-\xff]\xff)"
    frame_alignment = 16

    def __init__(self, arch: Arch, image: Image) -> None:
        super().__init__(arch, image)
        self._word = arch.word_size
        self._likely_starts = Memo(self._follows_function)
        self._long_mode = arch.word_size == 8
        self._dwarf = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16)) if self._long_mode else (*range(8),) * 2

    @staticmethod
    def vdso_rules(frame: LiveFrame) -> list[Rule]:
        """i386's __kernel_vsyscall pushes ecx, edx and ebp, and the registers match them in the call."""
        registers = frame.registers
        saved = frame.read(registers[_SP], 12) if frame.arch.word_size == 4 and _SP in registers else None
        if saved is None:
            return []
        bp, dx, cx, sp = (registers.get(register) for register in (_BP, _DX, _CX, _SP))
        saved_bp, *arguments = struct.unpack("<3I", saved)
        is_entering = arguments == [dx, cx] and bp in (saved_bp, sp)
        is_back = bp == saved_bp and ((dx, cx) == (frame.pc, sp) or cx == frame.pc)  # sysexit; sysret
        if not (is_entering or is_back):
            return []
        restored = ((_BP, Value(CFA, -16, load=True)),)
        return [Rule("stub", Value(_SP, 16), Value(CFA, -4, load=True), restored, checked=True)]

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        clone = b"\x38" if self._long_mode else b"\x78"
        high = b"\0\x40" if self.arch.address_size != self._word else b"\0\0"
        loads = (b"\xb8" + clone + b"\0" + high, b"\xb8\xb3\x01" + high, b"\xb0" + clone)
        return [(code, 0) for code in loads]

    def call_candidate(self, address: int) -> Instruction:
        """E8 is also a common displacement, so the target must look like the start of a function."""
        target = address + 5 + int.from_bytes(self.image.read(address + 1, 4), "little", signed=True)
        if address < target < address + 16 or not self._likely_starts[target]:
            return STOP
        return Instruction(5, (), Flow.CALL, target)

    def is_analysable(self, address: int) -> bool:
        """A retpoline's return is a jump, and the word that it pops is no return address."""
        return not re.fullmatch(_RETPOLINE_END, self.code_before(address + 1, 4))

    def pops_arguments(self, address: int) -> bool:
        return self.number(address, 1) == 0xC2

    def fetches_pc(self, address: int) -> bool:
        return self.number(address, 1) == 0xE8

    def first_case(self, jump: int) -> int | None:
        """Knows the jump tables of i386 assembly code."""
        end = jump + self.at(jump).size
        code = b"" if self._long_mode else self.code_before(end, _SWITCH_REACH)
        if match := re.fullmatch(_RELATIVE_SWITCH, code):
            after_call = end - len(code) + match.start(1) - 2
            table = (after_call + int.from_bytes(match[1], "little")) % (1 << 32)
            return (table + self.number(table)) % (1 << 32)
        match = re.fullmatch(_ABSOLUTE_SWITCH, code)
        return self.number(int.from_bytes(match[1], "little")) if match else None

    def prologues(self, area: range) -> list[int]:
        code = self.image.read(area.start, len(area))
        starts = {area.start + match.start() for match in re.finditer(_FRAME_POINTER_PROLOGUE, code)}
        for start in (area.start + match.start() for match in re.finditer(_FIRST_PUSH, code)):
            if start % 16 == 0 and self._follows_function(start):
                starts.add(start)
        return sorted(starts)

    def _follows_function(self, address: int) -> bool:
        return bool(re.search(_FUNCTION_END, self.code_before(address, 8)))

    def call_before(self, return_address: int) -> int | None:
        """Also accepts a call that only fetches the PC, which `decode` does not report as a call."""
        if (call := super().call_before(return_address)) is not None:
            return call
        call = return_address - 5
        return call if self.number(call, 1) == 0xE8 and self.at(call).effects else None

    def decode(self, address: int) -> Instruction:
        fields = split(self.image.read(address, MAX_SIZE), self._long_mode)
        if fields is None:
            return STOP
        if instruction := self._control(address + fields.size, fields):
            return instruction
        effects = self._stack(fields) or self._copy(fields)
        return Instruction(fields.size, effects or forget(*(self._dwarf[r] for r in _written(fields))))

    def _control(self, following: int, fields: Fields) -> Instruction | None:
        size, opcode, target = fields.size, fields.opcode, following + fields.immediate
        if opcode >> 4 in (0x07, 0x18) or 0xE0 <= opcode <= 0xE3:
            return Instruction(size, (), Flow.JUMP, target, conditional=True)
        if opcode in (0xE9, 0xEB):
            return Instruction(size, (), Flow.JUMP, target)
        if opcode in (0xC2, 0xC3):  # arguments that it pops count as the caller's, as they do in CFI
            return Instruction(size, (), Flow.RETURN, if_taken=self._pop(RETURN_ADDRESS))
        if opcode == 0xE8:
            if target == following:
                return Instruction(size, self._push(SCRATCH, forget(SCRATCH)))
            if not self._long_mode and (thunk := re.match(_PC_THUNK, self.image.read(target, 4))):
                return Instruction(size, forget(thunk[1][0] >> 3))
            return Instruction(size, (), Flow.CALL, target)
        if opcode == 0xFF and 2 <= fields.reg & 7 <= 5:
            if fields.reg & 7 == 4:
                return self._computed_jump(following, fields)
            return Instruction(size, (), Flow.CALL) if fields.reg & 7 == 2 else STOP
        if opcode in (0x105, 0x134, 0xCD):
            return Instruction(size, forget(*((0, 2, 11) if self._long_mode else (0,))), Flow.SYSCALL)
        return None

    def _computed_jump(self, following: int, fields: Fields) -> Instruction:
        if not (fields.is_absolute or self.image.is_stub(following - 1)):
            return Instruction(fields.size, (), Flow.JUMP)
        effects = self._pop(RETURN_ADDRESS)
        if re.search(_LAZY_BINDING, self.code_before(following, 13)):
            effects = move(self.arch.sp, self.arch.sp, 2 * self._word) + effects
        return Instruction(fields.size, (), Flow.TAIL_CALL, if_taken=effects)

    def _push(self, register: int, first: Effects = ()) -> Effects:
        sp = self.arch.sp
        return first + store(register, sp, -self._word) + move(sp, sp, -self._word)

    def _pop(self, register: int) -> Effects:
        sp = self.arch.sp
        return move(sp, sp, self._word) + load(register, sp, -self._word)

    def _stack(self, fields: Fields) -> Effects:
        opcode, sp = fields.opcode, self.arch.sp
        operand = SCRATCH if fields.rm is None else self._dwarf[fields.rm]
        if opcode >> 3 == 0x50 >> 3 or (opcode == 0xFF and fields.reg & 7 == 6):
            effects = self._push(operand, forget(SCRATCH))
        elif opcode >> 3 == 0x58 >> 3 or opcode == 0x8F:
            effects = self._pop(operand)
        elif opcode in (0x68, 0x6A, 0x9C):
            effects = self._push(SCRATCH, forget(SCRATCH))
        elif opcode == 0x9D:
            effects = self._pop(SCRATCH)
        elif opcode == 0xC9:  # leave
            effects = move(sp, self._dwarf[_BP]) + self._pop(self._dwarf[_BP])
        else:
            return ()
        return forget(sp) if 0x66 in fields.prefixes else effects

    def _copy(self, fields: Fields) -> Effects:
        """The effects of a move or addition of whole registers."""
        opcode, reg = fields.opcode, self._dwarf[fields.reg]
        is_whole = fields.is_64_bit or not self._long_mode
        # x32 does its stack arithmetic on the low halves.
        if fields.prefixes.strip(b"\x67") or not (is_whole or self.arch.address_size == 4):
            return ()
        if fields.rm is not None:
            rm = self._dwarf[fields.rm]
            if opcode in (0x89, 0x8B):
                return move(rm, reg) if opcode == 0x89 else move(reg, rm)
            if opcode in (0x81, 0x83) and fields.reg & 7 in (0, 5):
                return move(rm, rm, -fields.immediate if fields.reg & 7 else fields.immediate)
        elif fields.base is not None:
            base = self._dwarf[fields.base]
            if opcode == 0x8D:
                return move(reg, base, fields.displacement)
            if opcode in (0x89, 0x8B) and is_whole:
                return (store if opcode == 0x89 else load)(reg, base, fields.displacement)
        return ()


def _written(fields: Fields) -> list[int]:
    opcode, operation = fields.opcode, fields.reg & 7
    if opcode >= 0x200:
        if opcode & 0xF0 == 0xF0:  # movbe, crc32 and the bit manipulation sets
            return [
                fields.reg,
                *([fields.vex_register] if opcode in (0x2F3, 0x2F6) and fields.vex_register else []),
            ]
        kind = "m" if 0x314 <= opcode <= 0x317 else "a" if 0x360 <= opcode <= 0x363 else "."
    elif fields.vex_register is not None and opcode >> 4 in (0x14, 0x19):  # on mask registers
        kind = "r" if opcode == 0x193 else "."
    else:
        kind = _WRITES[opcode]
    written = [_AX, _DX] if opcode in _ALSO_WRITES_AX_AND_DX else []
    if opcode in (0xF6, 0xF7) and operation not in (2, 3):
        return written if operation > 3 else []
    is_comparison = (0x80 <= opcode <= 0x83 and operation == 7) or (opcode == 0x1BA and operation == 4)
    is_hint = (opcode == 0x11E and operation != 1) or (opcode == 0x1AE and operation > 1)
    if is_comparison or is_hint or (opcode == 0x17E and 0xF3 in fields.prefixes):
        return []
    if kind == "a":
        return [_AX, _CX, _DX, _SI, _DI, _BX] if opcode == 0x1A2 else _implicit(opcode)
    named = [fields.reg] if kind in "rRxX" else []
    if kind in "mMxX" and fields.rm is not None:
        named.append(fields.rm)
    # Without REX, the byte registers from 4 on are the second bytes of the first four.
    return written + ([register & 3 for register in named] if kind.isupper() and not fields.rex else named)


def _implicit(opcode: int) -> list[int]:
    is_string_operation = 0xA4 <= opcode <= 0xAF
    return [_AX, _CX, _SI, _DI] if is_string_operation else [_AX] if opcode < 0x40 else [_AX, _CX, _DX]


DECODER = X86Decoder
