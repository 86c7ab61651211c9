"""Which descriptor a name, an ELF header or a recording leads to."""

import pytest

import pydwfl
from pydwfl import arch
from pydwfl.elf.file import Elf

from support.machines import MACHINES

CONTRACT = (
    "x86_64 x32 i386 aarch64 arm ppc ppc64 ppc64le s390 s390x riscv32 riscv64 mips mips64 loongarch64 csky"
)
NO_REGISTERS, ABI_32, ABI_64 = range(3)


def test_the_names_are_the_documented_ones():
    assert {cpu.name for cpu in arch.every()} == set(CONTRACT.split())
    assert all(arch.named(name)[0].name == name for name in CONTRACT.split())


@pytest.mark.parametrize(
    ("spellings", "name", "byte_order", "word_size"),
    [
        ("amd64 AMD64 x86-64", "x86_64", "little", 8),
        ("i486 i586 i686", "i386", "little", 4),
        ("arm64", "aarch64", "little", 8),
        ("aarch64_be", "aarch64", "big", 8),
        ("armhf armel armv5tel armv5tejl armv6l armv7l armv8l", "arm", "little", 4),
        ("armeb armv7b", "arm", "big", 4),
        ("ppc64el", "ppc64le", "little", 8),
        ("powerpc", "ppc", "big", 4),
        ("mips64el mips64r6el", "mips64", "little", 8),
        ("mipsel", "mips", "little", 4),
        ("mipsn32", "mips", "big", 8),
        ("loong64", "loongarch64", "little", 8),
    ],
)
def test_other_spellings(spellings, name, byte_order, word_size):
    for spelling in spellings.split():
        (found,) = arch.named(spelling)
        assert (found.name, found.byte_order, found.word_size) == (name, byte_order, word_size)


@pytest.mark.parametrize("name", ["", "sparc64", "arm64e", "."])
def test_an_unknown_name_is_refused_with_the_choices(name):
    with pytest.raises(pydwfl.Error, match=r"unknown architecture.*riscv64"):
        arch.named(name)


@pytest.mark.parametrize(
    ("machine", "byte_order", "word_size"),
    [
        ("mips", "big", 4),
        ("mipsn32el", "little", 8),
        ("mips64", "big", 8),
        ("armeb", "big", 4),
        ("ppc", "big", 4),
    ],
)
def test_a_compiled_file_names_its_abi(machine, byte_order, word_size, tmp_path):
    found = Elf.open(str(MACHINES[machine].build(tmp_path / "program"))).arch
    assert (found.name, found.byte_order, found.word_size) == (MACHINES[machine].arch, byte_order, word_size)


def test_csky_is_known_only_in_its_second_abi():
    assert arch.of_elf(252, 4, "little", 0x2100_0008).name == "csky"
    assert arch.of_elf(252, 4, "little", 0x1100_0002) is None


@pytest.mark.parametrize(
    ("machine", "elf_machine", "byte_order", "abi", "mask", "expected"),
    [
        ("x86_64", None, "little", ABI_64, 0xFF0FFF, "x86_64 x32"),
        ("x86_64", None, "little", ABI_32, 0xFF0FFF, "i386"),
        ("i686", None, "little", NO_REGISTERS, 0, "i386 x86_64 x32"),
        ("x86", (62, 0), "little", NO_REGISTERS, 0, "x86_64 x32 i386"),
        ("x86", (3, 0), "little", NO_REGISTERS, 0, "i386 x86_64 x32"),
        ("aarch64", None, "little", ABI_32, 0x1FFFFFFFF, "arm"),
        ("armv8l", None, "little", ABI_64, 0x1FFFFFFFF, "aarch64"),
        ("arm64", (183, 0), "little", ABI_64, 0x1FFFFFFFF, "aarch64"),
        ("powerpc", (21, 2), "little", ABI_64, 2**45 - 1, "ppc64le"),
        ("powerpc", None, "big", ABI_64, 2**45 - 1, "ppc64"),
        ("ppc64", None, "big", ABI_32, 2**45 - 1, "ppc"),
        ("s390", None, "big", ABI_64, 2**34 - 1, "s390x"),
        ("riscv64", None, "little", ABI_64, 2**32 - 1, "riscv64 riscv32"),
        ("mips64", None, "little", ABI_64, 2**32 - 1, "mips64 mips"),
        ("mips64", None, "big", ABI_32, 2**32 - 1, "mips"),
        ("loongarch", (258, 0x43), "little", ABI_64, 2**32 - 1, "loongarch64"),
        (None, (252, 0x2000_0000), "little", ABI_32, 2**38 - 1, "csky"),
        ("sparc64", (43, 0), "big", ABI_64, 2**32 - 1, ""),
        (None, None, "little", ABI_64, 0x4001FFFFFFFF, "aarch64"),
        (None, None, "little", ABI_32, 0xFFFF, "i386 arm"),
        (None, None, "big", ABI_64, 2**34 - 1, "s390x"),
        (None, None, "little", ABI_64, 0b1_1100_0000, "x86_64 x32"),  # --user-regs=bp,sp,ip
        (None, None, "little", NO_REGISTERS, 0, ""),
    ],
)
def test_recordings(machine, elf_machine, byte_order, abi, mask, expected):
    found = arch.of_recording(machine, elf_machine, byte_order, abi, mask)
    assert [cpu.name for cpu in found] == expected.split()
    assert all(cpu.byte_order == byte_order for cpu in found)
