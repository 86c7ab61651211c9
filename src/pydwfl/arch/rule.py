"""How to get from a frame to its caller, for the steps that do not come from CFI."""

from typing import NamedTuple

CFA = -1
"""Stands for the rule's `cfa` where a register number is expected."""


class Value(NamedTuple):
    """`base + offset`, or with `load` the word stored there. `base` is a DWARF register number or CFA."""

    base: int
    offset: int = 0
    load: bool = False


class Rule(NamedTuple):
    """One step. Every value is computed from the registers before the step.

    The caller's SP is `cfa` unless `restored` has it. Callee-saved registers that are neither
    restored nor clobbered keep their values, and all others become unknown.
    """

    via: str
    """"signal", "exidx", "stub" or "frame-pointer"."""
    cfa: Value
    return_address: Value
    restored: tuple[tuple[int, Value], ...] = ()
    clobbered: frozenset[int] = frozenset()
    checked: bool = False
    """Take the step only if the return address lies in mapped code and follows a call."""
    is_injected: bool = False
    """The caller was interrupted, as under "signal", but this frame is a function's and no trampoline's."""
