"""MIPS instructions up to release 5. A branch and its delay slot count as one, as they do for the kernel."""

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
    move,
    signed,
    store,
    subtract,
)

_V0, _A3, _T7, _T9, _RA = 2, 7, 15, 25, 31
_SPECIAL, _REGIMM, _J, _JAL, _COP1 = 0, 1, 2, 3, 0x11
_EF_COMPRESSED_CODE = 0x0600_0000  # microMIPS, MIPS16
_LIKELY = range(0x14, 0x18)
# Most of these are release 6.
_NOT_UNDERSTOOD = frozenset({0x08, 0x10, 0x12, 0x18, 0x1D, 0x32, 0x36, 0x3A, 0x3B, 0x3E})
_WRITES_RT = frozenset(
    {*range(0x09, 0x10), 0x19, 0x1A, 0x1B, *range(0x20, 0x28), 0x30, 0x34, 0x37, 0x38, 0x3C}
)


class MipsDecoder(Decoder):
    call_sizes = (8,)

    def __init__(self, arch: Arch, image: Image) -> None:
        super().__init__(arch, image)
        self.byte_order = arch.byte_order
        is_little = arch.byte_order == "little"
        # bal, jal
        self.direct_call = rb"..\x11\x04|...[\x0c-\x0f]" if is_little else rb"\x04\x11|[\x0c-\x0f]"

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return self.word_patterns(*(0x24020000 | number for number in (4120, 4435, 5055, 5435, 6055, 6435)))

    def modes(self, pc: int) -> tuple[int, ...]:
        """An emulator may stop in a delay slot. The frame is then still as it was at the branch."""
        return (pc - 4 if self.at(pc - 4).size == 8 else pc,)

    def decode(self, address: int) -> Instruction:
        word = self.number(address)
        if self.image.flags & _EF_COMPRESSED_CODE:
            return STOP
        if word >> 26 in _NOT_UNDERSTOOD or word & 0xFC00003F == 0x0D:  # break
            return STOP
        if word & 0xFC00003F == 0x0C:
            return Instruction(4, forget(_V0, _A3), Flow.SYSCALL)
        branch = self._branch(address, word)
        if branch is None:
            return Instruction(4, self._effects(word))
        slot = self._effects(self.number(address + 4))
        is_likely = word >> 26 in _LIKELY or (word >> 26 in (_REGIMM, _COP1) and word >> 17 & 1)
        return branch._replace(if_taken=slot) if is_likely else branch._replace(effects=branch.effects + slot)

    def _branch(self, address: int, word: int) -> Instruction | None:
        opcode, source, other = word >> 26, _register(word >> 21), word >> 16 & 31
        target = address + 4 + 4 * signed(word, 16)
        if opcode == _SPECIAL:
            return self._computed_jump(address, word) if word & 0x3E == 8 else None
        if opcode in (_J, _JAL):
            target = address + 4 & ~0x0FFF_FFFF | (word & 0x03FF_FFFF) << 2
            return Instruction(8, (), Flow.CALL if opcode == _JAL else Flow.JUMP, target)
        if opcode == _REGIMM and other >> 2 == 4:
            if target == address + 8 or (source == ZERO and not other & 1):  # only to read the PC
                return Instruction(8, forget(_RA))
            return Instruction(8, (), Flow.CALL, target, conditional=source != ZERO)
        if opcode & ~0x10 in (6, 7) and other:
            return STOP
        if (
            opcode & ~0x10 in (4, 5, 6, 7)
            or (opcode == _REGIMM and other < 4)
            or word >> 21 == _COP1 << 5 | 8
        ):
            return Instruction(8, (), Flow.JUMP, target, conditional=word >> 16 not in (0x1000, 0x0401))
        return None

    def _computed_jump(self, address: int, word: int) -> Instruction:
        register, links = _register(word >> 21), word & 1 and word >> 11 & 31
        keeps_return_address = self._effects(self.number(address - 4)) == move(_T7, _RA)
        if register == _T9 and self.image.is_stub(address):
            # Stubs that call the dynamic linker hand it their own return address in t7.
            return leave(8, _T7 if links else _RA, Flow.TAIL_CALL)
        if links:
            return STOP if keeps_return_address and register == _T9 else Instruction(8, (), Flow.CALL)
        return leave(8, _RA) if register == _RA else Instruction(8, (), Flow.JUMP)

    def _effects(self, word: int) -> Effects:
        opcode, source, register = word >> 26, _register(word >> 21), _register(word >> 16)
        is_wide = self.arch.word_size == 8
        if opcode == _SPECIAL:
            return self._special(word, source, register)
        if opcode == 0x19 or (opcode == 0x09 and (self.arch.address_size == 4 or source == ZERO)):
            return move(register, source, signed(word, 16))
        if opcode in ((0x37, 0x3F) if is_wide else (0x23, 0x2B)):
            return (store if opcode & 8 else load)(register, source, signed(word, 16))
        if opcode == 0x0D and source == ZERO:
            return move(register, ZERO, word & 0xFFFF)
        if opcode == 0x1C or (opcode == 0x1F and word & 0x3F in (0x20, 0x24)):
            return forget(_register(word >> 11))
        is_from_coprocessor = opcode == _COP1 and word >> 21 & 31 < 4
        return forget(register) if opcode in _WRITES_RT or opcode == 0x1F or is_from_coprocessor else ()

    def _special(self, word: int, source: int, other: int) -> Effects:
        function, register = word & 0x3F, _register(word >> 11)
        is_sum = function in (0x2D, 0x2F) or (function in (0x21, 0x23) and self.arch.address_size == 4)
        if other == ZERO and (is_sum or function == 0x25):
            return move(register, source)
        if is_sum:
            return (subtract if function & 2 else add)(register, source, other)
        return () if 0x30 <= function <= 0x36 else forget(register)  # those are traps


def _register(field: int) -> int:
    return field & 31 or ZERO


DECODER = MipsDecoder
