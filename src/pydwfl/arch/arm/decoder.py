"""32-bit ARM: telling its two instruction sets apart, conditional execution, and writes to the PC."""

import re
from bisect import bisect_right

from pydwfl.arch.arm import a32 as arm_a32
from pydwfl.arch.arm import thumb as arm_thumb
from pydwfl.arch.arm.a32 import LR, PC, SP
from pydwfl.arch.arm.exidx import ExceptionIndex, index_entries
from pydwfl.arch.decoder import Decoder, Image
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import (
    RETURN_ADDRESS,
    STOP,
    Action,
    Effect,
    Flow,
    Instruction,
    forget,
    leave,
    load,
    move,
)
from pydwfl.arch.rule import Rule
from pydwfl.tables import cached_property

_ARM, _THUMB = 0, 1
_END_OF_MEMORY = 1 << 32
_EF_ARM_BE8 = 0x0080_0000
_ALWAYS = 0xE
_ARM_NOP = 0xE320_F000
_THUMB_ADD_TO_LR = 0x4486
_BX_PC = 0x4778  # starts a veneer from Thumb to ARM
_IT, _IT_REACH = 0xBF, 18  # its high byte, and how far before the end of its block it can be
_RETURN_REACH = 96
_MOV_LR_PC = 0x01A0E00F
_CONTEXT = 8  # words on either side of an address that are read to tell its instruction set

# What ends a linker's veneer: ldr pc, literal; a literal in ip added to pc; or an address in ip, and bx ip.
_VENEER_END = {
    _ARM: re.compile(
        rb"(?s)(\x04\xf0\x1f\xe5|.\xc0\x9f\xe5(\x0f\xf0\x8c|\x0c\xf0\x8f)\xe0|.[\xf0-\xff]\xbc\xe5"
        rb"|(\x0f\xc0\x8c\xe0|\x0c\xc0\x8f\xe0|\0\xc0\x9f\xe5|.[\xc0-\xcf][\x40-\x4f]\xe3)\x1c\xff\x2f\xe1)\Z"
    ),
    _THUMB: re.compile(
        rb"(?s)([\x5f\xdf]\xf8\0\xf0|(\xfc\x44|[\xc0-\xcf][\xf2\xf6].[\x0c\x1c\x2c\x3c\x4c\x5c\x6c\x7c])\x60\x47)\Z"
    ),
}
# libgcc's unwinder pushes r0 to r12, below its return address, and passes their address in r1.
_UNWINDER_CALL = {
    _ARM: rb"(?s)\xff\x1f\x2d\xe9.{0,12}\x04\x10\x8d\xe2\Z",
    _THUMB: rb"(?s)\x2d\xe9\xff\x1f.{0,12}\x01\xa9\Z",
}
# mov sp, ip; pop {pc}: how that unwinder jumps to a handler.
_HANDLER_JUMP = {_ARM: b"\x0c\xd0\xa0\xe1\x04\xf0\x9d\xe4", _THUMB: b"\xe5\x46\x00\xbd"}
# Those two, and `mov lr, pc`, which makes a call of the jump after it.
_PECULIAR = re.compile(rb"\xff\x1f\x2d\xe9|\x2d\xe9\xff\x1f|\x0c\xd0\xa0\xe1|\xe5\x46\x00\xbd|\x0f\xe0\xa0")
_PECULIAR_REACH = 24
_LITERAL_REACH = 4096
_LITERAL_LOAD = {
    _ARM: rb"(?s)(?=(..)\x9f[\x05\x15\xe5])",
    _THUMB: rb"(?s)(?=(.[\x48-\x4f]|\xdf\xf8..|[\x9f\xdf]\xed..))",
}
_VLDR = 0xED
_THUMB_PADDING = (0, 0xBF00, 0x46C0)
_WIDE_PADDING = (0x8000F3AF, 0xE320F000, 0xE1A00000)


