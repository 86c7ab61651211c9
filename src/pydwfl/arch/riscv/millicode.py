"""Millicode: straight-line code that is called through a second link register to build its caller's frame.

RISC-V's `__riscv_save_N` are millicode. They share their tails, so their CFI cannot suit every entry.
"""

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import Flow
from pydwfl.arch.rule import Rule, Value
from pydwfl.arch.symbolic import SymbolicState

_JR_T0, _C_JR_T0 = 0x0002_8067, 0x8282
_LONGEST = 32  # instructions
_REACH = 128  # bytes from an entry to the end of the tail that it shares


def run_from(decoder: Decoder, address: int) -> list[int]:
    """The instructions up to and including millicode's return; none if this is other code."""
    run: list[int] = []
    while len(run) < _LONGEST and not decoder.calls_millicode(address):
        run.append(address)
        if decoder.number(address, 2) == _C_JR_T0 or decoder.number(address) == _JR_T0:
            return run
        size, _, flow, target, conditional, _ = decoder.at(address)
        if flow is Flow.NEXT:
            address += size
        elif flow is Flow.JUMP and target is not None and not conditional:
            address = target
        else:
            break
    return []


def rule_at(decoder: Decoder, address: int) -> Rule | None:
    """The rule to the caller's state at the call, if every entry that leads here has moved SP equally."""
    arch = decoder.arch
    entries = range(address, address - _REACH, -decoder.alignment)
    runs = (run_from(decoder, entry) for entry in entries if decoder.at(entry).lowers(arch.sp))
    sizes = {_allocated(decoder, run[: run.index(address)]) for run in runs if address in run}
    if len(sizes) != 1 or (size := sizes.pop()) is None or arch.lr is None or arch.millicode_lr is None:
        return None
    # The caller has yet to save its own return address.
    return Rule("stub", Value(arch.sp, size), Value(arch.millicode_lr), ((arch.lr, Value(arch.lr)),))


def _allocated(decoder: Decoder, run: list[int]) -> int | None:
    """How far the instructions lower SP; None if unknown, or if they change a register of the caller's."""
    arch = decoder.arch
    needed = {*arch.callee_saved, *filter(None, (arch.lr, arch.millicode_lr))}
    state = SymbolicState.at_origin((arch.sp, *needed), reads_origin=False)
    for address in run:
        state = state.after(decoder.at(address).effects)
    sp = state.registers.get(arch.sp)
    is_intact = all(state.registers.get(register) == (register, 0) for register in needed)
    return -sp[1] if sp and sp[0] == arch.sp and is_intact else None
