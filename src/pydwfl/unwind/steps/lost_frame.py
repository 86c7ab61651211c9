"""Finds a frame whose frame pointer was lost, as when a leaf kept it in a register that was not sampled.

The function's code tells a frame of fixed size. One of variable size can be told, where prologues save SP
in the frame itself, by a word that points back to it. Dead frames look the same, so its return address must
also follow a direct call of this very function, and only one such frame may be in sight.
"""

from pydwfl.arch.compiled import CompiledArch
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.unwind.steps import code as code_step
from pydwfl.unwind.steps.code_point import CodePoint


def seek_frame(walk: CData, place: CodePoint, cpu: CompiledArch) -> None:
    by_code = code_step.rule_without_cfi(place)
    if by_code and by_code.cfa.base == cpu.arch.sp and not by_code.cfa.load:
        sp = walk.registers.values[cpu.native.sp]
        lib.pd_walk_assume_cfa(walk, (sp + by_code.cfa.offset + cpu.arch.cfa_above_sp) % (1 << 64))
        return
    function = place.binary.symbols.at(place.pc - (not place.is_activation))
    if function is None:
        return
    bias, return_address = walk.registers.pc - place.pc, ffi.new("uint64_t *")
    found, cfa = [], 0
    while cfa := lib.pd_walk_seek_frame(walk, cfa, return_address):
        caller = place._replace(pc=(return_address[0] - bias) % (1 << 64), is_activation=False)
        if code_step.function_called(caller) == function.start:
            found.append(cfa)
    if len(found) == 1:
        lib.pd_walk_assume_cfa(walk, found[0])
