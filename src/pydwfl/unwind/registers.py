"""A thread's registers, for any CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydwfl.arch import Arch, named
from pydwfl.arch.compiled import compiled, perf_translator
from pydwfl.errors import UsageError, checked_word

if TYPE_CHECKING:
    from pydwfl.native._core import pd_registers


class Registers:
    """`Registers("aarch64", pc=..., sp=..., x30=...)`. The PC and SP are needed; the rest may be left out.

    Registers go by the CPU's own names, and `pc`, `sp`, `lr` and `fp` work wherever there is one.
    """

    __slots__ = ("_arches", "_native")
    _arches: tuple[Arch, ...]  # a name may leave the byte order open, for the binaries to settle
    _native: pd_registers

    def __init__(self, arch: str, /, **registers: int) -> None:
        self._arches = named(arch)
        cpu = self._arches[0]
        roles = {"sp": cpu.sp, "lr": cpu.lr, "fp": cpu.frame_pointer}
        numbers = {name: number for name, number in roles.items() if number is not None}
        numbers.update(cpu.register_names)
        pc, values = None, {}
        for name, value in registers.items():
            if name == "pc" or (name in numbers and numbers[name] == cpu.pc):
                pc = checked_word(name, value)
            elif name in numbers:
                values[numbers[name]] = checked_word(name, value)
            else:
                raise UsageError(f"{cpu.name} has no register {name!r}; it has pc, {', '.join(numbers)}")
        if pc is None or cpu.sp not in values:
            raise UsageError("unwinding needs at least the registers pc and sp")
        self._native = compiled(cpu).pack(pc, values)

    @classmethod
    def from_perf(cls, arch: str, mask: int, values: Sequence[int]) -> Self:
        """From a sample's user registers: one value for each bit of `sample_regs_user`, lowest first."""
        arches = named(arch)
        translator = perf_translator(arches[0], checked_word("the register mask", mask))
        words = [checked_word("a register value", value) for value in values]
        if len(words) != len(translator.slots):
            raise UsageError(
                f"the mask {mask:#x} selects {len(translator.slots)} registers, but {len(words)} were given"
            )
        if not translator.has_pc or compiled(arches[0]).native.sp not in translator.slots:
            raise UsageError(f"the mask {mask:#x} lacks the PC or the SP of {arches[0].name}")
        return cls._holding(arches, translator.translate(words))

    @classmethod
    def _of(cls, arch: Arch, pc: int, values: dict[int, int]) -> Self:
        """From a descriptor and values by DWARF number, as a core file or a live process gives them."""
        return cls._holding((arch,), compiled(arch).pack(pc, values))

    @classmethod
    def _holding(cls, arches: tuple[Arch, ...], native: pd_registers) -> Self:
        registers = cls.__new__(cls)
        registers._arches, registers._native = arches, native
        return registers

    @property
    def arch(self) -> str:
        return self._arches[0].name

    @property
    def pc(self) -> int:
        return self._native.pc

    @property
    def sp(self) -> int:
        return self._native.values[compiled(self._arches[0]).native.sp]

    def __repr__(self) -> str:
        return f"Registers({self.arch!r}, pc={self.pc:#x}, sp={self.sp:#x}, ...)"
