"""The steps without CFI, one question at a time."""

import re
import struct

import pytest

from pydwfl.arch import named
from pydwfl.arch.live_frame import LiveFrame
from pydwfl.arch.rule import CFA, Value
from pydwfl.unwind.steps.code import follows_call, is_outermost, rule_without_cfi
from pydwfl.unwind.steps.unseen_code import vdso_guesses

from support import program, run, shared
from support.cfi_oracle import cfi_tables, compare, open_binary, place, reader_of, without_symbols
from support.machines import MACHINES, PROGRAMS

WITH_LIBC = [
    "x86_64",
    "x86_64-musl",
    "i386",
    "aarch64",
    "arm",
    "ppc64le",
    "ppc64",
    "s390x",
    "riscv64",
    "mips64el",
]


def is_resolver(binary, end, rows):
    """i386's jump by returning, and the CFI of aarch64's leaves out what the PLT pushed."""
    code = binary.elf.read(rows[0]["pc"], end - rows[0]["pc"])
    last_jumps = {"i386": (b"\xc2\x0c\0", b"\xc2\x14\0"), "aarch64": (b"\0\x02\x1f\xd6",)}  # ret $n; br x16
    return any(jump in code for jump in last_jumps.get(binary.elf.arch.name, ()))


@pytest.mark.parametrize(
    "case", ["x86_64", "i386", "aarch64", "ppc64le", "s390x", "riscv64", "mips64el", "loongarch64"]
)
def test_rules_agree_with_a_stripped_dynamic_linkers_cfi(case):
    path = next(shared(f"corpus/{case}/sysroot").glob("usr/lib/*/ld*.so*"))
    binary = open_binary(path)
    tables = [table for table in cfi_tables(path, 40) if not is_resolver(binary, *table)]
    verdicts, differences = compare(binary, tables)
    assert [hex(at.pc) for at, _, _ in differences] == []
    assert verdicts["agrees"] > 4 * verdicts["no rule"]


def functions(path):
    rows = re.findall(r"(?m)^(\w+) (\w+) [tTwW] (\S+)$", run("llvm-nm", "--print-size", path))
    return {name: range(int(start, 16) & ~1, int(start, 16) + int(size, 16)) for start, size, name in rows}


@pytest.mark.parametrize("name", sorted(set(WITH_LIBC) - {"ppc64"}))
def test_only_the_entry_and_clones_child_are_outermost(tmp_path, name):
    source = tmp_path / "thread.c"
    source.write_text(
        "#include <pthread.h>\n"
        "void *idle(void *unused) { return unused; }\n"
        "int main(void) { pthread_t thread; return pthread_create(&thread, 0, idle, 0); }\n"
    )
    executable = MACHINES[name].build(tmp_path / "thread", "-static", "-pthread", source=source)
    stripped = without_symbols(MACHINES[name], executable)
    binary, extents = open_binary(stripped), functions(executable)

    def is_outermost(address):
        return is_outermost(place(binary, address))

    assert is_outermost(binary.elf.entry & binary.elf.arch.pc_mask)
    clones = {name for name in extents if re.fullmatch(r"_*clone3?", name)}
    starters = clones | {name for name in extents if re.fullmatch(r"_*(start(_c)?|thread_start\w*)", name)}
    for function in extents.keys() - starters:
        if extent := extents[function]:
            assert not is_outermost(extent.start), function
    for clone in (extents[name].start for name in clones):
        assert not is_outermost(clone)
        returns = [place(binary, address, False) for address in range(clone, clone + 320)]
        assert any(follows_call(each) and is_outermost(each) for each in returns)


def test_a_librarys_first_function_is_no_entry(tmp_path):
    source = tmp_path / "library.c"
    source.write_text("int first(int (*call)(void)) { return call() + 1; }\n")
    run("gcc", "-O2", "-shared", "-nostdlib", "-Wl,-e,first", "-o", tmp_path / "library.so", source)
    binary = open_binary(tmp_path / "library.so")
    assert not any(is_outermost(place(binary, a)) for a in functions(tmp_path / "library.so")["first"])


