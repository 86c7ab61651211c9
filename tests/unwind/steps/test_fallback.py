"""When the usual step fails: wild calls, CFI that makes no sense, and generated code without unwind data."""

import re

import pytest

import pydwfl
from pydwfl import Registers

from support import run
from support.cores import core_of, crashed_stack, stack_at_fault
from support.frames import SP, Library, unwind
from support.machines import MACHINES
from support.targets import build, functions, started

CALLERS = ["mid", "top", "main"]
JIT = 0x66_0000_0000


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return Library("x86_64", tmp_path_factory.mktemp("frames"))


@pytest.mark.parametrize("machine", ["x86_64", "i386", "aarch64", "arm", "ppc64le", "ppc64", "s390x"])
def test_wild_call_in_a_core(tmp_path, machine):
    program = build("astray", tmp_path / "astray", machine=machine)
    for how in "null", "heap":
        stack = crashed_stack(program, how, machine)
        assert (functions(stack)[:4], stack.end) == ([None, *CALLERS], "complete")
    if MACHINES[machine].has_real_signal_frames:
        stack = crashed_stack(program, "null, handled", machine)
        assert (stack.pcs[3], functions(stack)[4:7], stack.end) == (0, CALLERS, "complete")


@pytest.mark.parametrize("machine", ["riscv64", "mips64el"])
def test_wild_call_where_qemu_writes_no_core(tmp_path, machine):
    stack = stack_at_fault(build("astray", tmp_path / "astray", machine=machine), machine)
    assert (stack.pcs[0], functions(stack)[1:4]) == (0, CALLERS)


@pytest.mark.parametrize("how", ["wild", "data", "stack", "null, handled"])
def test_wild_call_as_gdb_shows_it(tmp_path, how):
    program = build("astray", tmp_path / "astray")
    path = core_of(program, how)
    with pydwfl.open_core(path) as core:
        stack = core.stacks()[core.pid]
    script = "f = gdb.newest_frame()\nwhile f: print('pc', f.pc()); f = f.older()"
    shown = run("gdb", "-nx", "-batch", "-ex", f"python exec({script!r})", program, path)
    pcs = [int(pc) for pc in re.findall(r"^pc (\d+)", shown, re.MULTILINE)]
    assert len(pcs) >= 4
    assert stack.pcs[: len(pcs)] == pcs


def test_wild_call_in_a_process(tmp_path):
    program = build("astray", tmp_path / "astray")
    with started(program, "wild, parked") as child, pydwfl.attach(child.pid) as process:
        stack = process.stacks()[child.pid]
    wild = stack.pcs.index(0x2EAD0000)
    assert (functions(stack)[wild + 1 : wild + 4], stack.end) == (CALLERS, "complete")


def test_wild_pc_needs_a_call_that_can_lead_there(x86):
    def from_nowhere(*words):
        return unwind(x86.space(), Registers("x86_64", pc=0xBAD, sp=SP, rbp=SP + 8), x86.stack(*words))

    chain = [0xBAD, x86.dispatcher_back, x86.outermost_back]
    assert from_nowhere(x86.dispatcher_back, 0, x86.outermost_back) == (chain, "complete")
    assert from_nowhere(x86.middle_back, 0, x86.outermost_back) == ([0xBAD], "unmapped")
    assert from_nowhere(x86.dispatcher_back, 0, 0xDEAD) == ([0xBAD], "unmapped")


def test_first_pc_loses_its_signature(tmp_path):
    arm = Library("aarch64", tmp_path)
    registers = Registers("aarch64", pc=arm.leaf | 0x2B << 48, sp=SP, lr=arm.outermost_back)
    assert unwind(arm.space(), registers, arm.stack()) == ([arm.leaf, arm.outermost_back], "complete")


