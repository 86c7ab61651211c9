"""Proposes entry points for a function that has no symbol. `FunctionFrames` then checks each."""

from bisect import bisect_right
from collections.abc import Iterator

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.arch.instruction import Action, Flow, Instruction

_CHUNK = 1 << 13  # code is searched for calls in pieces of this size
_PROLOGUE_REACH, _PATTERN_REACH = 1 << 13, 1 << 15
_LONGEST_PROLOGUE = 24  # instructions before the one that allocates the frame


class EntryFinder:
    def __init__(self, control_flow: ControlFlow) -> None:
        self._control_flow = control_flow
        self._decoder = control_flow.decoder
        self._arch = control_flow.arch
        self._searched: set[int] = set()
        self._called: list[int] = []

    def called_before(self, address: int, reach: int) -> int | None:
        """The nearest function at or below an address that is called from within `reach` bytes of it."""
        code = self._decoder.image.code_around(address & self._arch.pc_mask)
        low, high = max(address - reach, code.start), min(address + reach, code.stop)
        found: set[int] = set()
        for chunk in range(low - low % _CHUNK, high, _CHUNK):
            start = max(chunk, code.start)
            if start not in self._searched:
                self._searched.add(start)
                found.update(self._decoder.call_targets(range(start, min(chunk + _CHUNK, code.stop))))
        if found:
            self._called = sorted(found.union(self._called))
        index = bisect_right(self._called, address)
        return self._called[index - 1] if index else None

    def prologues_before(self, address: int) -> Iterator[int]:
        """Likely prologues, nearest first. These find the functions that are only called through pointers."""
        if self._arch.lr is None:
            start = max(address - _PATTERN_REACH, self._decoder.image.code_around(address).start)
            yield from reversed(self._decoder.prologues(range(start, address + 4)))
            return
        for candidate in range(address, address - _PROLOGUE_REACH, -self._decoder.alignment):
            if self._decoder.at(candidate).lowers(self._arch.sp) and (run := self._run_up_to(candidate)):
                start = next(each for each in run if self._builds_frame(self._decoder.at(each)))
                if self._control_flow.needs_link_register(start):
                    yield start

    def _run_up_to(self, last: int) -> list[int]:
        """The straight-line instructions that end with `last`; none if `last` is in mid-instruction."""
        decoder = self._decoder
        address = last - 4 * _LONGEST_PROLOGUE
        run: list[int] = []
        while address < last:
            instruction = decoder.at(address)
            if decoder.is_constant(address):
                address, run = address + 4, []
                continue
            run = [*run, address] if instruction.flow is Flow.NEXT or instruction.conditional else []
            address += instruction.size or decoder.alignment
        return [*run, last] if address == last else []

    def _builds_frame(self, instruction: Instruction) -> bool:
        """Some ABIs save registers before the frame is allocated: below SP, or in the caller's frame."""
        arch = self._arch
        return instruction.lowers(arch.sp) or any(
            (action, base) == (Action.MOVE, arch.lr)
            or ((action, base) == (Action.STORE, arch.sp) and offset < arch.cfa_above_sp)
            for action, _, base, offset in instruction.effects
        )
