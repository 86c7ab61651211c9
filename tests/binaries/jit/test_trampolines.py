"""Each shape of CPython's trampoline, assembled, run one instruction at a time, and unwound at each."""

from itertools import product

import pytest
from elftools.elf.elffile import ELFFile

import pydwfl
from pydwfl import arch
from pydwfl.binaries.files.trees import Folder
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.unwind.space import space_with_jit

from support import run
from support.jit import ARENA, PID, PROGRAMS, SP, Dump
from support.machines import MACHINES
from support.stepper import steps

X86_64 = "sub $8,%rsp; call *%rcx; add $8,%rsp; ret", "push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret"
AARCH64 = "stp x29,x30,[sp,-16]!; mov x29,sp; blr x3; ldp x29,x30,[sp],16"
RISCV64 = "addi sp,sp,-16; sd ra,8(sp); jalr a3; ld ra,8(sp); addi sp,sp,16; jr ra"
SHAPES = [
    *(("x86_64", start + body) for start in ("", "endbr64; ") for body in X86_64),
    *(("aarch64", f"{start}{AARCH64}; ret") for start in ("", "hint 34; ")),
    *(("aarch64", f"{start}hint 25; {AARCH64}; hint 29; ret") for start in ("", "hint 34; ")),
    *(("riscv64", f".option {option}; {RISCV64}") for option in ("rvc", "norvc")),
]


def with_marker(code):
    """As CPython 3.15 dumps it. Read as x86-64 code, this marker would pop two words and return."""
    return code[:-8] + bytes.fromhex("5858c390 af5e0000")


@pytest.mark.parametrize(("name", "shape"), SHAPES)
def test_every_instruction(tmp_path, name, shape):
    machine = MACHINES[name]
    flags = f'-DSHAPE="{shape}"', "-static", "-nostdlib", "-no-pie"
    executable = machine.build(tmp_path / "trampoline", *flags, source=PROGRAMS / "trampoline.c")
    with open(executable, "rb") as file:
        section = ELFFile(file).get_section_by_name("trampoline")
        symbols = section.elffile.get_section_by_name(".symtab")
        start, end = (symbols.get_symbol_by_name(n)[0]["st_value"] for n in ("generated", "generated_end"))
        assert arch.named(name)[0].python_trampoline(end - start) == section.data()[: end - start]
    (tmp_path / f"perf-{PID}.map").write_text(f"{start:x} {end - start:x} py::f:a.py\n")
    dump = Dump()
    dump.load(start, "py::f:a.py", with_marker(arch.named(name)[0].python_trampoline(end - start)))
    (tmp_path / "jit-1.dump").write_bytes(dump.data)
    search_path = JitSearchPath(Folder(str(tmp_path)), str(tmp_path))
    from_map, from_dump = JitFunctions(PID, search_path), JitFunctions(1, search_path)
    from_dump.add_dump("/jit-1.dump")
    pcs = set()
    with pydwfl.Unwinder() as unwinder:
        for step, functions in product(steps(machine, executable), (from_map, from_dump)):
            if any(start <= pc < end for pc in step.chain):
                space = space_with_jit(functions)
                for mapping in step.mappings:
                    space.map(*mapping[:4], image=mapping.image)
                space.map(start, end, 0, "//anon")
                stack = unwinder.unwind(space, step.registers, step.stack)
                assert (list(stack.pcs), stack.end) == (step.chain, "complete")
                assert "py::f:a.py" in [frame.function for frame in stack.frames]
                pcs.add(step.chain[0])
    assert sum(start <= pc < end for pc in pcs) == shape.count(";") + 1 - shape.count(".option")


@pytest.mark.parametrize(
    ("code", "callers"),
    [
        (bytes.fromhex("f30f1efa 4883ec08 ffd1 4883c408 c3"), [ARENA + 10]),
        (with_marker(bytes.fromhex("f30f1efa 4883ec08 ffd1 4883c408 c3")), [ARENA + 10]),
        (bytes.fromhex("90909090 4883ec08 ffd1 4883c408 90 c3"), [ARENA + 10]),
        (with_marker(bytes.fromhex("90909090 4883ec08 ffd1 4883c408 90 c3")), []),
    ],
    ids=["known", "known and marked", "unknown", "unknown and marked"],
)
def test_injected_file_with_cfi_for_another_shape(tmp_path, code, callers):
    (tmp_path / "jitted.s").write_text(
        '.type "py::f", @function; "py::f": .cfi_startproc; .cfi_def_cfa_offset 16\n'
        f'.byte {str(list(code))[1:-1]}; .cfi_endproc; .size "py::f", . - "py::f"\n'
    )
    path = tmp_path / "jitted-1-0.so"
    run("gcc", "-shared", "-nostdlib", "-Wl,-Ttext=0x1000", tmp_path / "jitted.s", "-o", path)
    space = pydwfl.AddressSpace()
    space.map(ARENA, ARENA + 0x1000, 0x1000, path)
    stack = pydwfl.StackCopy(SP, (ARENA + 10).to_bytes(8, "little") + bytes(8))
    with pydwfl.Unwinder() as unwinder:
        pcs = unwinder.unwind(space, pydwfl.Registers("x86_64", pc=ARENA + 4, sp=SP), stack).pcs
    assert list(pcs) == [ARENA + 4, *callers]


def test_injected_function_is_no_entry_point(tmp_path):
    """perf writes a shared object that has no dynamic section, and whose entry is its one function."""
    (tmp_path / "jitted.s").write_text(".globl _start; _start: nop; jmp .\n")
    path = tmp_path / "jitted-1-0.so"
    run("gcc", "-static", "-nostdlib", "-Wl,-Ttext=0x1000", tmp_path / "jitted.s", "-o", path)
    image = path.read_bytes()
    path.write_bytes(image[:16] + b"\3" + image[17:])  # ET_DYN
    space = pydwfl.AddressSpace()
    space.map(ARENA, ARENA + 0x1000, 0x1000, path)
    with pydwfl.Unwinder() as unwinder:
        registers = pydwfl.Registers("x86_64", pc=ARENA + 1, sp=SP)
        assert unwinder.unwind(space, registers, pydwfl.StackCopy(SP, bytes(16))).end == "no-unwind-info"