@pytest.mark.parametrize("garbage", [0, 0xDEAD])
def test_subroutine_under_an_interpreters_one_row(x86, garbage):
    stack = x86.stack(x86.interpreter_back, *[garbage] * 5, x86.outermost_back)
    chain = [x86.subroutine, x86.interpreter_back, x86.outermost_back]
    assert unwind(x86.space(), Registers("x86_64", pc=x86.subroutine, sp=SP), stack) == (chain, "complete")


def test_instructions_that_push_from_memory(x86):
    registers = Registers("x86_64", pc=x86.pushes_from_memory, sp=SP)
    chain = [x86.pushes_from_memory, x86.outermost_back]
    assert unwind(x86.space(), registers, x86.stack(x86.outermost_back)) == (chain, "complete")


def test_tail_call_that_one_path_reaches_without_a_frame(x86):
    def from_adapter(pc, word=x86.dispatcher_back):
        registers = Registers("x86_64", pc=pc, sp=SP, rbp=SP + 16)
        return unwind(x86.space(), registers, x86.stack(word, 7, 0, x86.outermost_back))

    chain = [x86.adapter_joined, x86.dispatcher_back, x86.outermost_back]
    assert from_adapter(x86.adapter_joined) == (chain, "complete")
    assert from_adapter(x86.adapter_joined, x86.dispatcher) == (chain[:1], "no-unwind-info")
    for pc in x86.adapter_moving, x86.framed_adapter_joined:  # the word at SP may be a stale one
        assert from_adapter(pc) == ([pc], "no-unwind-info")


def test_frame_pointer_that_the_code_goes_on_to_leave_by(x86):
    def from_leaver(pc, *words):
        registers = Registers("x86_64", pc=pc, sp=SP, rbp=SP + 16)
        return unwind(x86.space(), registers, x86.stack(*words, 0, x86.outermost_back))

    words = x86.leaver_back, 7, SP + 32, x86.dispatcher_back
    chain = [x86.leaf, x86.leaver_back, x86.dispatcher_back, x86.outermost_back]
    assert from_leaver(x86.leaf, *words) == (chain, "complete")
    assert from_leaver(x86.leaf, *words[:3], x86.dispatcher) == (chain[:2], "no-unwind-info")
    assert from_leaver(x86.leaver_left, 0, *words[1:]) == ([x86.leaver_left], "no-unwind-info")


def test_cfa_below_sp_is_found_by_the_copy_that_the_prologue_left(x86):
    def from_rounds(*words):
        return unwind(x86.space(), Registers("x86_64", pc=x86.hash_rounds, sp=SP), x86.stack(*words))

    callers = x86.hashes_back, x86.outermost_back
    assert from_rounds(0, SP + 24, 0, *callers) == ([x86.hash_rounds, *callers], "complete")
    assert from_rounds(0, 0, 0, *callers) == ([x86.hash_rounds], "bad-frame")
    assert from_rounds(SP + 16, SP + 24, x86.hashes_back, *callers) == ([x86.hash_rounds], "bad-frame")
    assert from_rounds(0, SP + 16, x86.middle_back, 0, x86.outermost_back) == ([x86.hash_rounds], "bad-frame")


def with_generated_code(library):
    space = library.space()
    space.map(JIT, JIT + 4096, 0, "//anon")
    return space


def from_generated(x86, *words, rbp=SP + 16, **options):
    registers = Registers("x86_64", pc=JIT, sp=SP, rbp=rbp)
    return unwind(with_generated_code(x86), registers, x86.stack(*words), **options)


def two_generated_frames(x86):
    return 0, 0, SP + 32, JIT + 99, SP + 48, x86.dispatcher_back, 0, x86.outermost_back


def test_frame_pointers_lead_out_of_generated_code(x86):
    chain = [JIT, JIT + 99, x86.dispatcher_back, x86.outermost_back]
    assert from_generated(x86, *two_generated_frames(x86)) == (chain, "complete")
    assert from_generated(x86, *two_generated_frames(x86), max_stack=2) == (chain[:2], "max-stack")
    registers = Registers("x86_64", pc=JIT, sp=SP, rbp=SP + 16)
    stack = pydwfl.Unwinder().unwind(
        with_generated_code(x86), registers, x86.stack(*two_generated_frames(x86))
    )
    assert [frame.via for frame in stack.frames] == ["registers", "frame-pointer", "frame-pointer", "cfi"]


