"""POWER and PowerPC instructions."""

from pydwfl.arch.decoder import Decoder, Image
from pydwfl.arch.descriptor import Arch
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
)

_LR = 65
_TRAP, _BLR = 0x7FE00008, 0x4E800020
_STORES = (36, 54, 62)  # stw, stfd, std
_LONGEST_HELPER = 20
_MTCTR_R11, _MTCTR_R12 = 0x7D6903A6, 0x7D8903A6

_WRITES_FIRST = frozenset({7, 8, 12, 13, 32, 33, 34, 35, 40, 41, 42, 43, 58})
_WRITES_SECOND = frozenset({20, 21, 23, *range(24, 31), 33, 35, 37, 39, 41, 43, 45, 49, 51, 53, 55})
# The extended opcodes under 31, by their low five bits, which sort them by kind.
_LOGICAL, _ARITHMETIC = frozenset({24, 26, 27, 28}), frozenset({8, 9, 10, 11, 15})
_MOVES_FROM_VECTOR = frozenset({51, 115, 307})
_LOADS = frozenset(
    {19, 20, 21, 23, 52, 53, 55, 84, 87, 116, 119, 279, 311, 339, 341, 343, 371, 373, 375, 532, 534, 755, 790}
)
_UPDATES = frozenset({53, 55, 119, 181, 183, 247, 311, 373, 375, 439, 567, 631, 695, 759})


class PowerPcDecoder(Decoder):
    def __init__(self, arch: Arch, image: Image) -> None:
        super().__init__(arch, image)
        self.byte_order = arch.byte_order
        self.direct_call = rb"...[\x48\x4b]" if arch.byte_order == "little" else rb"[\x48\x4b]"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return self.word_patterns(0x38000000 | 120, 0x38000000 | 435)

    def decode(self, address: int) -> Instruction:
        word = self.number(address)
        opcode = word >> 26
        if opcode in (0, 5) or word == _TRAP:
            return STOP
        if opcode == 1:  # a prefix
            suffix = self.number(address + 4)
            return Instruction(
                8, forget(suffix >> 21 & 31) if suffix >> 26 in (14, 32, 34, 40, 41, 42, 57) else ()
            )
        if opcode == 17:
            return Instruction(4, forget(0, *range(3, 13), *([_LR] if word & 1 else [])), Flow.SYSCALL)
        if opcode in (16, 18) or (opcode == 19 and word >> 1 & 0x3FF in (16, 528)):
            conditional = opcode != 18 and word >> 21 & 0x14 != 0x14
            return self._branch(address, word)._replace(conditional=conditional)
        return Instruction(4, self._extended(word) if opcode == 31 else self._effects(word))

    def _branch(self, address: int, word: int) -> Instruction:
        opcode, links = word >> 26, word & 1
        if opcode != 19:
            target = signed(word & ~3, 26 if opcode == 18 else 16) + (0 if word & 2 else address)
            if links and target == address + 4:  # only to read the PC
                return Instruction(4, forget(_LR))
            if links and (saves := self._saves_by_helper(target)):
                return Instruction(4, saves + forget(_LR))
            return Instruction(4, (), Flow.CALL if links else Flow.JUMP, target)
        if links:
            return Instruction(4, (), Flow.CALL)
        if word >> 1 & 0x3FF == 16:
            return leave(4, _LR)
        return leave(4, _LR, Flow.TAIL_CALL) if self._ends_stub(address) else Instruction(4, (), Flow.JUMP)

    def _saves_by_helper(self, address: int) -> Effects:
        """Code built for size calls a run of stores such as _savegpr0_N, which is part of its prologue."""
        saves: Effects = ()
        for word in map(self.number, range(address, address + 4 * _LONGEST_HELPER, 4)):
            if word == _BLR:
                return saves
            if word >> 26 not in _STORES or word >> 16 & 31 != self.arch.sp:
                break
            saves += self._effects(word)
        return ()

    def _ends_stub(self, address: int) -> bool:
        """Call stubs lie among the code. They jump to a word of a table, with no index as a switch has."""
        for move_at in range(address - 4, address - 20, -4):
            if (word := self.number(move_at)) in (_MTCTR_R11, _MTCTR_R12):
                before = self.number(move_at - 4)
                is_table_load = before >> 26 in (32, 57, 58) and before >> 16 & 31 in (0, 2, 11, 12, 30)
                if is_table_load and before >> 21 & 31 == word >> 21 & 31:
                    return True
        # The lazy resolver's stub begins by reading the PC, and has put the link register back.
        recent = [self.number(address - 4 * n) for n in range(1, 16)]
        return self.image.is_stub(address) or (0x429F0005 in recent and any(map(_is_mtlr, recent)))

    def _effects(self, word: int) -> Effects:
        opcode, first, second, offset = word >> 26, word >> 21 & 31, word >> 16 & 31, signed(word, 16)
        base, is_wide = second or ZERO, self.arch.word_size == 8
        if opcode in (14, 15):
            return move(first, base, offset << 16 * (opcode & 1))
        if opcode == 24 and offset == 0:
            return move(second, first)
        if opcode in ((58, 62) if is_wide else (32, 33, 36, 37)) and not (is_wide and word & 2):
            offset &= ~3 if is_wide else ~0
            access = (store if opcode & 4 else load)(first, base, offset)
            return access + move(base, base, offset) if (word if is_wide else opcode) & 1 else access
        if opcode in (46, 47) and not is_wide:
            return (store_several if opcode & 1 else load_several)([*range(first, 32)], base, offset, 4)
        written = [first] if opcode in _WRITES_FIRST else []
        return forget(*written, second) if opcode in _WRITES_SECOND else forget(*written)

    def _extended(self, word: int) -> Effects:
        kind, first, second, third = word >> 1 & 0x3FF, word >> 21 & 31, word >> 16 & 31, word >> 11 & 31
        if word & 0xFC1FFFFF == 0x7C0802A6:
            return move(first, _LR)
        if _is_mtlr(word):
            return move(_LR, first)
        if kind == 444 and first == third:
            return move(second, first)
        if kind == 266:
            return add(first, second, third)
        written = [first] if kind in _LOADS or kind & 31 in _ARITHMETIC else []
        if kind in _UPDATES or kind in _MOVES_FROM_VECTOR or kind & 31 in _LOGICAL:
            written.append(second)
        return forget(*written)


def _is_mtlr(word: int) -> bool:
    return word & 0xFC1FFFFF == 0x7C0803A6


DECODER = PowerPcDecoder
