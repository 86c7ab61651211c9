"""The step from a signal trampoline to the code that the signal interrupted."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.arch import Arch
from pydwfl.arch.rule import Rule, Value
from pydwfl.arch.signals import FrameCandidate, SignalFrame, Trampoline
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.arch.live_frame import LiveFrame
    from pydwfl.unwind.memory import Memory

_REACH = 16  # no trampoline is longer


class _Position(NamedTuple):
    """An instruction of a trampoline at which a thread can be, with the rule that holds there."""

    code: bytes
    distance: int
    """From the start of `code`."""
    rule: Rule


class _UnreadableError(Exception):
    pass


def trampoline_rule(point: CodePoint, is_entry_by_cfi: bool = False) -> Rule | None:
    """The rule for a PC in a sigreturn trampoline, be it the kernel's or the C library's."""
    window, at_pc = _code_around(point)
    if not _any_trampoline(point.arch).search(window):
        return None
    for code, distance, rule in _positions(point.arch, point.is_activation):
        is_there = distance <= at_pc and window.startswith(code, at_pc - distance)
        if is_there and (distance < len(code) or not (is_entry_by_cfi or _is_entry(point))):
            return rule
    return None


def is_near(point: CodePoint, area: range) -> bool:
    """Whether `trampoline_rule` may give a rule for a PC in an area of the point's code, or at its end."""
    before, at_start = _code_around(point._replace(pc=area.start))
    code = before[:at_start] + point.binary.elf.read(area.start, len(area) + _REACH)
    return bool(_any_trampoline(point.arch).search(code))


def rule_for_stack_code(arch: Arch, pc: int, is_activation: bool, memory: "Memory") -> Rule | None:
    """The rule for a PC on the stack, if the kernel wrote a trampoline there."""
    positions = _positions(arch, is_activation)
    return next((p.rule for p in positions if memory.read(pc - p.distance, len(p.code)) == p.code), None)


def rule_from_stack(frame: "LiveFrame") -> Rule | None:
    """The rule for a PC in code that we do not have, if the stack shows that to be a trampoline."""
    if frame.arch.sp not in frame.registers:
        return None
    for layout, popped, rule in _layouts(frame.arch, frame.is_activation):
        if _holds_frame(frame, layout, frame.registers[frame.arch.sp] - popped):
            return rule
    return None


def _code_around(point: CodePoint) -> tuple[bytes, int]:
    """The bytes on either side of the PC, as far as its segment goes, and the PC's index in them."""
    for before in range(_REACH, -1, -1):
        if len(window := point.binary.elf.read(point.pc - before, before + _REACH)) > before:
            return window, before
    return b"", 0


def _is_entry(point: CodePoint) -> bool:
    """Whether a function starts here. If so, a PC just past a trampoline is not taken to be in sigreturn."""
    return point.binary.symbols.at(point.pc) not in (None, point.binary.symbols.at(point.pc - 1))


def _holds_frame(frame: "LiveFrame", layout: SignalFrame, address: int) -> bool:
    arch = frame.arch

    def number(offset: int, size: int) -> int:
        data = frame.read(address + offset, size)
        if data is None:
            raise _UnreadableError
        return int.from_bytes(data, arch.byte_order)

    def saved(offset: int) -> int:
        return number(offset, arch.word_size) & ((1 << 8 * arch.address_size) - 1)

    def is_left_over() -> bool:
        """Whether it is an earlier signal's: a handler returns with the callee-saved registers it got."""
        known = (arch.callee_saved - layout.not_preserved).intersection(frame.registers, layout.saved)
        return frame.is_activation and any(frame.registers[n] != saved(layout.saved[n]) for n in known)

    def interrupted_code() -> bool:
        """After a wild call, the return address is in code though the PC is not."""
        if frame.is_code(saved(layout.saved_pc) & arch.pc_mask):
            return True
        if arch.lr is None:
            return frame.is_code(number(saved(layout.saved[arch.sp]) - address, arch.word_size))
        return arch.lr in layout.saved and frame.is_code(saved(layout.saved[arch.lr]) & arch.pc_mask)

    candidate = FrameCandidate(
        address,
        frame.module,
        frame.pc,
        frame.is_activation,
        frame.registers,
        arch.address_size,
        number,
        saved_sp=lambda: saved(layout.saved[arch.sp]),
    )
    try:
        is_genuine = layout.is_genuine is not None and layout.is_genuine(candidate)
        return is_genuine and not is_left_over() and interrupted_code()
    except _UnreadableError:
        return False


def _stops(trampoline: Trampoline, is_activation: bool) -> Iterator[tuple[int, int]]:
    """For each PC in the trampoline: its distance from the start, and what has been popped by then."""
    passed = trampoline if is_activation else ()
    distances = accumulate((len(instruction.code) for instruction in passed), initial=0)
    return zip(
        distances, accumulate((instruction.sp_change for instruction in passed), initial=0), strict=True
    )


@cache
def _positions(arch: Arch, is_activation: bool) -> list[_Position]:
    """Sorted by distance, so that where two trampolines adjoin, the second's start beats the first's end."""
    positions = [
        _Position(b"".join(step.code for step in trampoline), distance, _rule(arch, layout, popped))
        for layout in arch.signal_frames
        for trampoline in layout.trampolines
        for distance, popped in _stops(trampoline, is_activation)
    ]
    return sorted(positions, key=lambda position: position.distance)


@cache
def _any_trampoline(arch: Arch) -> re.Pattern[bytes]:
    return re.compile(b"|".join({re.escape(position.code) for position in _positions(arch, False)}))


@cache
def _layouts(arch: Arch, is_activation: bool) -> list[tuple[SignalFrame, int, Rule]]:
    return [
        (layout, popped, _rule(arch, layout, popped))
        for layout in arch.signal_frames
        for popped in sorted({n for code in layout.trampolines for _, n in _stops(code, is_activation)})
    ]


def _rule(arch: Arch, layout: SignalFrame, popped: int) -> Rule:
    def saved_at(offset: int) -> Value:
        return Value(arch.sp, offset - popped, load=True)

    restored = tuple((number, saved_at(offset)) for number, offset in sorted(layout.saved.items()))
    return Rule("signal", Value(arch.sp), saved_at(layout.saved_pc), restored)
