"""Chooses the rule for a point in a file's code, from the best evidence available."""

from collections.abc import Iterator
from itertools import islice

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.analysis.entries import EntryFinder
from pydwfl.analysis.from_entry import FunctionFrames
from pydwfl.analysis.to_return import KnownRules, ReturnSearch
from pydwfl.arch.instruction import RETURN_ADDRESS, Action, Flow
from pydwfl.arch.rule import Rule

_NEAR, _FAR = 1 << 13, 1 << 19  # how far from a stripped function its callers are looked for
_MAX_PROLOGUES = 3
_MAX_SKIPPED = 64
_MAX_FUNCTION = 1 << 16


class RuleFinder:
    """Derives rules for one file, and remembers the functions that it has followed."""

    def __init__(self, control_flow: ControlFlow) -> None:
        self._control_flow = control_flow
        self._decoder = control_flow.decoder
        self._arch = control_flow.arch
        self._entries = EntryFinder(control_flow)
        self._functions: dict[int, FunctionFrames] = {}
        self._dead_ends: set[int] = set()
        self._proven: dict[int, tuple[Rule | None, int]] = {}
        """Each with a mask of the registers that it reads."""
        self._computations: dict[int, tuple[int, int]] = {}
        self._table_rules: dict[int, Rule | None] = {}

    def rule_at_return_address(self, pc: int) -> Rule | None:
        call = self._decoder.call_before(pc)
        if call is None or self._decoder.callee_overwrites_frame(call):
            return None
        if self._decoder.calls_millicode(call):  # the step from millicode undoes what that did
            return self.rule_at_instruction(call)
        return self._table_rule(call) or self._with_via(self._derive(call, in_call=True), call)

    def rule_at_instruction(self, pc: int) -> Rule | None:
        address = self._with_mode(pc)
        if address is None or not self._decoder.is_analysable(address):
            return None
        if self._decoder.is_millicode(address):
            return self._with_via(self._decoder.millicode_rule(address), address)
        proven = self._prove(address)
        if proven and (proven.cfa.base == self._arch.sp or not proven.clobbered):
            return self._with_via(proven, address)
        return self._with_via(self._derive(address, in_call=False) or proven, address)

    def rules_by_returns(self, pc: int) -> Iterator[Rule]:
        """Yields the rule implied by each ordinary return that is reached from `pc` without a call."""
        address = self._with_mode(pc)
        if address is not None and self._decoder.is_analysable(address):
            for rule in ReturnSearch(self._control_flow, _no_rule, None, is_strict=True).rules(address):
                yield rule._replace(checked=True)

    def _with_mode(self, pc: int) -> int | None:
        """The PC with the mode bits of its instruction set; None if that cannot be told."""
        candidates = self._decoder.modes(pc)
        if len(candidates) == 1:
            return candidates[0]
        for function in self._functions_before(max(candidates)):
            for address in candidates:
                if address in function:
                    return address
        return self._decoder.usual_mode(pc)

    def _prove(self, address: int) -> Rule | None:
        """The rule that a path without calls proves. Neighbouring instructions mostly share one search."""
        end, written = self._skip_computation(address)
        if end not in self._proven:
            rule = self._search(end, self._table_rule, passes_calls=False)
            self._proven[end] = rule, self._registers_read(rule) if rule else 0
        rule, read = self._proven[end]
        if end == address or (rule and not written & read):
            return rule
        return self._search(address, self._table_rule, passes_calls=False)

    def _skip_computation(self, address: int) -> tuple[int, int]:
        """The next instruction that may shape the frame or loop, and a mask of what is written on the way."""
        known, written = self._computations, 0
        for _ in range(_MAX_SKIPPED):
            following, mask = known.get(address) or self._read_computation(address)
            if not following:
                break
            address, written = following, written | mask
        return address, written

    def _read_computation(self, address: int) -> tuple[int, int]:
        """Where a search goes on from an instruction, or 0 if it cannot be skipped; and what it writes."""
        size, effects, flow, target, conditional, if_taken = self._decoder.at(address)
        sp, following, written = self._arch.sp, address + size, 0
        if flow is not Flow.NEXT:
            if flow is not Flow.JUMP or not target or target <= address or (if_taken and not conditional):
                following = 0
            elif not conditional:
                following = target
        for action, register, base, _ in effects:
            if action is not Action.STORE and register != sp:
                written |= _bit(register)
            elif register == sp or base in (sp, self._arch.frame_pointer):
                following = 0
        self._computations[address] = following, written
        return following, written

    def _registers_read(self, rule: Rule) -> int:
        restored = dict(rule.restored)
        kept = self._arch.callee_saved - restored.keys()
        return sum(
            map(_bit, {value.base for value in (rule.cfa, rule.return_address, *restored.values())} | kept)
        )

    def _derive(self, address: int, *, in_call: bool) -> Rule | None:
        """Tries the path from the entry first, since the path onward may pass a call that never returns."""
        functions = self._functions_before(address)
        likeliest = next(functions, None)
        return (
            (likeliest and likeliest.rule(address, in_call=in_call))
            or self._search_past_calls(address, likeliest.rule if likeliest else _no_rule, in_call)
            or next(filter(None, (function.rule(address, in_call=in_call) for function in functions)), None)
        )

    def _search_past_calls(self, address: int, known: KnownRules, in_call: bool) -> Rule | None:
        rule = self._search(address, known, passes_calls=True)
        if rule and in_call and (effects := self._decoder.at(address).effects):
            # The delay slot runs before the callee, so the rule must not use a register that it writes.
            used = {rule.cfa.base, rule.return_address.base}
            return None if any(effect.register in used for effect in effects) else rule
        return rule

    def _search(self, address: int, known: KnownRules, *, passes_calls: bool) -> Rule | None:
        return ReturnSearch(self._control_flow, known, self._dead_ends if passes_calls else None).run(address)

    def _functions_before(self, address: int) -> Iterator[FunctionFrames]:
        """The functions that may hold an address, the cheapest and most certain first."""
        plain = address & self._arch.pc_mask
        if self._decoder.image.is_stub(plain):
            return
        if symbol := self._decoder.image.function_at(plain):
            if ".cold" not in symbol.name:  # a cold part is entered by a jump, with the frame already built
                extent = range(symbol.start, symbol.start + symbol.size)
                yield self._function(self._decoder.modes(symbol.start)[-1], extent)
            return
        yield self._function(self._entries.called_before(address, _NEAR) or 0)
        by_prologue = map(self._function, islice(self._entries.prologues_before(address), _MAX_PROLOGUES))
        yield from (function for function in by_prologue if function.aligns_its_calls)
        yield self._function(self._entries.called_before(address, _FAR) or 0)

    def _function(self, entry: int, extent: range | None = None) -> FunctionFrames:
        if entry not in self._functions:
            limits = extent or range(entry, entry + _MAX_FUNCTION if entry else 0)
            self._functions[entry] = FunctionFrames(
                self._control_flow, entry, limits, is_guess=extent is None
            )
        return self._functions[entry]

    def _table_rule(self, address: int) -> Rule | None:
        """The rule that the CPU's own unwind table gives for a call, unless the code contradicts it.

        Such a table only holds during calls, and an entry may extend over code that had none of its own.
        """
        if address not in self._table_rules:
            is_call = self._decoder.at(address).flow is Flow.CALL
            entry = self._decoder.table_rule(address) if is_call else None
            self._table_rules[address] = entry[0] if entry and self._describes(*entry, address) else None
        return self._table_rules[address]

    def _describes(self, rule: Rule, start: int, call: int) -> bool:
        if not rule.return_address.load:
            return False
        symbol = self._decoder.image.function_at(call & self._arch.pc_mask)
        if symbol and symbol.start == start:
            return True
        if _agree(rule, self._search(call, _no_rule, passes_calls=True)):
            return True
        derived = self._derive(call, in_call=True)
        return derived is None or _agree(rule, derived)

    def _with_via(self, rule: Rule | None, address: int) -> Rule | None:
        if rule is None:
            return None
        if (entry := self._decoder.table_rule(address)) and not self._decoder.image.is_stub(address):
            via = entry[0].via
        else:
            via = "frame-pointer" if rule.cfa.base in self._arch.callee_saved else "stub"
        return Rule(via, *rule[1:5], True, rule.is_injected)


def _bit(register: int) -> int:
    return 1 << register - RETURN_ADDRESS  # the lowest number of all


def _no_rule(address: int) -> None:
    return None


def _agree(table: Rule, derived: Rule | None) -> bool:
    if derived is None or table.return_address != derived.return_address:
        return False
    if table.cfa.base == derived.cfa.base:
        return table.cfa == derived.cfa
    return set(derived.restored) <= set(table.restored)
