"""A CPU as the walk sees it: each register that is tracked has a numbered slot."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Final, TypeAlias

from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import Pointer, pd_registers, pd_rule

CFA_SLOT: Final = lib.PD_CFA
"""Stands for the CFA as the base of a rule's value."""
MOST_VALUES: Final = lib.PD_SLOTS
"""For one `Translator`."""

SlotValue: TypeAlias = tuple[int, int, int, bool]
"""A `pd_value`: the offset, the base's slot, the slot to set, and whether to load from that address."""


class Cpu:
    """The register slots. The rest of `native` is for a subclass to fill in from a descriptor."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self.numbers = sorted(set(numbers))
        """The DWARF number in each slot."""
        self._slots = {number: slot for slot, number in enumerate(self.numbers)}
        self.native = ffi.new("pd_cpu *")
        self.native.slot_count = len(self.numbers)
        self.native.slot_of = [self.slot(number) for number in range(lib.PD_DWARF_NUMBERS)]
        self.native.number_of = self.numbers
        self.native_numbers = ffi.new("uint16_t[]", self.numbers)

    def slot(self, number: int | None) -> int:
        return lib.PD_NO_SLOT if number is None else self._slots.get(number, lib.PD_NO_SLOT)

    def mask(self, numbers: Iterable[int]) -> int:
        """A bit for the slot of each of these registers that is tracked."""
        return sum(1 << self._slots[number] for number in set(numbers) & self._slots.keys())

    def pack(self, pc: int, values: Mapping[int, int]) -> pd_registers:
        """Registers from values by DWARF number."""
        return ffi.new("pd_registers *", (pc, self.mask(values), [values.get(n, 0) for n in self.numbers]))

    def unpack(self, registers: pd_registers) -> dict[int, int]:
        """The values that are known, by DWARF number."""
        known, values = registers.known, self.slot_values(registers)
        return {number: values[slot] for slot, number in enumerate(self.numbers) if known >> slot & 1}

    def slot_values(self, registers: pd_registers) -> list[int]:
        """The value in every slot, known or not."""
        return ffi.unpack(registers.values, len(self.numbers))

    def set_decoder(self, name: str) -> None:
        """Names one of those in instruction.h."""
        self.native.decode = ffi.addressof(lib, name)

    def new_rule(self) -> pd_rule:
        """An empty rule of our own making, to be filled in."""
        rule = ffi.new("pd_rule *")
        rule.cpu, rule.is_plain = self.native, True
        return rule


class Translator:
    """Moves the registers of a sample into slots, for one CPU and one list of registers."""

    def __init__(
        self, slots: Sequence[int], pc_positions: Sequence[int], keeps_all_ones: bool = False
    ) -> None:
        self.slots = slots
        """Where each of a sample's values goes."""
        self.has_pc = bool(pc_positions)
        self.native = ffi.new(
            "pd_translator *", (len(slots), slots, len(pc_positions), pc_positions, keeps_all_ones)
        )

    def translate(self, sampled: Pointer[int] | list[int]) -> pd_registers:
        """`sampled` must have a value for each of `slots`."""
        registers = ffi.new("pd_registers *")
        lib.pd_translate(self.native, sampled, registers)
        return registers
