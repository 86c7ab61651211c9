"""Follows code onward from an instruction, until it returns or comes to a point whose rule is known."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.arch import Arch
from pydwfl.arch.instruction import RETURN_ADDRESS, Flow, move
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.arch.symbolic import SymbolicState, Term, as_value

_MAX_STEPS = 3000
_LONG_SEARCH = 500  # the calls that a longer search passed in vain are not passed again
_MAX_FRAME = 1 << 28

KnownRules = Callable[[int], Rule | None]


class ReturnSearch:
    """One search for a path to a return. Any path will do, since all of them tear down the same frame.

    A path without calls proves its rule. A path through a call assumes that the call returns.
    """

    def __init__(
        self,
        control_flow: ControlFlow,
        known: KnownRules,
        dead_ends: set[int] | None,
        *,
        is_strict: bool = False,
    ) -> None:
        """The search passes calls only if given `dead_ends`, the calls that led nowhere; it adds to them.

        A strict search also stops at system calls, and accepts no exit but an ordinary return. It follows
        the first case of a switch, if the decoder can find that.
        """
        self._is_strict = is_strict
        self._control_flow = control_flow
        self._arch = control_flow.arch
        self._known = known
        self._dead_ends = dead_ends
        self._passed: list[int] = []
        self._sp_at: dict[int, Term | None] = {}
        self._sp_varies = False
        self._paths: deque[tuple[int, SymbolicState, SymbolicState | None]] = deque()
        """An address, the state there, and the state at the first call on the way if there was one."""

    def run(self, address: int) -> Rule | None:
        return next(self.rules(address), None)

    def rules(self, address: int) -> Iterator[Rule]:
        self._paths.append((address, _origin(self._arch), None))
        while self._paths:
            if rule := self._follow(*self._paths.popleft()):
                yield rule
        if self._dead_ends is not None and len(self._sp_at) > _LONG_SEARCH:
            self._dead_ends.update(self._passed)

    def _follow(self, address: int, state: SymbolicState, at_call: SymbolicState | None) -> Rule | None:
        control_flow, sp_at, sp = self._control_flow, self._sp_at, self._arch.sp
        while address not in sp_at:
            if len(sp_at) > _MAX_STEPS:
                return None
            sp_at[address] = state.registers.get(sp)
            if known := self._known(address):
                return self._rule(_apply(known, state, sp), state, at_call)
            instruction = control_flow.decoder.at(address)
            size, effects, flow, target, conditional, if_taken = instruction
            state = state.after(effects) if effects else state
            if flow is Flow.NEXT:
                address += size
                continue
            if flow is Flow.JUMP and target is None and self._is_strict:
                target = control_flow.decoder.first_case(address)
            if flow is Flow.JUMP and target is not None:
                taken = state.after(if_taken)
                if not conditional or target <= address:
                    # Loops go first, so that one which moves SP is noticed before the way out is taken.
                    if conditional:
                        self._paths.appendleft((address + size, state, at_call))
                    address, state = target, taken
                    continue
                self._paths.appendleft((target, taken, at_call))
            elif flow is Flow.CALL:
                if self._passes(address):
                    self._paths.append(
                        (address + size, state.keeping(control_flow.kept_by_calls), at_call or state)
                    )
            elif self._is_strict and (
                flow is not Flow.RETURN or control_flow.decoder.pops_arguments(address)
            ):
                return None
            elif instruction.leaves or flow is Flow.JUMP:
                final = self._tail_call(state) if flow is Flow.JUMP else state.after(if_taken)
                if final and (rule := self._rule(final, state, at_call)):
                    return rule
            elif flow is Flow.SYSCALL and control_flow.ends_function(address, address + size):
                return None
            if not (conditional or flow is Flow.SYSCALL):
                return None
            address += size
        before, now = sp_at[address], state.registers.get(sp)
        if before and before != now:
            self._sp_varies = True
        return None

    def _passes(self, call: int) -> bool:
        if self._dead_ends is None or call in self._dead_ends or not self._control_flow.may_return(call):
            return False
        self._passed.append(call)
        return True

    def _tail_call(self, state: SymbolicState) -> SymbolicState | None:
        """The state after a computed jump that is a tail call: one after a pop of the link register."""
        if self._arch.lr is None:
            return None
        link, sp = state.registers.get(self._arch.lr), state.registers.get(self._arch.sp)
        if link and sp and not isinstance(slot := link[0], int) and slot[0] == sp[0] and slot[1] < sp[1]:
            return state.after(move(RETURN_ADDRESS, self._arch.lr))
        return None

    def _rule(self, final: SymbolicState, path: SymbolicState, at_call: SymbolicState | None) -> Rule | None:
        """Turns the caller's registers into a rule, if they make sense as one."""
        arch = self._arch
        caller_sp = final.registers.get(arch.sp)
        cfa = caller_sp and as_value(caller_sp, None)
        if not caller_sp or not cfa:
            return None
        found = {
            register: as_value(term, caller_sp) if (term := final.registers.get(register)) else None
            for register in (RETURN_ADDRESS, *sorted(arch.callee_saved))
        }
        if cfa.base != arch.sp:
            # The rest of a prologue stores relative to SP, so we cannot tell which slots are filled yet.
            stored = {
                v[0] for at, v in (at_call or path).slots.items() if v and at[0] == arch.sp and not v[1]
            }
            if arch.lr in stored or (cfa.load and stored):
                return None
            found |= {r: None for r in arch.callee_saved if r in stored and found[r] != Value(r)}
        return_address = found.pop(RETURN_ADDRESS)
        if not return_address or not self._is_frame(cfa, return_address, at_call):
            return None
        return Rule(
            "stub",
            cfa,
            return_address,
            tuple(
                (register, value) for register, value in found.items() if value and value != Value(register)
            ),
            frozenset(register for register, value in found.items() if value is None),
        )

    def _is_frame(self, cfa: Value, return_address: Value, at_call: SymbolicState | None) -> bool:
        arch = self._arch
        if return_address.load and return_address.base not in (CFA, arch.sp, cfa.base):
            return False  # as in longjmp, which goes to no caller
        if not return_address.load and (return_address.offset or return_address.base == arch.sp):
            return False
        if not return_address.load and arch.lr is None and cfa != Value(arch.sp):
            return False  # it overwrites the top of the stack, to jump by returning
        if cfa.load:
            return cfa.base in self._control_flow.kept_by_calls
        if cfa.base != arch.sp:
            return True
        if self._sp_varies or not 0 <= cfa.offset < _MAX_FRAME:
            return False
        sp = at_call and at_call.registers.get(arch.sp)
        return not sp or (cfa.offset - sp[1]) % self._control_flow.decoder.frame_alignment == 0


@cache
def _origin(arch: Arch) -> SymbolicState:
    return SymbolicState.at_origin(arch.register_names.values(), reads_origin=True)


def _apply(rule: Rule, state: SymbolicState, sp: int) -> SymbolicState:
    """The caller's registers, given a state and the rule that holds at that point."""
    sources = dict(state.registers)

    def evaluate(value: Value) -> Term | None:
        base = sources.get(value.base)
        term = base and (base[0], base[1] + value.offset)
        return state.word_at(term) if term and value.load else term

    if cfa := evaluate(rule.cfa):
        sources[CFA] = cfa
    changed = {sp: cfa, RETURN_ADDRESS: evaluate(rule.return_address), **dict.fromkeys(rule.clobbered)}
    changed |= {register: evaluate(value) for register, value in rule.restored}
    registers = {register: term for register, term in (state.registers | changed).items() if term}
    return state._replace(registers=registers)
