"""Checks a doubtful CFI row against the instructions, and replaces it where they prove it wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydwfl.arch.compiled import compiled
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import Flow
from pydwfl.arch.rule import CFA, Rule
from pydwfl.native.unwind.cpu import CFA_SLOT
from pydwfl.unwind.steps.code import file_code, rule_without_cfi
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.native._core import pd_cfi_row, pd_rule

_PROLOGUE_REACH = 8  # instructions


def installs_handler(point: CodePoint) -> bool:
    """Whether the frame is being overwritten with an exception handler's registers."""
    return file_code(point).handlers.is_installing(point.pc)


def is_out_of_date(point: CodePoint, row: pd_cfi_row) -> bool:
    """Whether the row has missed a push in the prologue, or a pop by the instruction just before."""
    missed_push = row.frameless_since and _moves_sp(point, row.frameless_since)
    return missed_push or 0 < row.missed_pop == point.address


def corrected_rule(point: CodePoint, row: pd_cfi_row) -> Rule | None:
    """The rule that the instructions imply, or None if the row may be right."""
    if row.missed_pop and (rule := _rule_past_pop(point, row.shared.rule)):
        return rule
    return _rule_against_row(point, row.shared.rule) if row.may_be_contradicted else None


def _moves_sp(point: CodePoint, start: int) -> bool:
    """Whether the first few instructions from `start`, up to `point` or a branch, change SP."""
    decoder, mask = file_code(point).decoder, point.arch.pc_mask
    modes = decoder.modes(start)
    address = modes[0]
    for _ in range(_PROLOGUE_REACH if len(modes) == 1 else 0):
        instruction = decoder.at(address)
        if address & mask >= point.pc or instruction.flow is not Flow.NEXT:
            break
        if instruction.writes(point.arch.sp):
            return True
        address += instruction.size
    return False


def _rule_past_pop(point: CodePoint, by_cfi: pd_rule) -> Rule | None:
    """The rule that the instructions imply, if its frame differs in size from the CFI row's."""
    rule, arch = rule_without_cfi(point), point.arch
    if rule is None or rule.cfa.load:
        return None
    slot = compiled(arch).slot
    if by_cfi.cfa.base == slot(rule.cfa.base):
        is_gone = _differs_in_size(rule, by_cfi, arch)
    else:
        is_gone = rule.cfa.base == arch.sp and by_cfi.cfa.base not in {slot(n) for n, _ in rule.restored}
    return rule if is_gone else None


def _rule_against_row(point: CodePoint, by_cfi: pd_rule) -> Rule | None:
    """The rule that the instructions imply, if every path to a return contradicts the CFI row."""
    code, pc = file_code(point), point.pc
    if not point.is_activation:
        # A call may never return, so the code after it proves nothing, unless the callee is a known helper.
        call = code.decoder.call_before(pc)
        if call is None or code.decoder.at(call).flow is not Flow.NEXT or code.decoder.calls_millicode(call):
            return None
    first = None
    for rule in code.analysis.rules_by_returns(pc):
        if not _contradicts(rule, by_cfi, point.arch):
            return None
        first = first or rule
    return first


def _contradicts(rule: Rule, by_cfi: pd_rule, arch: Arch) -> bool:
    """Whether the two disagree on the CFA or on a saved register. The row may list more saves."""
    if by_cfi.is_outermost:
        return True
    slot = compiled(arch).slot
    if rule.cfa.load or by_cfi.cfa.load or slot(rule.cfa.base) != by_cfi.cfa.base:
        return False
    if _differs_in_size(rule, by_cfi, arch):
        return True
    saved = {v.slot: v.offset for v in by_cfi.restored[0 : by_cfi.count] if v.load and v.base == CFA_SLOT}
    return any(
        value.load and value.base == CFA and saved.get(slot(number)) != value.offset - arch.cfa_above_sp
        for number, value in rule.restored
        if value != rule.return_address  # a thunk that fetches the PC copies it into a register
    )


def _differs_in_size(rule: Rule, by_cfi: pd_rule, arch: Arch) -> bool:
    """For two CFAs that are counted from the same register."""
    return rule.cfa.offset + arch.cfa_above_sp != by_cfi.cfa.offset
