"""Finds an x86 frame from how its code leaves it, where the return itself cannot be followed.

V8's builtins move their arguments and return address about, and leave by a computed jump.
"""

from collections.abc import Iterator

from pydwfl.arch.instruction import Action, Flow, Instruction, load, move
from pydwfl.unwind.steps import code
from pydwfl.unwind.steps.code_point import CodePoint

_MOST_INSTRUCTIONS = 256


def leaves_without_frame(point: CodePoint) -> bool:
    """Whether a computed jump comes next, which some path from the function's entry reaches without a frame.

    The jump's target can then find the return address only at SP, on every path.
    """
    function = point.binary.symbols.at(point.pc)
    # A cold part is entered by a jump, with the frame already built.
    if not point.is_activation or function is None or ".cold" in function.name:
        return False
    frameless = dict(_reached(point, function.start, (point.arch.sp, point.arch.frame_pointer)))
    address = point.pc
    while address in frameless and frameless[address].flow is Flow.NEXT:
        address += frameless[address].size
    return address in frameless and (frameless[address].flow, frameless[address].target) == (Flow.JUMP, None)


def leaves_by_frame_pointer(point: CodePoint) -> bool:
    """Whether the code goes on to set SP to the frame pointer, and to pop its caller's."""
    sp, pointer, word = point.arch.sp, point.arch.frame_pointer, point.arch.word_size
    if pointer is None:
        return False
    at, pop = code.file_code(point).decoder.at, move(sp, sp, word) + load(pointer, sp, -word)
    return any(
        instruction.effects == move(sp, pointer) and at(address + instruction.size).effects == pop
        for address, instruction in _reached(point, point.pc, (pointer,))
    )


def _reached(point: CodePoint, start: int, kept: tuple[int | None, ...]) -> Iterator[tuple[int, Instruction]]:
    """The instructions on the paths from `start` that make no call and write none of the `kept` registers."""
    at, addresses = code.file_code(point).decoder.at, [start]
    for address in addresses:
        size, effects, flow, target, conditional, _ = instruction = at(address)
        is_harmless = all(each.register not in kept or each.action is Action.STORE for each in effects)
        if is_harmless and flow in (Flow.NEXT, Flow.JUMP) and len(addresses) < _MOST_INSTRUCTIONS:
            yield address, instruction
            onward = address + size if conditional or flow is Flow.NEXT else None, target
            addresses += [each for each in onward if each is not None and each not in addresses]
