"""Steps from one stack to another, and the frames that a stack begins with."""

import pytest

import pydwfl
from pydwfl import Registers

from support import unwind_json
from support.cores import crashed_stack, stack_at_fault
from support.frames import SP, Library, unwind
from support.native_perf import record
from support.targets import build, functions, started


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return Library("x86_64", tmp_path_factory.mktemp("frames"))


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return build("switches", tmp_path_factory.mktemp("switches") / "switches", "-pthread")


@pytest.mark.parametrize("where", ["above", "below"])
def test_process_is_followed_onto_another_stack(switches, where):
    with started(switches, where, "park") as child, pydwfl.attach(child.pid) as process:
        stack = next(stack for tid, stack in process.stacks().items() if tid != child.pid)
    assert [name for name in functions(stack) if name in ("leaf", "on_stack", "top")] == [
        "leaf",
        "on_stack",
        "top",
    ]
    assert stack.end == "complete"


@pytest.mark.parametrize("where", ["above", "below"])
def test_recording_ends_at_the_switch(switches, tmp_path, where):
    samples = unwind_json(record(tmp_path / "perf.data", switches, where))
    found = {(s["end"], *(frame["function"] for frame in s["frames"])) for s in samples}
    assert {each for each in found if each[1] == "leaf"} == {("other-stack", "leaf", "on_stack")}


def test_lower_stack_must_hold_a_return_address(x86):
    def switching_to(word):
        memory = pydwfl.StackCopy(SP, x86.words(0, word, *[0] * 1022, x86.by_rbx_back))
        return unwind(x86.space(), Registers("x86_64", pc=x86.leaf, sp=SP + 8192, rbx=SP), memory)

    assert switching_to(x86.outermost_back) == ([x86.leaf, x86.by_rbx_back, x86.outermost_back], "complete")
    assert switching_to(x86.middle) == ([x86.leaf, x86.by_rbx_back], "bad-frame")


@pytest.mark.parametrize(
    ("base", "frame", "end"),
    [
        ("rbx", SP + 4096, "truncated"),
        ("rbx", SP + (1 << 20), "other-stack"),
        ("rbp", SP + (1 << 20), "truncated"),
        ("rbp", SP + (1 << 30), "other-stack"),
        ("rbp", SP - 4096, "other-stack"),
        ("rbp", 8, "bad-frame"),
    ],
)
def test_frame_outside_the_copy(x86, base, frame, end):
    back, registers = (
        getattr(x86, f"by_{base}_back"),
        Registers("x86_64", pc=x86.leaf, sp=SP, **{base: frame}),
    )
    assert unwind(x86.space(), registers, x86.stack(back)) == ([x86.leaf, back], end)


@pytest.mark.parametrize(
    "machine", ["x86_64", "i386", "aarch64", "arm", "ppc64le", "s390x", "riscv64", "mips64el"]
)
def test_makecontext_starts_a_stack(tmp_path, machine):
    program = build("astray", tmp_path / "astray", '-DHOW="fiber"', machine=machine)
    has_core = machine not in ("riscv64", "mips64el")
    stack = crashed_stack(program, "fiber", machine) if has_core else stack_at_fault(program, machine)
    assert (functions(stack)[:3], len(stack.pcs), stack.end) == (["crash", "mid", "top"], 4, "complete")


def from_leaf(x86, *words):
    return unwind(x86.space(), Registers("x86_64", pc=x86.leaf, sp=SP), x86.stack(*words))


def test_planted_return_address_is_a_root_but_a_function_pointer_is_not(x86):
    assert from_leaf(x86, x86.fiber_end) == ([x86.leaf, x86.fiber_end], "complete")
    for function in x86.by_rbx, x86.works_and_exits, x86.only_exits:
        assert from_leaf(x86, function, 0, 0)[1] != "complete"


def test_zero_is_a_root_under_a_function_that_never_returns(x86):
    assert from_leaf(x86, x86.serves_back, 0, 0) == ([x86.leaf, x86.serves_back], "complete")


def test_zero_is_damage_under_a_function_that_is_only_giving_up(x86):
    for back in x86.checks_its_frame_back, x86.cold_part_back:
        assert from_leaf(x86, back, 0, 0) == ([x86.leaf, back], "bad-frame")


@pytest.mark.parametrize("flags", ["-O2", "-O0 -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "ppc64le"])
def test_start_up_code_that_makes_no_call(tmp_path, machine, flags):
    program = build("startup", tmp_path / "startup", "-static", "-nostdlib", *flags.split(), machine=machine)
    stack = crashed_stack(program, "", machine)
    assert (functions(stack), stack.end) == (["crash", "start_c"], "complete")
