"""Runs instructions on symbols: every value is given in terms of the registers at some origin."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from pydwfl.arch.instruction import ZERO, Action, Effects
from pydwfl.arch.rule import CFA, Value

Term: TypeAlias = tuple["int | Term", int]
"""A base plus an offset. The base is a register's value at the origin, or the word then at an address."""


class Machine(NamedTuple):
    """Never changed in place, so that paths can share it."""

    registers: dict[int, Term]
    """The known ones."""
    slots: dict[Term, Term | None]
    """What was stored, by address."""
    reads_origin: bool
    """Loads from other addresses give the word at the origin, rather than an unknown value."""

    @classmethod
    def at_origin(cls, registers: Iterable[int], *, reads_origin: bool) -> "Machine":
        return cls({register: (register, 0) for register in (ZERO, *registers)}, {}, reads_origin)

    def after(self, effects: Effects) -> "Machine":
        machine = self
        for action, register, base, operand in effects:
            registers = machine.registers
            value = None if action is Action.FORGET else registers.get(base)
            if value is not None:
                if action is Action.ADD or action is Action.SUBTRACT:
                    value = _combine(value, registers.get(operand), action)
                else:
                    value = value[0], value[1] + operand
                    if action is Action.LOAD:
                        value = machine.word_at(value)
            if action is Action.STORE:
                machine = machine._stored(value, registers.get(register))
            elif value != registers.get(register) and register != ZERO:
                registers = registers.copy()
                if value is None:
                    del registers[register]
                else:
                    registers[register] = value
                machine = Machine(registers, machine.slots, machine.reads_origin)
        return machine

    def word_at(self, address: Term) -> Term | None:
        if address in self.slots:
            return self.slots[address]
        base = address[0]
        # No frame is more than two loads away: one for the caller's SP, and one from there.
        is_near = base != ZERO if isinstance(base, int) else isinstance(base[0], int)
        return (address, 0) if self.reads_origin and is_near else None

    def _stored(self, address: Term | None, value: Term | None) -> "Machine":
        """A store to an unknown address is taken to spare the saved registers, as sound code does."""
        if address is None:
            return self
        if not self.reads_origin and (value is None or value[0] == ZERO) and address not in self.slots:
            return self
        return Machine(self.registers, {**self.slots, address: value}, self.reads_origin)

    def keeping(self, kept: frozenset[int]) -> "Machine":
        """As a call leaves it."""
        registers = {r: value for r, value in self.registers.items() if r in kept}
        return Machine(registers, self.slots, self.reads_origin)

    def meet(self, other: "Machine") -> "Machine":
        """What holds on both paths; this very object if that is all of it."""
        if self.registers.items() <= other.registers.items() and self.slots.items() <= other.slots.items():
            return self
        registers = dict(self.registers.items() & other.registers.items())
        return Machine(registers, dict(self.slots.items() & other.slots.items()), self.reads_origin)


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
