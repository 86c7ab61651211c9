"""Code whose CFI is known to be wrong, unwound at each of its instructions."""

import re
from itertools import pairwise

import pytest

import pydwfl

from support import run
from support.machines import MACHINES, need_libdw_for
from support.stepper import CODE_REACH, steps, true_stacks

CLANG_ARM = "clang --target=arm-linux-gnueabihf -march=armv7-a"
SIGRETURN_32 = bytes.fromhex("58 b877000000 cd80")


def stacks_of(tmp_path, name, source, flags="", compiler=None):
    """Every stack of a run, none of which is false."""
    machine = MACHINES[name]
    need_libdw_for(machine.arch)
    flags = f"-Wl,-z,now {flags}".split()
    executable = machine.build(tmp_path / "program", *flags, source=source, compiler=compiler)
    return [stack for _, stack in true_stacks(steps(machine, executable))]


def cut_short(stacks):
    """The named functions in which a stack that is not whole starts."""
    return {stack.frames[0].function for stack in stacks if stack.end != "complete"} - {None}


@pytest.mark.parametrize(
    ("name", "compiler", "flags"),
    [
        ("arm", None, "-mthumb"),
        ("arm", None, "-mthumb -O0"),
        ("arm", None, "-mthumb -fno-omit-frame-pointer"),
        ("arm", None, "-marm"),
        ("arm", CLANG_ARM, "-mthumb"),
        ("arm", CLANG_ARM, "-marm"),
        ("riscv64", "clang --target=riscv64-linux-gnu", "-fomit-frame-pointer"),
        ("ppc64le", "clang --target=powerpc64le-linux-gnu", "-fomit-frame-pointer"),
    ],
)
def test_frames_that_are_built_and_freed_in_steps(tmp_path, name, compiler, flags):
    stacks = stacks_of(tmp_path, name, "large_frames.c", f"-g {flags}", compiler)
    assert len(stacks) > 1000
    assert cut_short(stacks) <= {"__libc_start_main@plt"}


@pytest.mark.parametrize("flags", ["", "-mno-relax", "-fno-asynchronous-unwind-tables"])
def test_frames_that_millicode_builds_and_frees(tmp_path, flags):
    stacks = stacks_of(tmp_path, "riscv64", "large_frames.c", f"-msave-restore {flags}")
    whole = {stack.frames[0].function for stack in stacks if stack.end == "complete"}
    assert {"__riscv_save_0", "__riscv_restore_0"} <= whole
    # The last instruction of a shared tail does not show which entry led there.
    assert all(function.startswith("__riscv_save_") for function in cut_short(stacks))
    assert sum(stack.end != "complete" for stack in stacks) < 0.01 * len(stacks)


@pytest.mark.parametrize("flags", ["", "-static"])
def test_i386_string_routines_that_lose_count_of_their_pushes(tmp_path, flags):
    stacks = stacks_of(tmp_path, "i386", "strings.c", f"-fno-builtin {flags}")
    assert len(stacks) > 4000
    # main realigns the stack, and keeps the old SP in a register that no call is known to preserve.
    assert all(stack.frames[-1].function == "main" for stack in stacks if stack.end != "complete")


def test_the_helper_inside_i386s_entry_code_is_not_outermost(tmp_path):
    stacks = stacks_of(tmp_path, "i386", "awkward.c")
    assert ["_start", "_start"] in ([frame.function for frame in stack.frames] for stack in stacks)


@pytest.mark.parametrize(
    ("name", "compiler"),
    [
        *((name, None) for name in ("i386", "aarch64", "arm", "ppc64le", "s390x", "riscv64", "mips64el")),
        ("x86_64", "g++"),
        ("arm", "arm-linux-gnueabihf-g++"),
    ],
)
def test_frame_that_the_unwinder_overwrites_ends_the_stack(tmp_path, name, compiler):
    stacks = stacks_of(tmp_path, name, "throws.cpp" if compiler else "throws.c", "-fexceptions", compiler)
    throwing = [stack for stack in stacks if "_Unwind_Resume" in (frame.function for frame in stack.frames)]
    cut = [stack for stack in throwing if stack.frames[-1].function == "_Unwind_Resume"]
    assert {stack.end for stack in cut} == {"no-unwind-info"}
    # ARM's unwinder overwrites it from the start; the others, only once they have found the handler.
    assert name == "arm" or len(cut) < 0.2 * len(throwing)


@pytest.mark.parametrize(
    ("name", "compiler", "flags"),
    [
        ("i386", None, "-mindirect-branch=thunk -fno-toplevel-reorder -fno-reorder-functions"),
        ("x86_64", None, "-mindirect-branch=thunk -fno-toplevel-reorder -fno-reorder-functions"),
        ("x86_64", "clang", "-mretpoline"),
    ],
)
def test_the_target_of_a_retpoline_is_not_its_caller(tmp_path, name, compiler, flags):
    """GCC's thunks have CFI, and LLVM's have none."""
    machine = MACHINES[name]
    flags = f"-Os -Wl,-z,now -fcf-protection=none {flags}".split()
    executable = machine.build(tmp_path / "program", *flags, source="retpoline.c", compiler=compiler)
    stepped = steps(machine, executable)
    with pydwfl.Unwinder() as unwinder:
        stacks = [unwinder.unwind(step.space, step.registers, step.stack) for step in stepped]
        chains = [([frame.function or "" for frame in stack.frames], stack.end) for stack in stacks]
    found = [(chain[1:3], end) for chain, end in chains if re.search("indirect_thunk|retpoline", chain[0])]
    whole, cut = (["dispatch", "main"], "complete"), ([], "no-unwind-info")
    # A thunk runs a call, a store and a return. Only CFI tells that the call's word is no return address.
    assert found == ([whole, cut, cut] if compiler == "clang" else [whole] * 3)


@pytest.mark.parametrize("name", ["i386", "x86_64"])
@pytest.mark.parametrize("kind", ["thunk", "thunk-inline"])
def test_the_ret_of_a_return_thunk_skips_no_caller(tmp_path, name, kind):
    machine = MACHINES[name]
    flags = f"-Os -Wl,-z,now -fcf-protection=none -mfunction-return={kind}".split()
    stepped = list(steps(machine, machine.build(tmp_path / "program", *flags, source="retpoline.c")))
    pop_and_ret = b"\x8d\x64\x24%c\xc3" % (4 if name == "i386" else 8)
    checked = 0
    with pydwfl.Unwinder() as unwinder:
        for step, after in pairwise(stepped):
            if step.code[: CODE_REACH + 1].endswith(pop_and_ret):
                # The stepper takes the thunk's own call for a real one, so the next step is the measure.
                stack, returned = (unwinder.unwind(s.space, s.registers, s.stack) for s in (step, after))
                assert (stack.pcs[1:], stack.end) == (returned.pcs, "complete")
                checked += 1
    assert checked >= 3  # target, dispatch and main


def test_a_nameless_function_just_past_a_trampoline_is_no_trampoline(tmp_path):
    machine = MACHINES["i386"]
    executable = machine.build(tmp_path / "program", "-static", source="sets_handler.c")
    run("i686-linux-gnu-strip", "--keep-symbol=main", executable)
    past = [step for step in steps(machine, executable) if step.code[:CODE_REACH].endswith(SIGRETURN_32)]
    assert [stack.end for _, stack in true_stacks(past)] == ["complete"]
