"""Unwinds programs built without CFI at every instruction that they run, with symbols and stripped."""

from collections import Counter

import pytest

import pydwfl

from support.cfi_oracle import without_symbols
from support.machines import MACHINES, need_libdw_for
from support.stepper import address_space, steps

NO_CFI = "-fno-asynchronous-unwind-tables -fno-unwind-tables -g0"

# The machine, the compiler if not its GCC, and flags.
BUILDS = [
    ("x86_64", None, "-fstack-clash-protection -fcf-protection"),
    ("x86_64", None, "-O0"),
    ("x86_64", "clang", "-fno-omit-frame-pointer -fstack-clash-protection"),
    ("x86_64-musl", None, "-static"),
    ("i386", None, "-fno-omit-frame-pointer"),
    ("i386", None, ""),
    ("aarch64", None, "-fstack-clash-protection -mbranch-protection=standard"),
    ("aarch64", "clang --target=aarch64-linux-gnu", "-fomit-frame-pointer"),
    ("arm", None, "-mthumb"),
    ("arm", None, "-marm -O0"),
    ("arm", None, "-marm -funwind-tables"),
    ("arm", "arm-linux-gnueabihf-g++ -x c++", "-mthumb -funwind-tables -static-libstdc++ -static-libgcc"),
    ("arm", "clang --target=arm-linux-gnueabihf", "-march=armv7-a -mthumb -funwind-tables"),
    ("armeb", None, "-march=armv7-a -mapcs-frame"),
    ("ppc64le", None, ""),
    ("ppc", None, ""),
    ("s390x", None, ""),
    ("riscv64", None, ""),
    ("riscv64", None, "-msave-restore"),
    ("riscv32", None, "-O0"),
    ("mips64el", None, ""),
    ("mips", None, ""),
]


def with_file(mappings, old, new):
    return address_space(m._replace(path=str(new)) if m.path == str(old) else m for m in mappings)


def stacks_at_every_step(machine, executable):
    """Each step within the program's own code, with its stack from that file and from a stripped copy."""
    stripped = without_symbols(machine, executable)
    with pydwfl.Unwinder() as unwinder:
        known, spaces = None, {}
        for step in steps(machine, executable):
            if step.mappings is not known:
                known = step.mappings
                spaces = {"named": step.space, "stripped": with_file(known, executable, stripped)}
                own = next(mapping for mapping in known if mapping.path == str(executable))
            if step.callers and own.start <= step.chain[0] < own.end:
                for kind, space in spaces.items():
                    yield kind, step, unwinder.unwind(space, step.registers, step)


@pytest.mark.parametrize(("name", "compiler", "flags"), BUILDS)
def test_no_frame_is_false_and_nearly_every_stack_is_whole(tmp_path, name, compiler, flags):
    machine = MACHINES[name]
    need_libdw_for(machine.arch)
    flags = f"{NO_CFI} {flags} -Wl,-z,now".split()
    executable = machine.build(tmp_path / "named", *flags, source="awkward.c", compiler=compiler)

    total, whole = Counter(), Counter()
    for kind, step, stack in stacks_at_every_step(machine, executable):
        where = f"{kind}, at {stack.frames[0].address:#x}"
        assert list(stack.pcs) == step.chain[: len(stack.pcs)], where
        assert stack.end != "complete" or len(stack.pcs) == len(step.chain), where
        total[kind] += 1
        whole[kind] += stack.end == "complete"
    assert total["named"] > 400
    assert whole["named"] > 0.95 * total["named"]
    assert whole["stripped"] > 0.85 * total["stripped"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("aarch64", "--target=aarch64-linux-gnu -fno-omit-frame-pointer"),
        ("aarch64", "--target=aarch64-linux-gnu -fomit-frame-pointer"),
        ("arm", "--target=arm-linux-gnueabihf -march=armv7-a -mthumb"),
        ("arm", "--target=arm-linux-gnueabihf -march=armv7-a -marm"),
        ("riscv64", "--target=riscv64-linux-gnu"),
        ("s390x", "--target=s390x-linux-gnu"),
    ],
)
def test_epilogues_that_clangs_cfi_leaves_out(tmp_path, name, flags):
    machine, with_cfi = MACHINES[name], "-g -fasynchronous-unwind-tables -Wl,-z,now"
    executable = machine.build(tmp_path / "named", source="awkward.c", compiler=f"clang {flags} {with_cfi}")
    stacks = list(stacks_at_every_step(machine, executable))
    for kind, step, stack in stacks:
        true = step.chain if stack.end == "complete" else step.chain[: len(stack.pcs)]
        assert stack.pcs == true, f"{kind}, at {stack.frames[0].address:#x}"
    ends = [stack.end for kind, _, stack in stacks if kind == "named"]
    assert ends.count("complete") > 0.95 * len(ends) > 400


@pytest.mark.parametrize(
    ("name", "flags", "via"),
    [("x86_64", "-O0", "frame-pointer"), ("x86_64", "-O2", "stub"), ("arm", "-funwind-tables", "exidx")],
)
def test_frames_say_how_they_were_found(tmp_path, name, flags, via):
    machine = MACHINES[name]
    executable = machine.build(tmp_path / "named", *NO_CFI.split(), flags, "-Wl,-z,now", source="awkward.c")
    with pydwfl.Unwinder() as unwinder:
        stacks = (
            unwinder.unwind(step.space, step.registers, step).frames for step in steps(machine, executable)
        )
        frames = next(frames for frames in stacks if frames[0].function == "leaf")
    assert [frame.function for frame in frames[:3]] == ["leaf", "calling_switch", "main"]
    assert frames[2].via == via