@pytest.mark.parametrize("name", sorted(set(WITH_LIBC) - {"x86_64-musl"}))
def test_return_addresses_are_those_after_a_disassemblers_calls(tmp_path, name):
    machine = MACHINES[name]
    executable = machine.build(tmp_path / "program", source=PROGRAMS / "awkward.c")
    objdump = machine.compiler.split()[0].replace("gcc", "objdump")
    listing = run(
        objdump, "--disassemble=main", "--disassemble-zeroes", "-j.text", "--no-show-raw-insn", executable
    )
    if name == "ppc64":
        listing = run(objdump, "--disassemble=.main", "--no-show-raw-insn", executable)
    rows = [(int(address, 16), text) for address, text in re.findall(r"(?m)^ *(\w+):\t(.*)$", listing)]
    is_call = [
        bool(re.match(r"(call|blx?|blr|bctrl|brasl|basr|jalr?|bal)\s*(\s|$)", text)) for _, text in rows
    ]
    if name.startswith("ppc"):
        is_call = [call and not text.startswith("blr") for call, (_, text) in zip(is_call, rows, strict=True)]
    distance = 2 if name.startswith("mips") else 1
    binary = open_binary(executable)
    found = [follows_call(place(binary, address, False)) for address, _ in rows[distance:]]
    assert found == is_call[:-distance]
    assert sum(found) > 10


@pytest.mark.parametrize("name", ["x86_64", "i386"])
def test_x86_instructions_are_as_long_as_a_disassembler_says(tmp_path, name):
    executable = MACHINES[name].build(tmp_path / "program", "-static")
    listing = run("objdump", "-d", "-j.text", "--insn-width=15", executable)
    rows = re.findall(r"(?m)^ *(\w+):\t((?:\w\w )+) *\t(.*)$", listing)
    one_of_each = {(re.sub(r"0x\w+|\d+|[<#].*", "", text), len(code)): (at, code) for at, code, text in rows}
    reader = reader_of(open_binary(executable))
    sizes = {code: reader.at(int(at, 16)).size for at, code in one_of_each.values()}
    # fwait and the instruction after it are one to a disassembler.
    understood = {code: size for code, size in sizes.items() if size and not code.startswith("9b")}
    assert {code: size for code, size in understood.items() if size != len(code.split())} == {}
    assert len(understood) > 0.98 * len(sizes)


def test_csky_calls_are_known(tmp_path):
    """No common toolchain builds for it, so bsr, jsr16, jsr32 and two movi go in a relabelled file."""
    (tmp_path / "code.s").write_text(".short 0xe000, 0x0040, 0x7bcd, 0xe8e3, 0, 0x3001, 0xea07, 0x00ad\n")
    run("i686-linux-gnu-gcc", "-nostdlib", "-shared", "-o", tmp_path / "code", tmp_path / "code.s")
    data = bytearray((tmp_path / "code").read_bytes())
    struct.pack_into("<H", data, 18, 252)
    struct.pack_into("<I", data, 36, 0x2000_0000)
    (tmp_path / "code").write_bytes(data)
    binary = open_binary(tmp_path / "code")
    start = binary.elf.section(".text").address
    found = [follows_call(place(binary, start + end, False)) for end in (4, 6, 10, 12, 16)]
    assert found == [True, True, True, False, False]


@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_lazy_binding_leaves_its_pushes_out_of_the_callers_frame(tmp_path, linker):
    program(f"ld.{linker}")
    executable = MACHINES["x86_64"].build(tmp_path / "program", f"-fuse-ld={linker}")
    listing = run("objdump", "-d", "-j.plt", "--no-show-raw-insn", executable)
    header = re.findall(r"(?m)^ *(\w+):\t(push|jmp)", listing)[:3]
    jump = next(index for index, (_, operation) in enumerate(header) if operation == "jmp")
    binary = open_binary(executable)
    rules = [rule_without_cfi(place(binary, int(address, 16))) for address, _ in header[: jump + 1]]
    # The resolver finds two words above the return address, and each push supplies one.
    assert [rule.cfa.offset for rule in rules] == [24 - 8 * pushes for pushes in range(jump, -1, -1)]
    assert {(rule.via, rule.return_address) for rule in rules} == {("stub", Value(CFA, -8, load=True))}


def in_missing_vdso(stack, **registers):
    arch = named("i386")[0]
    values = {arch.register_names[name]: value for name, value in {"esp": 0x8000, **registers}.items()}

    def read(address, size):
        return struct.pack("<4I", *stack)[address - 0x8000 :][:size]

    return list(vdso_guesses(LiveFrame(arch, "[vdso]", 0xF7F0_0559, True, values, read, lambda _: True)))


def test_a_system_call_in_a_missing_vdso_is_known_by_its_pushes():
    (rule,) = in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=8, ecx=9)
    assert (rule.cfa.offset, rule.checked) == (16, True)
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=0xF7F0_0559, ecx=0x8000) == [rule]  # after sysexit


def test_other_code_in_a_missing_vdso_gets_no_guess():
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=8, ecx=1) == []
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=1, edx=8, ecx=9) == []
