"""Finds a frame whose CFA was kept where no sample reaches: in a register that was not sampled, or below SP.

If the frame has a fixed size, the function's instructions give it. Otherwise the stack is searched for an SP
that the prologue saved, as s390x's do, and OpenSSL's before they move it below SP. Frames that have already
returned look the same, so the return address must also follow a direct call of this very function, and only
one such frame may be found.
"""

from pydwfl.arch.compiled import CompiledArch
from pydwfl.native.unwind.walk import Walk
from pydwfl.unwind.steps import code
from pydwfl.unwind.steps.code_point import CodePoint


def seek_frame(walk: Walk, point: CodePoint, cpu: CompiledArch) -> None:
    loads_cfa = walk.sites.native.sites[walk.native.site].shared.rule.cfa.load  # so it has no fixed size
    by_code = None if loads_cfa else code.rule_without_cfi(point)
    if by_code and by_code.cfa.base == cpu.arch.sp and not by_code.cfa.load:
        sp = walk.native.registers.values[cpu.native.sp]
        walk.assume_cfa(sp + by_code.cfa.offset + cpu.arch.cfa_above_sp)
        return
    bias = walk.native.registers.pc - point.pc
    found = [
        cfa
        for cfa, return_address in walk.possible_frames()
        if code.is_called_before(point, (return_address - bias) % (1 << 64))
    ]
    if len(found) == 1:
        walk.assume_cfa(found[0])


def seek_caller_of_leaf(walk: Walk, beyond: CodePoint, cpu: CompiledArch) -> None:
    """For generated code whose frame pointer is still its caller's, and so leads to the return at `beyond`.

    The word that C proposes must be the only return address into the function that is called there, and
    follow a call through a pointer. If that function could have jumped to the generated code, the word might
    be left from an earlier call, so it must be right at SP.
    """
    arch, registers, proposed = cpu.arch, cpu.unpack(walk.native.registers), walk.native.leaf_return_at
    assert arch.frame_pointer is not None  # the step was by it
    if proposed != registers[arch.sp] and code.call_is_computed(beyond):
        return
    bias = walk.native.caller.pc - beyond.pc
    words = map(walk.read_word, range(proposed, registers[arch.frame_pointer], arch.word_size))
    caller, *others = (beyond._replace(pc=((word or 0) - bias) % (1 << 64)) for word in words)

    def is_in_callee(point: CodePoint) -> bool:
        return code.follows_call(point) and code.is_called_before(point, beyond.pc)

    if is_in_callee(caller) and code.call_is_computed(caller) and not any(map(is_in_callee, others)):
        walk.assume_leaf()
