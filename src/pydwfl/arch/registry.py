"""The list of CPUs, and the ways to pick one's descriptor. A CPU's folder is imported only when needed."""

import re
from collections.abc import Container, Iterable
from functools import cache
from importlib import import_module
from types import ModuleType

from pydwfl.arch.descriptor import Arch
from pydwfl.errors import UsageError


class _Entry:
    """What must be known of a CPU to decide whether to import its folder."""

    def __init__(
        self, folder: str, family: str, elf_machines: tuple[int, ...], name_prefixes: tuple[str, ...]
    ) -> None:
        self.folder = folder
        self.family = family
        """perf's name for the kernel that runs it. One recording can hold tasks of every CPU of a family."""
        self.elf_machines = elf_machines
        self.name_prefixes = name_prefixes
        """Every name and alias of its descriptors starts with one of these."""


_CPUS = (
    _Entry("x86", "x86", (3, 62), ("x86", "x32", "amd64", "i")),
    _Entry("aarch64", "arm64", (183,), ("aarch64", "arm64")),
    _Entry("arm", "arm64", (40,), ("arm",)),
    _Entry("powerpc", "powerpc", (20, 21), ("ppc", "powerpc")),
    _Entry("s390", "s390", (22,), ("s390",)),
    _Entry("riscv", "riscv", (243,), ("riscv",)),
    _Entry("mips", "mips", (8,), ("mips",)),
    _Entry("loongarch", "loongarch", (258,), ("loong",)),
    _Entry("csky", "csky", (252,), ("csky",)),
)

KERNEL_PAGES = frozenset({"[vdso]", "[sigpage]", "[vectors]"})
"""The mappings through which some CPU's kernel gives a process code."""
COMPAT_VDSOS = ("[vdso32]", "[vdsox32]")
"""What perf's table of build ids calls the vDSO of a 32-bit task under a 64-bit kernel."""

_PERF_ABI_32, _PERF_ABI_64 = 1, 2


def every() -> tuple[Arch, ...]:
    """All descriptors. This imports every CPU's folder."""
    return _descriptors(_CPUS)


def named(name: str) -> tuple[Arch, ...]:
    """The descriptors that a user's name for a CPU may mean, likeliest first."""
    if isinstance(name, str) and (found := _with_name(name)):
        return found
    known = " ".join(dict.fromkeys(arch.name for arch in every()))
    raise UsageError(f"unknown architecture {name!r}; use one of: {known}")


def of_elf(machine: int, address_size: int, byte_order: str, flags: int) -> Arch | None:
    """The descriptor for an ELF header."""
    matches = [
        arch
        for arch in _with_elf_machine(machine)
        if (arch.address_size, arch.byte_order) == (address_size, byte_order)
        and flags & arch.elf_flags == arch.elf_flags
    ]
    return max(matches, key=lambda arch: arch.elf_flags, default=None)


def of_core(machine: int, address_size: int, byte_order: str, flags: int, status_size: int) -> Arch | None:
    """Kernels and qemu may leave a core's e_flags 0, so the size of its NT_PRSTATUS counts for more."""
    tried = flags, *(arch.elf_flags for arch in _with_elf_machine(machine))
    found = [of_elf(machine, address_size, byte_order, each) for each in tried]
    return next((arch for arch in found if arch and arch.status_size == status_size), found[0])


def of_recording(
    machine: str | None, elf_machine: tuple[int, int] | None, byte_order: str, abi: int, mask: int
) -> tuple[Arch, ...]:
    """The descriptors that a task's samples may need, likeliest first; none if the CPU is unknown.

    `machine` and `elf_machine` (number, flags) are the file's headers, which describe only the
    recorder. `abi` is the sample's register ABI, and `mask` says which user registers it holds.
    """
    number = elf_machine[0] if elf_machine else 0
    if machine or number:
        own = _in_families({machine}) or _with_name(machine or "")
        own = tuple(arch for arch in own if arch.elf_machine == number) or own or _with_elf_machine(number)
        folders = {arch.folder for arch in own}
        relatives = _in_families({cpu.family for cpu in _CPUS if cpu.folder in folders})
        candidates = list(dict.fromkeys([*own, *relatives]))
    else:
        candidates = [arch for arch in every() if mask in arch.perf_masks]
        candidates = candidates or [arch for arch in every() if _can_unwind_with(arch, mask)]
    return tuple(arch for arch in candidates if arch.byte_order == byte_order and _has_abi(arch, abi))


@cache
def cpu_module(folder: str, name: str = "") -> ModuleType:
    """A module in a CPU's folder; with no `name`, the folder's own, which lists its `ARCHES`."""
    return import_module(f"pydwfl.arch.{folder}.{name}".rstrip("."))


def _descriptors(cpus: Iterable[_Entry]) -> tuple[Arch, ...]:
    return tuple(arch for cpu in cpus for arch in cpu_module(cpu.folder).ARCHES)


def _in_families(families: Container[str | None]) -> tuple[Arch, ...]:
    return _descriptors(cpu for cpu in _CPUS if cpu.family in families)


@cache
def _with_elf_machine(number: int) -> tuple[Arch, ...]:
    arches = _descriptors(cpu for cpu in _CPUS if number in cpu.elf_machines)
    return tuple(arch for arch in arches if arch.elf_machine == number)


def _with_name(name: str) -> tuple[Arch, ...]:
    name = name.lower()
    arches = _descriptors(cpu for cpu in _CPUS if name.startswith(cpu.name_prefixes))
    exact = tuple(arch for arch in arches if arch.name == name)
    return exact or tuple(arch for arch in arches if re.fullmatch(arch.aliases, name))


def _can_unwind_with(arch: Arch, mask: int) -> bool:
    sampled = {number for index, number in arch.perf_registers.items() if mask >> index & 1}
    return arch.sp in sampled and any(mask >> index & 1 for index in arch.perf_pc)


def _has_abi(arch: Arch, abi: int) -> bool:
    if abi == _PERF_ABI_32:
        return arch.word_size == 4
    return abi != _PERF_ABI_64 or arch.word_size == 8 or arch.perf_may_call_it_64_bit
