"""A thread's registers, for any CPU."""

import struct
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Self

from pydwfl.arch import Arch, named
from pydwfl.arch.compiled import compiled, perf_translator
from pydwfl.errors import UsageError, checked_word
from pydwfl.native.unwind.cpu import MOST_VALUES, Translator


class _RegisterOrder:
    """What a list of values means. A profiler gives the same registers in every sample."""

    __slots__ = ("arches", "pack", "translator")

    def __init__(self, arches: tuple[Arch, ...], translator: Translator) -> None:
        self.arches = arches  # a name may leave the byte order open, for the binaries to settle
        self.translator = translator
        self.pack = struct.Struct(f"{len(translator.slots)}Q").pack

    def pack_checked(self, names: Iterable[str], values: Collection[int]) -> bytes:
        """For values that `pack` refuses: they are negative, or wrong."""
        return self.pack(*map(checked_word, names, values))


class Registers:
    """`Registers("aarch64", pc=..., sp=..., x30=...)`. The PC and SP are needed; the rest may be left out.

    Registers go by the CPU's own names, and `pc`, `sp`, `lr` and `fp` work wherever there is one.
    """

    __slots__ = ("_layout", "_values")
    _layout: _RegisterOrder
    _values: bytes

    def __init__(self, arch: str, /, **registers: int) -> None:
        self._layout = layout = _named_layout(arch if isinstance(arch, str) else repr(arch), *registers)
        try:
            self._values = layout.pack(*registers.values())
        except (struct.error, TypeError):
            self._values = layout.pack_checked(registers, registers.values())

    @classmethod
    def from_perf(cls, arch: str, mask: int, values: Sequence[int]) -> Self:
        """From a sample's user registers: one value for each bit of `sample_regs_user`, lowest first."""
        registers = cls.__new__(cls)
        registers._layout = layout = _perf_layout(
            arch if isinstance(arch, str) else repr(arch), checked_word("the register mask", mask)
        )
        words = values if type(values) in (tuple, list) else tuple(values)
        try:
            registers._values = layout.pack(*words)
        except (struct.error, TypeError):
            if len(words) != (count := len(layout.translator.slots)):
                raise UsageError(
                    f"the mask {mask:#x} selects {count} registers, but {len(words)} were given"
                ) from None
            registers._values = layout.pack_checked(repeat("a register value"), words)
        return registers

    @classmethod
    def _of(cls, arch: Arch, pc: int, values: dict[int, int]) -> Self:
        """From a descriptor and values by DWARF number, as a core file or a live process gives them."""
        registers = cls.__new__(cls)
        registers._layout = layout = _numbered_layout(arch, *values)
        registers._values = layout.pack(pc, *values.values())
        return registers

    @property
    def arch(self) -> str:
        return self._layout.arches[0].name

    @property
    def pc(self) -> int:
        return self._layout.translator.translate(self._words()).pc

    @property
    def sp(self) -> int:
        slot = compiled(self._layout.arches[0]).native.sp
        return self._layout.translator.translate(self._words()).values[slot]

    def _words(self) -> list[int]:
        return memoryview(self._values).cast("Q").tolist()

    def __repr__(self) -> str:
        return f"Registers({self.arch!r}, pc={self.pc:#x}, sp={self.sp:#x}, ...)"


@lru_cache(maxsize=256)
def _named_layout(arch: str, *names: str) -> _RegisterOrder:
    arches = named(arch)
    cpu = arches[0]
    roles = {"sp": cpu.sp, "lr": cpu.lr, "fp": cpu.frame_pointer}
    known = {name: number for name, number in roles.items() if number is not None} | dict(cpu.register_names)
    if unknown := [name for name in names if name != "pc" and name not in known]:
        raise UsageError(f"{cpu.name} has no register {unknown[0]!r}; it has pc, {', '.join(known)}")
    numbers = [None if name == "pc" or known[name] == cpu.pc else known[name] for name in names]
    if None not in numbers or cpu.sp not in numbers:
        raise UsageError("unwinding needs at least the registers pc and sp")
    if len(names) > MOST_VALUES:
        raise UsageError(f"at most {MOST_VALUES} registers can be given; give each under one name")
    return _RegisterOrder(arches, _translator(cpu, numbers))


@lru_cache(maxsize=256)
def _numbered_layout(arch: Arch, *numbers: int) -> _RegisterOrder:
    return _RegisterOrder((arch,), _translator(arch, [None, *numbers]))


def _translator(arch: Arch, numbers: list[int | None]) -> Translator:
    """None stands for the PC. Of two names for one register, the later counts."""
    pc_position = max(position for position, number in enumerate(numbers) if number is None)
    return Translator(list(map(compiled(arch).slot, numbers)), [pc_position], keeps_all_ones=True)


@lru_cache(maxsize=256)
def _perf_layout(arch: str, mask: int) -> _RegisterOrder:
    arches = named(arch)
    translator = perf_translator(arches[0], mask)
    if not translator.has_pc or compiled(arches[0]).native.sp not in translator.slots:
        raise UsageError(f"the mask {mask:#x} lacks the PC or the SP of {arches[0].name}")
    return _RegisterOrder(arches, translator)
