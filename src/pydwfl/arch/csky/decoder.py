"""C-SKY instructions. Only their control flow is read: enough to check calls, but not to derive rules."""

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import STOP, Flow, Instruction, forget, signed

_TRAP = 0xC0002020
_WIDE_BRANCHES = frozenset({0xE820, 0xE840, 0xE860, 0xE900, 0xE920, 0xE940, 0xE960, 0xE980, 0xE9A0})


class CskyDecoder(Decoder):
    call_sizes = (4, 2)
    alignment = 2

    def clone_patterns(self) -> list[tuple[bytes, int]]:
        return [(b"\x07\xea\xdc\x00", 0), (b"\xdc\x37", 0)]  # movi r7, 220

    def decode(self, address: int) -> Instruction:
        first = self.number(address, 2)
        wide = first >> 14 == 3
        instruction = _wide(address, first, self.number(address + 2, 2)) if wide else _narrow(address, first)
        return instruction._replace(effects=forget(self.arch.sp))


def _narrow(address: int, half: int) -> Instruction:
    if 1 <= half >> 10 <= 3:
        return Instruction(2, (), Flow.JUMP, address + 2 * signed(half, 10), conditional=half >> 10 != 1)
    if half == 0x783C or half & 0xFFE0 == 0x1480:  # rts, pop
        return Instruction(2, (), Flow.RETURN)
    if half & 0xFFC3 in (0x7800, 0x7BC1):  # jmp, jsr
        return Instruction(2, (), Flow.CALL if half & 1 else Flow.JUMP)
    return Instruction(2) if half else STOP


def _wide(address: int, first: int, second: int) -> Instruction:
    kind = first & 0xFFE0
    if first >> 10 == 0xE000 >> 10:  # bsr, which may only be reading the PC
        distance = 2 * signed(first << 16 | second, 26)
        return Instruction(4) if distance == 4 else Instruction(4, (), Flow.CALL, address + distance)
    if kind == 0xE800 or kind in _WIDE_BRANCHES:
        return Instruction(4, (), Flow.JUMP, address + 2 * signed(second, 16), conditional=kind != 0xE800)
    flows = {0xE8E0: Flow.CALL, 0xEAE0: Flow.CALL, 0xE8C0: Flow.JUMP, 0xEAC0: Flow.JUMP, 0xEBC0: Flow.RETURN}
    return Instruction(4, (), Flow.SYSCALL if first << 16 | second == _TRAP else flows.get(kind, Flow.NEXT))


DECODER = CskyDecoder
