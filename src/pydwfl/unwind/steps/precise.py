"""Reads what the instruction at a precise event's PC has done to the registers, which are from after it."""

from pydwfl.arch.instruction import Flow
from pydwfl.native.unwind.sites import Outcome
from pydwfl.unwind.steps import code, signal
from pydwfl.unwind.steps.code_point import CodePoint

_BY_FLOW = {
    Flow.NEXT: Outcome.FALLS_THROUGH,
    Flow.SYSCALL: Outcome.FALLS_THROUGH,
    Flow.JUMP: Outcome.JUMPS,
    Flow.TAIL_CALL: Outcome.JUMPS,
    Flow.CALL: Outcome.CALLS,
    Flow.RETURN: Outcome.LEAVES,
    Flow.STOP: Outcome.LEAVES,
}


def outcome_at(point: CodePoint) -> tuple[int, int]:
    """The instruction's `Outcome` and its size."""
    decoder = code.file_code(point).decoder
    size, _, flow, *_ = decoder.decode(point.pc)
    if flow is Flow.SYSCALL and signal.trampoline_rule(point):
        return Outcome.LEAVES, size
    if flow is Flow.NEXT and decoder.fetches_pc(point.pc):
        return Outcome.CALLS, size
    return _BY_FLOW[flow], size
