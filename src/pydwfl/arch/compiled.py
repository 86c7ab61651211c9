"""A descriptor in the form that the C loop reads, where each tracked register has a slot."""

import sys
from collections.abc import Iterable
from functools import cache, lru_cache

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.native.untyped import CData, ffi, lib

_FLAGS = (
    "signs_return_addresses",
    "saves_below_sp",
    "has_back_chain",
    "zero_return_is_outermost",
    "leaf_looks_outermost",
)


class CompiledArch:
    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self.numbers = sorted(set(arch.register_names.values()))
        """The DWARF number in each slot."""
        self._slots = {number: slot for slot, number in enumerate(self.numbers)}
        self.native = ffi.new(
            "pd_cpu *",
            {
                "slot_count": len(self.numbers),
                "slot_of": [self.slot(number) for number in range(lib.PD_DWARF_NUMBERS)],
                "number_of": self.numbers,
                "sp": self.slot(arch.sp),
                "result": self.slot(arch.result),
                "lr": self.slot(arch.lr),
                "millicode_lr": self.slot(arch.millicode_lr),
                "pc": self.slot(arch.pc),
                "callee_saved": self.mask(arch.callee_saved),
                "word_size": arch.word_size,
                "big_endian": arch.byte_order == "big",
                "address_mask": (1 << 8 * arch.address_size) - 1,
                "pc_mask": arch.pc_mask,
                "cfa_above_sp": arch.cfa_above_sp,
                "red_zone": arch.red_zone,
                "handler_registers": self.mask(arch.handler_registers),
                "handler_hint": arch.handler_hint,
                "doubted_frame_size": arch.doubted_frame_size,
                "pop_count": len(arch.stack_adjustments),
                "pops": [
                    (_as_loaded(pop.code), _as_loaded(pop.mask), pop.size, self.slot(pop.register))
                    for pop in arch.stack_adjustments
                ],
                **{flag: getattr(arch, flag) for flag in _FLAGS},
            },
        )

    def slot(self, number: int | None) -> int:
        return self._slots[number] if number in self._slots else int(lib.PD_NO_SLOT)

    def mask(self, numbers: Iterable[int]) -> int:
        return sum(1 << self._slots[number] for number in set(numbers) & self._slots.keys())

    def pack(self, pc: int, values: dict[int, int]) -> CData:
        """A `pd_registers *` from values by DWARF number."""
        return ffi.new("pd_registers *", (pc, self.mask(values), [values.get(n, 0) for n in self.numbers]))

    def unpack(self, registers: CData) -> dict[int, int]:
        """The known values of a `pd_registers`, by DWARF number."""
        known, values = registers.known, ffi.unpack(registers.values, len(self.numbers))
        return {number: values[slot] for slot, number in enumerate(self.numbers) if known >> slot & 1}

    def rule(self, rule: Rule, via: int) -> CData:
        """A `pd_rule *`."""
        restored = {number: value for number, value in rule.restored if number in self._slots}
        kept = self.arch.callee_saved - rule.clobbered - restored.keys()
        return ffi.new(
            "pd_rule *",
            {
                "cpu": self.native,
                "via": via,
                "is_plain": True,
                "is_checked": rule.checked,
                "cfa": self._value(None, rule.cfa),
                "return_address": self._value(None, rule.return_address),
                "kept": self.mask(kept),
                "count": len(restored),
                "restored": [self._value(number, value) for number, value in restored.items()],
            },
        )

    def _value(self, number: int | None, value: Value) -> tuple[int, int, int, bool]:
        offset = (value.offset + (1 << 63)) % (1 << 64) - (1 << 63)
        return (
            offset,
            lib.PD_CFA if value.base == CFA else self.slot(value.base),
            self.slot(number),
            value.load,
        )


def _as_loaded(code: bytes) -> int:
    return int.from_bytes(code.ljust(4, b"\0"), sys.byteorder)


@cache
def compiled(arch: Arch) -> CompiledArch:
    return CompiledArch(arch)


@lru_cache(maxsize=256)
def translator(arch: Arch, mask: int) -> CData:
    """The `pd_translator *` for samples whose user registers were recorded with `mask`."""
    indexes = [index for index in range(64) if mask >> index & 1]
    slots = [compiled(arch).slot(arch.perf_registers.get(index)) for index in indexes]
    pc_positions = [indexes.index(index) for index in arch.perf_pc if index in indexes]
    return ffi.new("pd_translator *", (len(slots), slots, len(pc_positions), pc_positions))
