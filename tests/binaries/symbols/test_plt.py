"""PLT stubs, against objdump's labels and the linkers' own."""

import re

import pytest

from support import run, shared
from support.names import name_at, open_binary, symbol_values

IMPORTS = ["first", "second", "pointed_at"]
SOURCE = """
extern int first(int), second(int), pointed_at(int);
void *pointer(void) { return pointed_at; }
int caller(int x) { return first(x) + second(x) + pointed_at(x); }
"""
X86_64, I386, AARCH64 = "x86_64-linux-gnu", "i686-linux-gnu", "aarch64-linux-gnu"
ARM, RISCV, S390X = "arm-linux-gnueabihf", "riscv64-linux-gnu", "s390x-linux-gnu"
IBT, BTI = "-z ibtplt", "-z force-bti -z pac-plt"


def link(folder, target, linker, flags="", source=SOURCE):
    run(f"{target}-gcc", "-O2", "-fPIC", "-c", "-xc", "-", "-o", folder / "code.o", input=source)
    linker = f"{target}-ld" if linker == "ld" else f"ld.{linker}"
    run(linker, "-shared", *flags.split(), folder / "code.o", "-o", folder / "code.so")
    return folder / "code.so"


def objdump_labels(objdump, path):
    labels = re.findall(r"^([0-9a-f]+) <(.+@plt)>:", run(objdump, "-d", path), re.MULTILINE)
    return {name: int(address, 16) for address, name in labels}


def assert_stubs_are(binary, expected):
    """Every stub starts where expected, covers its first instructions, and no other has a name."""
    sections = [s for s in binary.elf.sections if s.name.startswith(".plt")]
    addresses = [s.address + offset for s in sections for offset in range(s.size)]
    assert {(s.name, s.start) for s in binary.symbols.find(addresses) if s} == set(expected.items())
    for name, start in expected.items():
        assert name_at(binary, start + 7) == name


@pytest.mark.parametrize(
    ("target", "linker", "flags"),
    [
        *[(target, "ld", "") for target in (X86_64, I386, AARCH64, ARM, RISCV, S390X)],
        *[(target, "lld", "") for target in (X86_64, I386, AARCH64, RISCV)],
        (X86_64, "ld", "-z now"),
        (X86_64, "ld", IBT),
        (I386, "ld", IBT),
        (AARCH64, "ld", BTI),
        (ARM, "ld", "--long-plt"),
    ],
)
def test_stubs_are_named_as_objdump_names_them(tmp_path, target, linker, flags):
    path = link(tmp_path, target, linker, flags)
    expected = objdump_labels(f"{target}-objdump", path)
    assert {"first@plt", "second@plt"} <= expected.keys()
    assert_stubs_are(open_binary(path), expected)


@pytest.mark.parametrize(
    ("target", "linker", "flags"), [(ARM, "lld", ""), (X86_64, "lld", "-z force-ibt"), (AARCH64, "lld", BTI)]
)
def test_stubs_are_named_as_the_calls_to_them_imply(tmp_path, target, linker, flags):
    """objdump misplaces the labels of some of these."""
    path = link(tmp_path, target, linker, flags)
    listing = run(f"{target}-objdump", "--disassemble=caller", path)
    calls = [int(address, 16) for address in re.findall(r"\t(?:call|blx?)\s+([0-9a-f]+) <", listing)]
    assert_stubs_are(open_binary(path), {f"{n}@plt": call for n, call in zip(IMPORTS, calls, strict=True)})


@pytest.mark.parametrize("target", [X86_64, I386, AARCH64, ARM, RISCV, S390X])
def test_stubs_are_named_as_mold_names_them(tmp_path, target):
    path = link(tmp_path, target, "mold")
    symbols = symbol_values(path).items()
    expected = {name.partition("$")[0] + "@plt": address for name, address in symbols if "$plt" in name}
    assert len(expected) >= len(IMPORTS)
    assert_stubs_are(open_binary(path), expected)
    run(f"{target}-strip", path)
    assert_stubs_are(open_binary(path), expected)


@pytest.mark.parametrize("target", ["powerpc64le-linux-gnu", "powerpc64-linux-gnu"])
def test_power_stubs_are_named_from_their_symbols(tmp_path, target):
    path = link(tmp_path, target, "ld")
    listing = run(f"{target}-objdump", "-d", path)
    calls = re.findall(r"\tbl\s+([0-9a-f]+) <", listing)
    assert [name_at(open_binary(path), int(call, 16) + 8) for call in calls] == [f"{n}@plt" for n in IMPORTS]


@pytest.mark.parametrize("target", [X86_64, I386, AARCH64])
def test_a_stub_for_an_indirect_function_has_its_name(tmp_path, target):
    source = """
    static int plain(void) { return 1; }
    static void *resolve(void) { return plain; }
    __attribute__((ifunc("resolve"), visibility("hidden"))) int chosen_at_load(void);
    int caller(void) { return chosen_at_load() + 1; }
    """
    path = link(tmp_path, target, "ld", source=source)
    (start,) = objdump_labels(f"{target}-objdump", path).values()
    assert name_at(open_binary(path), start) == "chosen_at_load@plt"


def test_a_mangled_import_is_demangled(tmp_path):
    source = 'int f(void) __asm__("_ZN2ns4leafEv"); int caller(void) { return f() + 1; }'
    path = link(tmp_path, X86_64, "ld", source=source)
    (start,) = objdump_labels(f"{X86_64}-objdump", path).values()
    assert name_at(open_binary(path), start) == "ns::leaf()@plt"


def test_loongarch_stubs_follow_their_relocations():
    """No disassembler here knows the CPU, but the ABI puts 16-byte stubs after a 32-byte header."""
    path = shared("corpus/loongarch64/sysroot/opt/workload/loongarch64/wl")
    names = re.findall(r"JUMP_SLOT +\w+ (\w+)", run("readelf", "-rW", path))
    assert names
    binary = open_binary(path)
    first = binary.elf.section(".plt").address + 32
    assert_stubs_are(binary, {f"{name}@plt": first + 16 * number for number, name in enumerate(names)})
