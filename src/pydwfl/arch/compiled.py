"""A descriptor in the form that the C loop reads, where each tracked register has a slot."""

from __future__ import annotations

import sys
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.native.unwind.cpu import CFA_SLOT, Cpu, SlotValue, Translator
from pydwfl.native.unwind.sites import VIAS

if TYPE_CHECKING:
    from pydwfl.native._core import pd_rule


class CompiledArch(Cpu):
    def __init__(self, arch: Arch) -> None:
        super().__init__(arch.register_names.values())
        self.arch = arch
        cpu = self.native
        cpu.sp, cpu.pc, cpu.result = self.slot(arch.sp), self.slot(arch.pc), self.slot(arch.result)
        cpu.lr, cpu.millicode_lr = self.slot(arch.lr), self.slot(arch.millicode_lr)
        cpu.frame_pointer = self.slot(arch.frame_pointer)
        cpu.callee_saved = self.mask(arch.callee_saved)
        cpu.word_size = arch.word_size
        cpu.big_endian = arch.byte_order == "big"
        cpu.address_mask = (1 << 8 * arch.address_size) - 1
        cpu.pc_mask = arch.pc_mask
        cpu.cfa_above_sp = arch.cfa_above_sp
        cpu.red_zone = arch.red_zone
        cpu.handler_registers = self.mask(arch.handler_registers)
        cpu.handler_hint = arch.handler_hint
        cpu.doubted_frame_size = arch.doubted_frame_size
        cpu.return_thunk_end = list(arch.return_thunk_end)
        cpu.return_thunk_end_size = len(arch.return_thunk_end)
        cpu.signs_return_addresses = arch.signs_return_addresses
        cpu.saves_below_sp = arch.saves_below_sp
        cpu.has_back_chain = arch.has_back_chain
        cpu.zero_return_is_outermost = arch.zero_return_is_outermost
        cpu.leaf_looks_outermost = arch.leaf_looks_outermost
        cpu.adjustment_count = len(arch.stack_adjustments)
        cpu.adjustments = [
            (_as_loaded(each.code), _as_loaded(each.mask), each.size, self.slot(each.register))
            for each in arch.stack_adjustments
        ]
        if arch.native_decoder:
            self.set_decoder(arch.native_decoder)

    def rule(self, rule: Rule) -> pd_rule:
        restored = {number: value for number, value in rule.restored if number in self._slots}
        native = self.new_rule()
        native.via = VIAS.index(rule.via)
        native.is_checked, native.is_injected = rule.checked, rule.is_injected
        native.cfa = self._value(None, rule.cfa)
        native.return_address = self._value(None, rule.return_address)
        native.kept = self.mask(self.arch.callee_saved - rule.clobbered - restored.keys())
        native.count = len(restored)
        native.restored = [self._value(number, value) for number, value in restored.items()]
        return native

    def _value(self, number: int | None, value: Value) -> SlotValue:
        offset = (value.offset + (1 << 63)) % (1 << 64) - (1 << 63)
        return offset, CFA_SLOT if value.base == CFA else self.slot(value.base), self.slot(number), value.load


def _as_loaded(code: bytes) -> int:
    return int.from_bytes(code.ljust(4, b"\0"), sys.byteorder)


@cache
def compiled(arch: Arch) -> CompiledArch:
    return CompiledArch(arch)


@lru_cache(maxsize=256)
def perf_translator(arch: Arch, mask: int) -> Translator:
    """For samples whose user registers were recorded with `mask`."""
    indexes = [index for index in range(64) if mask >> index & 1]
    slots = [compiled(arch).slot(arch.perf_registers.get(index)) for index in indexes]
    pc_positions = [indexes.index(index) for index in arch.perf_pc if index in indexes]
    return Translator(slots, pc_positions)
