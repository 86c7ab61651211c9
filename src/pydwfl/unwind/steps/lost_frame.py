"""Finds a frame whose frame pointer was lost, as when a leaf kept it in a register that was not sampled.

If the frame has a fixed size, the function's instructions give it. Otherwise the stack is searched, on CPUs
whose prologues save SP in the frame itself, for a word that points back to its own frame. Frames that have
already returned look the same, so the return address must also follow a direct call of this very function,
and only one such frame may be found.
"""

from pydwfl.arch.compiled import CompiledArch
from pydwfl.native.unwind.walk import Walk
from pydwfl.unwind.steps import code
from pydwfl.unwind.steps.code_point import CodePoint


def seek_frame(walk: Walk, point: CodePoint, cpu: CompiledArch) -> None:
    by_code = code.rule_without_cfi(point)
    if by_code and by_code.cfa.base == cpu.arch.sp and not by_code.cfa.load:
        sp = walk.native.registers.values[cpu.native.sp]
        walk.assume_cfa(sp + by_code.cfa.offset + cpu.arch.cfa_above_sp)
        return
    function = point.binary.symbols.at(point.address)
    if function is None:
        return
    bias, found = walk.native.registers.pc - point.pc, []
    for cfa, return_address in walk.possible_frames():
        caller = point._replace(pc=(return_address - bias) % (1 << 64), is_activation=False)
        if code.function_called(caller) == function.start:
            found.append(cfa)
    if len(found) == 1:
        walk.assume_cfa(found[0])
