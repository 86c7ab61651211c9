"""Rules derived from instructions, against CFI and disassemblers."""

import re

import pytest

from pydwfl.arch.rule import CFA, Value
from pydwfl.unwind.steps.code import rule_without_cfi

from support import program, run, shared
from support.cfi_oracle import cfi_tables, compare, place
from support.machines import MACHINES
from support.names import open_binary, symbol_values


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


def test_push_of_a_word_in_memory(tmp_path):
    path = tmp_path / "code.so"
    source = ".type f, @function; f: pushq (%rdi); popq (%rsi); ret; .size f, . - f\n"
    run("x86_64-linux-gnu-gcc", "-shared", "-nostdlib", "-xassembler", "-", "-o", path, input=source)
    binary, start = open_binary(path), symbol_values(path)["f"]
    assert [rule_without_cfi(place(binary, start + at)).cfa.offset for at in (0, 2, 4)] == [8, 16, 8]


def arm_rules(tmp_path, body, *labels):
    """At labels in a function that starts in Thumb."""
    path = tmp_path / "code.so"
    source = f".syntax unified; .thumb; .type f, %function; f: {body}; .size f, . - f\n"
    run("arm-linux-gnueabihf-gcc", "-shared", "-nostdlib", "-xassembler", "-", "-o", path, input=source)
    return [rule_without_cfi(place(open_binary(path), symbol_values(path)[label] & ~1)) for label in labels]


def test_thumb_switch_through_the_link_register_is_no_return(tmp_path):
    body = """push {r4, lr}; adr lr, 1f; ldr r0, [lr, r0, lsl #2]; add lr, r0
        jump: bx lr; .balign 4; 1: .word 5; pop {r4, pc}"""
    (rule,) = arm_rules(tmp_path, body, "jump")
    assert (rule.cfa.offset, rule.return_address) == (8, Value(CFA, -4, load=True))


def test_conditional_epilogue_in_two_it_blocks(tmp_path):
    body = """push {r4, lr}; sub sp, #16
        before: cmp r0, #0; itttt gt; movgt.w r0, #1; movgt.w r1, #1; movgt.w r2, #1; addgt.w sp, #16
        between: it gt
        last: popgt {r4, pc}
        after: add sp, #16; pop {r4, pc}"""
    rules = arm_rules(tmp_path, body, "before", "between", "last", "after")
    assert [rule and rule.cfa.offset for rule in rules] == [24, None, None, 24]


@pytest.mark.parametrize(
    "before",
    [
        "vldr s0, 1f; b entry; .balign 4; 1: .float -0.7853982",
        "vldr d0, 1f; b entry; .balign 8; 1: .double -0.7853982",
        "adr r0, 1f; bx lr; .balign 4; 1: .float -0.7853982; .type entry, %function; .size entry, 10",
    ],
    ids=["float", "double", "table"],
)
def test_negative_constant_is_no_it_instruction(before, tmp_path):
    body = f"{before}; entry: push {{r4, lr}}; nop; nop; nop; pop {{r4, pc}}"
    (rule,) = arm_rules(tmp_path, body, "entry")
    assert (rule.cfa.offset, rule.return_address.load) == (0, False)


def test_jump_into_an_unrolled_loop_is_no_veneer(tmp_path):
    body = """nop; .arm; .balign 4; .type copy, %function
        copy: push {r4, lr}; ldr lr, [r1]; jump: add pc, pc, ip; nop; pop {r4, pc}; .size copy, . - copy"""
    (rule,) = arm_rules(tmp_path, body, "jump")
    assert (rule.cfa.offset, rule.return_address) == (8, Value(CFA, -4, load=True))