@pytest.mark.parametrize("machine", ["x86_64", "i386", "aarch64"])
def test_copied_code_in_a_core(tmp_path, machine):
    flags = "-fno-omit-frame-pointer", "-fno-pie", "-no-pie"
    stack = crashed_stack(build("generated", tmp_path / "generated", *flags, machine=machine), "", machine)
    assert (functions(stack)[:6], stack.end) == (["crash", None, None, None, "enter", "main"], "complete")


def test_frame_pointers_on_aarch64(tmp_path):
    arm = Library("aarch64", tmp_path)
    registers = Registers("aarch64", pc=JIT, sp=SP, x29=SP)
    stack = arm.stack(SP + 16, JIT + 96, 0, arm.dispatcher_back, 0, arm.outermost_back)
    chain = [JIT, JIT + 96, arm.dispatcher_back, arm.outermost_back]
    assert unwind(with_generated_code(arm), registers, stack) == (chain, "complete")


@pytest.mark.parametrize(
    ("index", "word"),
    [
        (2, 0),
        (2, SP + 16),
        (2, SP + (1 << 30)),
        (3, 0xDEAD),
        (5, "leaf"),
        (5, "middle_back"),
        (7, "leaf"),
        (7, 0),
    ],
    ids=["null", "loop", "far", "unmapped", "no call", "plain call", "CFI finds no call", "CFI finds zero"],
)
def test_chain_that_does_not_come_out_leaves_no_frame(x86, index, word):
    words = list(two_generated_frames(x86))
    words[index] = getattr(x86, word) if isinstance(word, str) else word
    assert from_generated(x86, *words) == ([JIT], "no-unwind-info")


def test_chain_that_runs_off_the_copy(x86):
    assert from_generated(x86, *two_generated_frames(x86)[:4]) == ([JIT], "truncated")


def test_generated_code_without_a_frame_does_not_pass_over_its_caller(x86):
    words = x86.dispatcher_back, SP + 24, x86.dispatcher_back, 0, x86.outermost_back
    assert from_generated(x86, *words, rbp=SP + 8) == ([JIT], "no-unwind-info")


def test_caller_of_a_generated_leaf_is_proved_by_the_call_of_that_caller(x86):
    back, lost = x86.dispatcher_back, ([JIT], "no-unwind-info")

    def from_leaf(*below_record, call=x86.calls_dispatcher_back):
        return from_generated(x86, *below_record, 0, call, x86.outermost_back, rbp=SP + 8 * len(below_record))

    chain = [JIT, back, x86.calls_dispatcher_back, x86.outermost_back]
    assert from_leaf(back) == from_leaf(7, 7, back, 7) == (chain, "complete")
    for words in [0], [x86.middle_back], [x86.dispatcher], [back, back], [JIT + 99, back]:
        assert from_leaf(*words) == lost
    assert from_leaf(back, call=x86.hashes_back) == lost


def test_file_code_is_left_by_its_frame_pointer_only_through_generated_code(x86):
    def from_opaque(*words):
        registers = Registers("x86_64", pc=x86.opaque_lost, sp=SP, rbp=SP + 16)
        return unwind(with_generated_code(x86), registers, x86.stack(*words))

    chain = [x86.opaque_lost, JIT + 99, x86.dispatcher_back, x86.outermost_back]
    assert from_opaque(*two_generated_frames(x86)) == (chain, "complete")
    assert from_opaque(0, 0, SP + 32, x86.dispatcher_back, 0, x86.outermost_back) == (
        chain[:1],
        "no-unwind-info",
    )
