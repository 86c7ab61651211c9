"""The step from a signal trampoline to the code that the signal interrupted."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.arch.rule import Rule, Value
from pydwfl.arch.signals import FrameCandidate, SignalFrame, Trampoline
from pydwfl.unwind.memory import Memory
from pydwfl.unwind.steps.code_point import CodePoint, KernelPageFrame

_REACH = 16  # no trampoline is longer


class _Position(NamedTuple):
    """Somewhere that a thread can be in a trampoline."""

    code: bytes
    distance: int
    """From the start of `code`."""
    rule: Rule


class _UnreadableError(Exception):
    pass


def trampoline_rule(place: CodePoint, is_entry_by_cfi: bool = False) -> Rule | None:
    """The rule for a PC whose code is a sigreturn trampoline, whoever supplied it."""
    window, at_pc = _code_around(place)
    for code, distance, rule in _positions(place.arch, place.is_activation):
        is_there = distance <= at_pc and window.startswith(code, at_pc - distance)
        if is_there and (distance < len(code) or not (is_entry_by_cfi or _is_entry(place))):
            return rule
    return None


def rule_for_stack_code(arch: Arch, pc: int, is_activation: bool, memory: Memory) -> Rule | None:
    """The rule for a PC on the stack, if the kernel wrote a trampoline there."""
    positions = _positions(arch, is_activation)
    return next((p.rule for p in positions if memory.read(pc - p.distance, len(p.code)) == p.code), None)


def rule_from_stack(cursor: KernelPageFrame) -> Rule | None:
    """The rule for a PC in code that we do not have, if the stack shows that to be a trampoline."""
    if cursor.arch.sp not in cursor.registers:
        return None
    for layout, popped, rule in _layouts(cursor.arch, cursor.is_activation):
        if _holds_frame(cursor, layout, cursor.registers[cursor.arch.sp] - popped):
            return rule
    return None


def _code_around(place: CodePoint) -> tuple[bytes, int]:
    """The bytes on either side of the PC, as far as its segment goes, and the PC's index in them."""
    for before in range(_REACH, -1, -1):
        if len(window := place.binary.elf.read(place.pc - before, before + _REACH)) > before:
            return window, before
    return b"", 0


def _is_entry(place: CodePoint) -> bool:
    """A thread in the system call has its PC past the trampoline, where another function may start."""
    return place.binary.symbols.at(place.pc) not in (None, place.binary.symbols.at(place.pc - 1))


def _holds_frame(cursor: KernelPageFrame, layout: SignalFrame, address: int) -> bool:
    arch = cursor.arch

    def number(offset: int, size: int) -> int:
        data = cursor.read(address + offset, size)
        if data is None:
            raise _UnreadableError
        return int.from_bytes(data, arch.byte_order)

    def saved(offset: int) -> int:
        return number(offset, arch.word_size) & ((1 << 8 * arch.address_size) - 1)

    def is_left_over() -> bool:
        """A handler hands back the callee-saved registers that it got, which are those in a live frame."""
        known = (arch.callee_saved - layout.not_preserved).intersection(cursor.registers, layout.saved)
        return cursor.is_activation and any(cursor.registers[n] != saved(layout.saved[n]) for n in known)

    candidate = FrameCandidate(
        address,
        cursor.module,
        cursor.pc,
        cursor.is_activation,
        cursor.registers,
        arch.address_size,
        number,
        saved_sp=lambda: saved(layout.saved[arch.sp]),
    )
    try:
        is_genuine = layout.is_genuine is not None and layout.is_genuine(candidate)
        return is_genuine and not is_left_over() and cursor.is_code(saved(layout.saved_pc) & arch.pc_mask)
    except _UnreadableError:
        return False


def _stops(trampoline: Trampoline, is_activation: bool) -> Iterator[tuple[int, int]]:
    """For each place that the PC can be: its distance from the start, and what has been popped by then."""
    passed = trampoline if is_activation else ()
    distances = accumulate((len(instruction.code) for instruction in passed), initial=0)
    return zip(
        distances, accumulate((instruction.sp_change for instruction in passed), initial=0), strict=True
    )


@cache
def _positions(arch: Arch, is_activation: bool) -> list[_Position]:
    """Nearest the start first, for where one trampoline directly follows another."""
    positions = [
        _Position(b"".join(step.code for step in trampoline), distance, _rule(arch, layout, popped))
        for layout in arch.signal_frames
        for trampoline in layout.trampolines
        for distance, popped in _stops(trampoline, is_activation)
    ]
    return sorted(positions, key=lambda position: position.distance)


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