class ArmDecoder(Decoder):
    """Code is little-endian from ARMv6 on, even in big-endian programs. Older big-endian code is not read."""

    call_sizes = (4, 2)
    alignment = 2
    direct_call = rb".[\xf0\xf7].[\xe8-\xef\xf8-\xff]|..[\0-\x03\xfc-\xff][\xeb\xfa\xfb]"

    def __init__(self, arch: Arch, image: Image) -> None:
        super().__init__(arch, image)
        self._index = ExceptionIndex(arch, image)
        self._is_readable = arch.byte_order == "little" or bool(image.flags & _EF_ARM_BE8)
        self._loaded_from: dict[int, set[int]] = {}
        self._by_encoding: dict[int, Instruction] = {}
        self._runs: dict[int, list[int] | None] = {}
        self._calls_before: dict[int, int | None] = {}

    index_entries = staticmethod(index_entries)

    def table_rule(self, call: int) -> tuple[Rule, int] | None:
        return self._index.lookup(call & ~1)

    def callee_overwrites_frame(self, call: int) -> bool:
        """libgcc's unwinder unwinds in place, in the registers that its entry point has pushed."""
        return bool(re.search(_UNWINDER_CALL[call & 1], self.code_before(call & ~1, 20)))

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        thumb = (b"\x78\x27", b"\x4f\xf0\x78\x07", b"\x40\xf2\xb3\x17")
        return [*self.word_patterns(0xE3A07078, 0xE30071B3), *((code, _THUMB) for code in thumb)]

    @cached_property
    def _marked(self) -> list[tuple[int, int, int]]:
        """The start, end and instruction set of each stretch of code that a symbol vouches for."""
        marked = []
        for value, size, name in self.image.raw_symbols():
            if name in (b"$a", b"$t"):
                marked.append((value, self.image.code_around(value).stop, _THUMB if name == b"$t" else _ARM))
            elif size:
                marked.append((value & ~1, (value & ~1) + size, value & 1))
        return sorted(marked)

    def _marked_around(self, address: int) -> tuple[int, int, int | None]:
        """Like an item of `_marked`, but it ends at the next one, and a gap has no instruction set."""
        index = bisect_right(self._marked, (address + 1,))
        start, end, mode = self._marked[index - 1] if index else (0, 0, None)
        following = self._marked[index][0] if index < len(self._marked) else _END_OF_MEMORY
        return (start, min(end, following), mode) if address < end else (end, following, None)

    def uniform_area(self, address: int) -> tuple[range, int | None]:
        start, end, mode = self._marked_around(address)
        if mode is None or not self._is_readable:
            return range(start, end), None
        first, last = self._index.extent(address)
        return range(max(start, first), min(end, last)), mode

    def is_peculiar(self, area: range) -> bool:
        return bool(_PECULIAR.search(self.code_before(area.stop, len(area) + _PECULIAR_REACH)))

    def _sets_at(self, address: int) -> tuple[int, ...]:
        if (mode := self._marked_around(address)[2]) is not None:
            return (mode,)
        word = address & ~3
        if self.number(word, 2) == _BX_PC:
            return (_THUMB,)
        if self.number(word - 4, 2) == _BX_PC or (self.image.is_stub(word) and self._looks_like_arm(word, 1)):
            return (_ARM,)
        before, after = (
            self._looks_like_arm(word - 4 * _CONTEXT, _CONTEXT),
            self._looks_like_arm(word, _CONTEXT),
        )
        if self._looks_like_arm(word, 1):
            return (_ARM,) if min(before, after) >= _CONTEXT - 2 else (_ARM, _THUMB)
        return (_THUMB,) if max(before, after) <= 2 and not self._is_near_arm_return(word) else (_ARM, _THUMB)

    def usual_mode(self, pc: int) -> int | None:
        near = [self._looks_like_arm(start, _CONTEXT) for start in (pc - 4 * _CONTEXT, pc)]
        if max(near) >= _CONTEXT - 1 and self._looks_like_arm(pc, 1):
            return pc | _ARM
        wide = [
            self._looks_like_arm(start, 4 * _CONTEXT) / (4 * _CONTEXT) for start in (pc - 16 * _CONTEXT, pc)
        ]
        if min(wide) >= 0.6:
            return pc | _ARM
        return pc | _THUMB if max(wide) <= 0.45 and not self._is_near_arm_return(pc) else None

    def _is_near_arm_return(self, word: int) -> bool:
        """Whether ARM's `bx lr` is near. It marks assembly code, which may be mostly conditional."""
        return b"\x1e\xff\x2f" in self.code_before(word, _RETURN_REACH) + self.image.read(word, _RETURN_REACH)

    def _looks_like_arm(self, address: int, count: int) -> int:
        """Counts the words that read as unconditional or NEON ARM instructions, as few Thumb pairs do."""
        tops = self.image.read(address, 4 * count)[3::4]
        return sum(0xE0 <= top <= 0xEF or 0xF2 <= top <= 0xF5 for top in tops)

    def modes(self, pc: int) -> tuple[int, ...]:
        return (pc | _THUMB,) if pc & 2 else tuple(map(pc.__or__, self._sets_at(pc)))

    def call_before(self, return_address: int) -> int | None:
        if return_address not in self._calls_before:
            self._calls_before[return_address] = self._call_before(return_address)
        return self._calls_before[return_address]

    def _call_before(self, return_address: int) -> int | None:
        if return_address % 4 == 0 and self.number(return_address - 4) == _ARM_NOP:
            return None  # it also reads as a Thumb call, and makecontext's return address follows one
        # What lies at the return address may be another function, or constants.
        modes = (_THUMB,) if return_address & 2 else self._sets_at(return_address - 4)
        calls = [call for mode in modes if (call := self.call_ending_at(return_address | mode)) is not None]
        if len(calls) < 2:
            return calls[0] if calls else None
        # Many a Thumb call also reads as an ARM one, but then to somewhere outside the code.
        plausible = [call for call in calls if self.image.code_around(self.at(call).target or call)]
        return plausible[0] if len(plausible) == 1 else self.usual_mode(return_address - 4)

    def call_candidate(self, address: int) -> Instruction:
        first, second = self.number(address, 2), self.number(address + 2, 2)
        is_arm = (
            address % 4 == 0
            and second >> 8 in (0xEB, 0xFA, 0xFB)
            and self._looks_like_arm(address - 16, 8) > 4
        )
        if is_arm:
            return arm_a32.decode(address, second << 16 | first)
        return arm_thumb.decode(address | _THUMB, first, second)

    def starts_constants(self, address: int) -> bool:
        """A pool of constants often follows a call that does not return."""
        if address & 2 and self.number(address & ~1, 2) not in _THUMB_PADDING:
            return False
        pool = address + (address & 2)
        is_padded = self.number(pool & ~1) in _WIDE_PADDING
        return self.is_constant(pool) or (is_padded and self.is_constant(pool + 4))

    def is_constant(self, address: int) -> bool:
        """A word is a constant if a PC-relative load in the code before it points at it."""
        mode, word = address & 1, address & ~1
        page, first = word - word % _LITERAL_REACH, self.image.code_around(word).start
        return any(word in self._literals(max(first, each), mode) for each in (page, page - _LITERAL_REACH))

    def _literals(self, start: int, mode: int) -> set[int]:
        """The words that are loaded from `start` to the end of its page."""
        if start | mode not in self._loaded_from:
            last = start | _LITERAL_REACH - 1
            literals = self._loaded_from[start | mode] = set()
            for match in re.finditer(_LITERAL_LOAD[mode], self.image.read(start, last + 3 - start)):
                address = start + match.start()
                if address & ~3 not in literals and self._starts_instruction(address, mode):
                    literals.update(_loaded_words(address, match[1], mode))
        return self._loaded_from[start | mode]

    def _starts_instruction(self, address: int, mode: int) -> bool:
        """In Thumb code, an address starts an instruction unless an odd run of first halves precedes it."""
        if mode == _ARM or address & 1:
            return address % 4 == 0
        run = 0
        while run < 16 and arm_thumb.size_of(self.number(address - 2 * run - 2, 2)) == 4:
            run += 1
        return run % 2 == 0

    def decode(self, address: int) -> Instruction:
        if not self._is_readable:
            return STOP
        instruction = self._unconditional(address)
        earlier = self._conditional_run(address)
        if earlier is None or instruction.flow is Flow.STOP:
            return instruction if earlier is None else Instruction(self._size(address))
        # Where SP moves on a condition, we follow only the path on which it does not.
        if instruction.writes(SP):
            return Instruction(instruction.size)
        if instruction.flow is Flow.NEXT:
            written = (effect.register for effect in instruction.effects if effect.action is not Action.STORE)
            return Instruction(instruction.size, forget(*written))
        return (
            instruction._replace(conditional=True)
            if self.is_analysable(address)
            else Instruction(instruction.size)
        )

    def is_analysable(self, address: int) -> bool:
        earlier = self._conditional_run(address)
        return not earlier or not any(self._unconditional(each).writes(SP) for each in earlier)

    def _size(self, address: int) -> int:
        return arm_thumb.size_of(self.number(address - 1, 2)) if address & 1 else 4

    def _conditional_run(self, address: int) -> list[int] | None:
        """The conditional instructions directly before this one; None if it is unconditional."""
        if address & 1:
            if address not in self._runs:
                block = self._it_block(address)
                if block is not None:  # a conditional epilogue may have begun in the block before
                    block[:0] = self._it_block((block[0] if block else address) - 2) or ()
                self._runs[address] = block
            return self._runs[address]
        if self.number(address) >> 28 >= _ALWAYS:
            return None
        run: list[int] = []
        while len(run) < 4 and self.number(address := address - 4) >> 28 < _ALWAYS:
            run.append(address)
        return run

    def _it_block(self, address: int) -> list[int] | None:
        """What precedes an instruction in its block. An `it` counts as part of a block that it follows."""
        before = self.image.read(address - 1 - _IT_REACH, _IT_REACH)
        if _IT not in before[1::2]:
            return None
        for start in range(address - 2, address - 2 - _IT_REACH, -2):
            offset = start - address + _IT_REACH
            half = int.from_bytes(before[offset : offset + 2], "little")
            if _is_it(half) and self._starts_instruction(start - 1, _THUMB):
                run = [start + 2]
                while run[-1] < address:
                    run.append(run[-1] + self._size(run[-1]))
                count = 5 - (half & -half).bit_length() + _is_it(self.number(address - 1, 2))
                is_inside = run[-1] == address and len(run) <= count
                return run[:-1] if is_inside and self._may_precede(start, address) else None
        return None

    def _may_precede(self, it: int, address: int) -> bool:
        """Whether an `it` is code of the same function. The top of many a negative float reads as one."""
        function_at = self.image.function_at
        return function_at(it - 1) == function_at(address - 1) and not self.is_constant(it & ~2)

    def _unconditional(self, address: int) -> Instruction:
        word = self.number(address & ~1)
        if address & 1 and arm_thumb.size_of(word & 0xFFFF) == 2:
            word &= 0xFFFF
        if known := self._by_encoding.get(encoding := word << 1 | address & 1):
            return known
        if address & 1:
            instruction = arm_thumb.decode(address, word & 0xFFFF, word >> 16)
        else:
            instruction = arm_a32.decode(address, word)
        for effect in instruction.effects:
            if effect.register == PC and effect.action is not Action.STORE:
                return self._write_to_pc(address, instruction, effect)
        if instruction.flow is Flow.NEXT:  # nothing in it depends on its address
            self._by_encoding[encoding] = instruction
        return instruction

    def _write_to_pc(self, address: int, instruction: Instruction, write: Effect) -> Instruction:
        size, plain = instruction.size, address & ~1
        if not address & 1 and self.number(address - 4) & 0x0FFF_FFFF == _MOV_LR_PC:
            return Instruction(size, (), Flow.CALL)
        if write.action is Action.LOAD and write.base == LR and len(instruction.effects) == 2:
            # The end of the PLT's header, which has pushed the link register for the dynamic linker.
            return leave(size, LR, Flow.TAIL_CALL, load(LR, SP) + move(SP, SP, 4))
        if self.code_before(plain + size, 8).endswith(_HANDLER_JUMP[address & 1]):
            return STOP
        is_pop = write.action is Action.LOAD and write.base in (SP, self.arch.frame_pointer)
        # GCC may work out the target of a switch in the link register.
        ends_switch = address & 1 and self.number(plain - 2, 2) & 0xFF87 == _THUMB_ADD_TO_LR
        if is_pop or (write == Effect(Action.MOVE, PC, LR) and not ends_switch):
            effects = (e._replace(register=RETURN_ADDRESS) if e is write else e for e in instruction.effects)
            # A single word taken from the frame and left there is a computed goto's target.
            if not is_pop or len(instruction.effects) > 1:
                return Instruction(size, (), Flow.RETURN, if_taken=tuple(effects))
        if self.image.is_stub(plain) or _VENEER_END[address & 1].search(self.code_before(plain + size, 8)):
            return leave(size, LR, Flow.TAIL_CALL)
        return Instruction(size, (), Flow.JUMP)


def _is_it(half: int) -> bool:
    return half >> 8 == _IT and half & 15 != 0


def _loaded_words(address: int, load: bytes, mode: int) -> tuple[int, ...]:
    """Where a load reads, given its address and the bytes that hold its offset."""
    base = address + (4 if mode == _THUMB else 8) & ~3
    if mode == _THUMB and len(load) == 2:
        return (base + 4 * load[0],)
    if mode == _THUMB and load[1] == _VLDR:
        word = base + 4 * load[2]
        return (word, word + 4) if load[3] & 1 else (word,)
    return (base + (int.from_bytes(load[-2:], "little") & 0xFFF),)


DECODER = ArmDecoder
