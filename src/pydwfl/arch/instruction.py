"""An instruction of any CPU, reduced to what matters for unwinding. Registers go by DWARF number."""

from enum import Enum, auto
from typing import NamedTuple

ZERO = -2
"""A register that always holds zero, so that a constant is an offset from it."""
SCRATCH = -3
"""A register that holds a word on its way between memory and the stack."""
RETURN_ADDRESS = -4
"""A register that an instruction which leaves the function sets to where the caller resumes.

It has the lowest number of all, from which masks of registers count their bits.
"""


class Action(Enum):
    MOVE = auto()
    LOAD = auto()
    STORE = auto()
    ADD = auto()
    SUBTRACT = auto()
    FORGET = auto()


class Effect(NamedTuple):
    action: Action
    register: int
    base: int = ZERO
    operand: int = 0
    """A second register for ADD and SUBTRACT, else an offset from `base`."""


Effects = tuple[Effect, ...]


def move(register: int, base: int, offset: int = 0) -> Effects:
    return (Effect(Action.MOVE, register, base, offset),)


def load(register: int, base: int, offset: int = 0) -> Effects:
    """Loads a whole register. A narrower load is a `forget`."""
    return (Effect(Action.LOAD, register, base, offset),)


def store(register: int, base: int, offset: int = 0) -> Effects:
    """Stores a whole register. A narrower store never saves one, and is left out."""
    return (Effect(Action.STORE, register, base, offset),)


def add(register: int, left: int, right: int) -> Effects:
    return (Effect(Action.ADD, register, left, right),)


def subtract(register: int, left: int, right: int) -> Effects:
    return (Effect(Action.SUBTRACT, register, left, right),)


def forget(*registers: int) -> Effects:
    """The registers get values that we do not follow."""
    return tuple([Effect(Action.FORGET, register) for register in registers])


def load_several(registers: list[int], base: int, offset: int, width: int) -> Effects:
    """Loads registers from consecutive words. The base may be among them, so it is loaded last."""
    loads = [Effect(Action.LOAD, register, base, offset + n * width) for n, register in enumerate(registers)]
    return tuple(sorted(loads, key=lambda effect: effect.register == base))


def store_several(registers: list[int], base: int, offset: int, width: int) -> Effects:
    return tuple(
        Effect(Action.STORE, register, base, offset + n * width) for n, register in enumerate(registers)
    )


class Flow(Enum):
    NEXT = auto()
    JUMP = auto()
    """Without a target it may be a switch or a tail call."""
    CALL = auto()
    RETURN = auto()
    TAIL_CALL = auto()
    """A jump that is sure to enter another function, as a PLT stub's is."""
    SYSCALL = auto()
    STOP = auto()
    """A trap, or bytes that we do not understand."""


class Instruction(NamedTuple):
    size: int
    effects: Effects = ()
    flow: Flow = Flow.NEXT
    target: int | None = None
    conditional: bool = False
    """Control may also pass straight to the next instruction."""
    if_taken: Effects = ()
    """What happens, after `effects`, only when control is transferred."""

    @property
    def leaves(self) -> bool:
        return self.flow is Flow.RETURN or self.flow is Flow.TAIL_CALL

    def writes(self, register: int) -> bool:
        return any(each.register == register and each.action is not Action.STORE for each in self.effects)

    def lowers(self, register: int) -> bool:
        """Whether the instruction subtracts a constant from a register."""
        return any(e[:3] == (Action.MOVE, register, register) and e.operand < 0 for e in self.effects)


STOP = Instruction(0, flow=Flow.STOP)


def leave(size: int, register: int, flow: Flow = Flow.RETURN, first: Effects = ()) -> Instruction:
    """An exit from the function, with the return address in a register."""
    return Instruction(size, flow=flow, if_taken=first + move(RETURN_ADDRESS, register))


def signed(value: int, bits: int) -> int:
    """The low bits of a value, as a two's complement number."""
    sign = 1 << bits - 1
    return (value & sign - 1) - (value & sign)
