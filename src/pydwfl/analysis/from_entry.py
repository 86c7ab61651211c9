"""Follows a function from its entry, to learn where the caller's registers are at each instruction."""

from collections import deque

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.arch.instruction import RETURN_ADDRESS, Flow
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.arch.symbolic import SymbolicState, Term
from pydwfl.tables import cached_property

_MAX_STEPS = 60_000


class _ContradictionError(Exception):
    """The code does not behave as a function entered here would, or is too long to follow."""


class FunctionFrames:
    """The state that holds on every path from a function's entry to each instruction.

    `is_guess` says that no symbol confirms the entry. Switch tables are not followed.
    """

    def __init__(self, control_flow: ControlFlow, entry: int, extent: range, *, is_guess: bool) -> None:
        self._control_flow = control_flow
        self._arch = arch = control_flow.arch
        self._extent = extent
        self._steps = 0
        self._has_passed_call = False
        self._states: dict[int, SymbolicState] = {}
        self._calls: deque[int] = deque()
        self._call_ending_at: dict[int, int] = {}
        state = SymbolicState.at_origin(control_flow.kept_by_calls, reads_origin=False)
        self._return_address: Term = (RETURN_ADDRESS, 0)
        if arch.lr is None:
            state.slots[arch.sp, 0] = self._return_address
        else:
            state.registers[arch.lr] = self._return_address
        self._pushed_by_call = arch.word_size if arch.lr is None else 0

        certain: dict[int, SymbolicState] = {}
        try:
            self._propagate(entry, state)
            if not is_guess:
                certain = self._states.copy()
            elif not all(self.rule(call, in_call=True) for call in self._calls):
                raise _ContradictionError
            while self._calls:
                self._resume(self._calls.popleft())
        except _ContradictionError:
            # Either the entry was wrong or some call does not return, and we cannot tell which call.
            self._states = certain

    def __contains__(self, address: int) -> bool:
        return address in self._states

    @cached_property
    def aligns_its_calls(self) -> bool:
        """Whether SP has the ABI's alignment at each call. If not, the true entry probably lies earlier."""
        decoder = self._control_flow.decoder
        calls = (state for address, state in self._states.items() if decoder.at(address).flow is Flow.CALL)
        in_doubt = (state for state in calls if not self._has_frame_record(state))
        pointers = filter(None, (state.registers.get(self._arch.sp) for state in in_doubt))
        return all((offset - self._pushed_by_call) % decoder.frame_alignment == 0 for _, offset in pointers)

    def _has_frame_record(self, state: SymbolicState) -> bool:
        """Whether the frame pointer was pushed first and points at its own slot.

        That confirms the entry of a function whose calls are not aligned, as V8's are not.
        """
        pointer, record = self._arch.frame_pointer, (self._arch.sp, -self._arch.word_size)
        if self._arch.lr is not None or pointer is None:
            return False
        return state.registers.get(pointer) == record and state.slots.get(record) == (pointer, 0)

    def _resume(self, call: int) -> None:
        """Continues after a call. This is done last, so a branch to the same code takes precedence."""
        instruction = self._control_flow.decoder.at(call)
        state = self._states[call].after(instruction.effects).keeping(self._control_flow.kept_by_calls)
        following, sp = call + instruction.size, self._arch.sp
        known = self._states.get(following)
        if known and sp in known.registers and not self._holds_frame(state, known):
            return
        # With a link register, falling into another function can be detected without reading the callee.
        if (self._control_flow.may_return if self._arch.lr is None else self._control_flow.code_follows)(
            call
        ):
            self._has_passed_call = True
            self._propagate(following, state)

    def _check_join(self, one: SymbolicState, other: SymbolicState) -> None:
        """Rejects paths that join with different SPs and no frame pointer: a callee popped arguments."""
        sp, frame_pointer = self._arch.sp, self._arch.frame_pointer
        if sp in one.registers and sp in other.registers and one.registers[sp] != other.registers[sp]:
            has_frame_pointer = frame_pointer is not None and one.registers.get(frame_pointer, (0,))[0] == sp
            if self._arch.lr is None and self._has_passed_call and not has_frame_pointer:
                raise _ContradictionError

    def _holds_frame(self, one: SymbolicState, other: SymbolicState) -> bool:
        """Whether some register leads to the same frame on both paths."""
        shared = one.registers.items() & other.registers.items()
        return any(value[0] == self._arch.sp for _, value in shared)

    def _propagate(self, address: int, state: SymbolicState) -> None:
        states, at, pending = self._states, self._control_flow.decoder.at, [(address, state)]
        while pending:
            address, state = pending.pop()
            while address in self._extent:
                if (known := states.get(address)) is not None:
                    self._check_join(known, state)
                    state = known.meet(state)
                    if state is known:
                        break
                self._steps += 1
                if self._steps > _MAX_STEPS:
                    raise _ContradictionError
                states[address] = state
                size, effects, flow, target, conditional, if_taken = at(address)
                state = state.after(effects)
                if flow is not Flow.NEXT and flow is not Flow.SYSCALL:
                    if flow is Flow.CALL:
                        self._calls.append(address)
                        self._call_ending_at[address + size] = address
                    elif flow is Flow.JUMP and target is not None:
                        pending.append((target, state.after(if_taken)))
                    elif flow is not Flow.STOP:
                        self._check_exit(state.after(if_taken), flow)
                    if not conditional:
                        break
                address += size

    def _check_exit(self, state: SymbolicState, flow: Flow) -> None:
        sp = state.registers.get(self._arch.sp)
        if sp is None or sp[0] != self._arch.sp:
            return
        if flow is Flow.JUMP:
            is_sound = sp[1] <= 0
        else:
            return_address = state.registers.get(RETURN_ADDRESS)
            is_sound = sp[1] == self._pushed_by_call and return_address == self._return_address
        if not is_sound:
            raise _ContradictionError

    def rule(self, address: int, *, in_call: bool = False) -> Rule | None:
        """The rule before the instruction at `address`; with `in_call`, while the call there is running."""
        if in_call:  # read backwards from its return address, a call may have lost a prefix
            address = self._call_ending_at.get(address + self._control_flow.decoder.at(address).size, address)
        state, arch = self._states.get(address), self._arch
        if state is None:
            return None
        if in_call:
            effects = self._control_flow.decoder.at(address).effects
            state = state.after(effects).keeping(self._control_flow.kept_by_calls)
        offsets = {r: offset for r, (base, offset) in state.registers.items() if base == arch.sp}
        # The frame pointer goes first, since it stays right when a callee pops its own arguments.
        preferred = (arch.frame_pointer if arch.lr is None else arch.sp, arch.sp, *sorted(offsets))
        base = next((register for register in preferred if register in offsets), None)
        return_address = self._find(state, self._return_address, arch.lr)
        if base is None or return_address is None:
            return None
        found = {register: self._find(state, (register, 0), register) for register in arch.callee_saved}
        return Rule(
            "stub",
            Value(base, self._pushed_by_call - offsets[base]),
            return_address,
            tuple((r, value) for r, value in sorted(found.items()) if value and value != Value(r)),
            frozenset(register for register, value in found.items() if value is None),
        )

    def _find(self, state: SymbolicState, wanted: Term, home: int | None) -> Value | None:
        """Where the caller's value `wanted` now lies. `home` is the register that it arrived in."""
        sp = self._arch.sp
        # Of several copies, the highest is the prologue's; others are arguments that a callee may change.
        saves = [at for (base, at), held in state.slots.items() if held == wanted and base == sp]
        is_popped = saves and sp in state.registers and max(saves) < state.registers[sp][1]
        if home is not None and state.registers.get(home) == wanted and (is_popped or not saves):
            return Value(home)
        if saves:
            return Value(CFA, max(saves) - self._pushed_by_call, load=True)
        holders = (register for register, held in state.registers.items() if held == wanted)
        return next((Value(register) for register in holders if register >= 0), None)
