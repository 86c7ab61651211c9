"""What to try at a site whose usual step has failed. C keeps the result only if CFI carries on from it."""

from pydwfl.arch import Arch
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.native.unwind.sites import Fallback
from pydwfl.unwind.steps import code, exits
from pydwfl.unwind.steps.code_point import CodePoint


def plan_fallback(
    arch: Arch, is_mapped: bool, is_generated: bool, point: CodePoint | None, has_cfi: bool
) -> tuple[int, Rule | None]:
    """A `Fallback` and its rule. `point` is None if the code is unknown."""
    if not is_mapped:
        return Fallback.WILD_CALL, _rule_at_entry(arch)
    if not is_generated:
        if point is None:
            return Fallback.NONE, None
        if point.go_function_name:  # Go's steps do not update the frame pointer
            return (Fallback.NONE, None) if has_cfi else (Fallback.BY_CODE, code.rule_without_cfi(point))
        if code.file_code(point).outermost.is_jumped_to_from_entry(point.address):
            return Fallback.ROOT, None
        if has_cfi:
            return Fallback.BY_CODE, code.rule_without_cfi(point)
        if arch.lr is None and exits.leaves_without_frame(point):
            lost = arch.callee_saved - {arch.frame_pointer}
            return Fallback.BY_CODE, _rule_at_entry(arch)._replace(clobbered=lost)
        if arch.lr is None and exits.leaves_by_frame_pointer(point):
            return Fallback.BY_CODE, _rule_by_frame_pointer(arch)
    return Fallback.FRAME_POINTER, _rule_by_frame_pointer(arch)


def _rule_at_entry(arch: Arch) -> Rule:
    """The state that a call leaves, before its target has run an instruction."""
    if arch.lr is not None:
        return Rule("stub", Value(arch.sp), Value(arch.lr), checked=True)
    return Rule("stub", Value(arch.sp, arch.word_size), Value(CFA, -arch.word_size, load=True), checked=True)


def _rule_by_frame_pointer(arch: Arch) -> Rule | None:
    """The caller's frame pointer and the return address are taken to be the frame's top two words."""
    pointer, word = arch.frame_pointer, arch.word_size
    if pointer is None or arch.words_above_frame_pointer is None:
        return None
    return Rule(
        "frame-pointer",
        Value(pointer, arch.words_above_frame_pointer * word),
        Value(CFA, -word, load=True),
        ((pointer, Value(CFA, -2 * word, load=True)),),
        clobbered=arch.callee_saved - {pointer},
        checked=True,
    )
