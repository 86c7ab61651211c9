"""Executes instructions symbolically: values are given in terms of the registers at an origin."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from pydwfl.arch.instruction import ZERO, Action, Effects
from pydwfl.arch.rule import CFA, Value

# Looking up a member of an Enum is slow.
_LOAD, _STORE, _ADD, _SUBTRACT, _FORGET = (
    Action.LOAD,
    Action.STORE,
    Action.ADD,
    Action.SUBTRACT,
    Action.FORGET,
)

Term: TypeAlias = tuple["int | Term", int]
"""A base plus an offset. The base is a register's value at the origin, or the word then at an address."""


class SymbolicState(NamedTuple):
    """The registers and stack slots at one point. Never changed in place, so that paths can share it."""

    registers: dict[int, Term]
    """Only the registers whose values are known."""
    slots: dict[Term, Term | None]
    """What was stored, by address."""
    reads_origin: bool
    """Loads from other addresses give the word at the origin, rather than an unknown value."""

    @classmethod
    def at_origin(cls, registers: Iterable[int], *, reads_origin: bool) -> "SymbolicState":
        return cls({register: (register, 0) for register in (ZERO, *registers)}, {}, reads_origin)

    def after(self, effects: Effects) -> "SymbolicState":
        state = self
        for action, register, base, operand in effects:
            registers = state.registers
            value = None if action is _FORGET else registers.get(base)
            if value is not None:
                if action is _ADD or action is _SUBTRACT:
                    value = _combine(value, registers.get(operand), action)
                else:
                    value = value[0], value[1] + operand
                    if action is _LOAD:
                        value = state.word_at(value)
            if action is _STORE:
                state = state._stored(value, registers.get(register))
            elif value != registers.get(register) and register != ZERO:
                registers = registers.copy()
                if value is None:
                    del registers[register]
                else:
                    registers[register] = value
                state = tuple.__new__(SymbolicState, (registers, *state[1:]))  # the constructor is slower
        return state

    def word_at(self, address: Term) -> Term | None:
        if address in self.slots:
            return self.slots[address]
        base = address[0]
        # No frame is more than two loads away: one for the caller's SP, and one from there.
        is_near = base != ZERO if isinstance(base, int) else isinstance(base[0], int)
        return (address, 0) if self.reads_origin and is_near else None

    def _stored(self, address: Term | None, value: Term | None) -> "SymbolicState":
        """A store to an unknown address is assumed to miss the saved registers, as in correct code."""
        if address is None:
            return self
        if not self.reads_origin and (value is None or value[0] == ZERO) and address not in self.slots:
            return self
        return SymbolicState(self.registers, {**self.slots, address: value}, self.reads_origin)

    def keeping(self, kept: frozenset[int]) -> "SymbolicState":
        """The state after a call that preserves only the registers in `kept`."""
        registers = {r: value for r, value in self.registers.items() if r in kept}
        return SymbolicState(registers, self.slots, self.reads_origin)

    def meet(self, other: "SymbolicState") -> "SymbolicState":
        """What holds on both paths. Returns `self` if nothing is lost."""
        if self.registers.items() <= other.registers.items() and self.slots.items() <= other.slots.items():
            return self
        registers = dict(self.registers.items() & other.registers.items())
        return SymbolicState(registers, dict(self.slots.items() & other.slots.items()), self.reads_origin)


def as_value(term: Term, cfa: Term | None) -> Value | None:
    """A term as part of a rule, with loads counted from the CFA where they can be."""
    base, offset = term
    if isinstance(base, int):
        return None if base == ZERO else Value(base, offset)
    if offset:
        return None
    if cfa and base[0] == cfa[0]:
        return Value(CFA, base[1] - cfa[1], load=True)
    return Value(base[0], base[1], load=True) if isinstance(base[0], int) else None


def _combine(left: Term, right: Term | None, action: Action) -> Term | None:
    if right is None:
        return None
    if right[0] == ZERO:
        return left[0], left[1] + (right[1] if action is Action.ADD else -right[1])
    return (right[0], left[1] + right[1]) if left[0] == ZERO and action is Action.ADD else None
