"""`Unwinder.symbolize` and `unwind_many`, and the spaces of `from_pid` and `add_jit`."""

import ctypes
import gc
import os
import weakref

import pytest

import pydwfl
from pydwfl import AddressSpace, Registers, Unwinder

from support import ROOT, run
from support.frames import SP
from support.jit import ARENA, Dump
from support.targets import build, functions, started

DEMO = ROOT / "examples/demo/sysroot/opt/raytracer"
BASE, KERNEL = 0x7000_0000, 0xFFFF_FFFF_8100_0000
TRAMPOLINE = bytes.fromhex("4883ec08 ffd1 4883c408 c3")


def names(unwinder, space, *addresses):
    return [frames[-1].function for frames in unwinder.symbolize(space, addresses)]


def test_names_and_lines_are_llvm_symbolizers():
    space, addresses = AddressSpace(), range(0x280, 0x720, 4)
    space.map(BASE, BASE + 0x1000, 0, DEMO)
    ours = Unwinder(lines=True, max_stack=7).symbolize(space, (BASE + address for address in addresses))
    answers = run("llvm-symbolizer", "-e", DEMO, *map(hex, addresses)).strip().split("\n\n")
    compared = 0
    for address, frames, lines in zip(addresses, ours, map(str.splitlines, answers), strict=True):
        assert {(frame.pc, frame.address) for frame in frames} == {(BASE + address, address)}
        if all(frame.line and frame.function for frame in frames):
            theirs = [
                (name, int(place.split(":")[1])) for name, place in zip(lines[::2], lines[1::2], strict=True)
            ]
            assert [(frame.function, frame.line) for frame in frames] == theirs
            compared += len(frames)
    assert compared > len(addresses)


def test_unknown_addresses_and_wrong_arguments(x86):
    unwinder = Unwinder()
    assert unwinder.symbolize(x86.space(), []) == []
    [[frame]] = unwinder.symbolize(x86.space(), [0])
    assert (frame.pc, frame.module, frame.function, frame.kernel) == (0, None, None, False)
    for space, addresses in (
        (x86.space(), 5),
        (x86.space(), ["5"]),
        (x86.space(), [1 << 64]),
        ([5], x86.space()),
    ):
        with pytest.raises(pydwfl.Error, match="address"):
            unwinder.symbolize(space, addresses)


def test_kernel_addresses(x86, tmp_path):
    lines = [(0, "T _text"), (0x10, "T first"), (0x80, "t second"), (0x100, "T _etext")]
    (tmp_path / "kallsyms").write_text("".join(f"{KERNEL + at:x} {rest}\n" for at, rest in lines))
    answers = Unwinder(kallsyms=tmp_path / "kallsyms").symbolize(x86.space(), [KERNEL + 0x84, x86.leaf, 8])
    described = [(frame.function, frame.offset, frame.kernel) for [frame] in answers]
    assert described == [("second", 4, True), ("leaf", 0, False), (None, None, False)]
    with pytest.raises(pydwfl.Error, match="no such file"):
        Unwinder(kallsyms=tmp_path / "absent")


def test_the_running_kernel_names_only_this_machines_addresses(tmp_path):
    with open("/proc/kallsyms") as kallsyms:
        address = next(int(line.split()[0], 16) for line in kallsyms if line.endswith(" vfs_read\n"))
    # Without the privilege, every address is listed as 0.
    assert names(Unwinder(), AddressSpace(), address + 1) == ["vfs_read" if address else None]
    assert names(Unwinder(symfs=tmp_path), AddressSpace(), address + 1) == [None]


def test_a_space_from_a_pid(tmp_path):
    libc = ctypes.CDLL(None)
    vdso = ctypes.CDLL("linux-vdso.so.1")
    addresses = [ctypes.cast(f, ctypes.c_void_p).value for f in (libc.qsort, vdso["__vdso_clock_gettime"])]
    [[qsort], [clock]] = Unwinder(inline=False).symbolize(AddressSpace.from_pid(os.getpid()), addresses)
    assert (qsort.function, qsort.offset, clock.module) == ("qsort", 0, "[vdso]")
    assert clock.function.endswith("clock_gettime")
    with started(build("threads", tmp_path / "threads")) as child, pydwfl.attach(child.pid) as process:
        space, stack = AddressSpace.from_pid(child.pid), process.stacks()[child.pid]
    answers = Unwinder().symbolize(space, [pc - 1 for pc in stack.pcs])
    assert {"park", "main", "_start"} <= {frames[-1].function for frames in answers}
    with pytest.raises(pydwfl.Error, match="no process"):
        AddressSpace.from_pid(child.pid)


def test_a_perf_map_is_followed_as_it_grows_and_is_not_given_to_other_copies(tmp_path):
    path, plain = tmp_path / "names", AddressSpace()
    plain.map(ARENA, ARENA + 0x10, 0, "//anon")
    space, unwinders = plain.copy(), [Unwinder(), Unwinder()]
    space.add_jit(path)
    for line, expected in (
        ("", [None, None]),
        (f"{ARENA:x} 20 old\n", ["old", None]),
        (f"{ARENA:x} 20 new\n{ARENA + 0x5000:x} 20 far\n", ["new", "far"]),
    ):
        with path.open("a") as file:
            file.write(line)
        for unwinder in unwinders:
            assert names(unwinder, space, ARENA + 1, ARENA + 0x5001) == expected
            assert names(unwinder, plain, ARENA + 1) == [None]
    with pytest.raises(pydwfl.Error, match=tmp_path.name):
        space.add_jit(tmp_path)


@pytest.mark.parametrize("is_dump", [False, True])
def test_a_walk_passes_generated_code(x86, tmp_path, is_dump):
    dump = Dump()
    dump.load(ARENA, "py::f:a.py", TRAMPOLINE)
    (tmp_path / "jit").write_bytes(dump.data if is_dump else f"{ARENA:x} b py::f:a.py\n".encode())
    space, unwinder = x86.space(), Unwinder()
    sample = Registers("x86_64", pc=x86.leaf, sp=SP), x86.stack(ARENA + 6, 0, x86.outermost_back)
    assert unwinder.unwind(space, *sample).end == "unmapped"
    space.add_jit(tmp_path / "jit")
    stack = unwinder.unwind(space, *sample)
    assert (stack.end, functions(stack)) == ("complete", ["leaf", "py::f:a.py", "outermost"])


def test_generated_code_goes_with_its_space(tmp_path):
    (tmp_path / "map").write_text(f"{ARENA:x} 20 f\n")
    unwinder, kept = Unwinder(), []
    for _ in range(3):
        space = AddressSpace()
        space.add_jit(tmp_path / "map")
        assert names(unwinder, space, ARENA) == ["f"]
        kept.append(weakref.ref(space._jit))
    gc.collect()
    assert [each() is None for each in kept] == [True, True, False]


def test_many_samples_in_one_call(x86):
    space, registers = x86.space(), Registers("x86_64", pc=x86.leaf, sp=SP)
    whole, cut = x86.stack(x86.middle_back, 0, x86.outermost_back), x86.stack(x86.middle_back)
    stacks = Unwinder().unwind_many((space, registers, memory) for memory in (whole, cut, whole))
    assert [(stack.end, len(stack.pcs)) for stack in stacks] == [
        ("complete", 3),
        ("truncated", 2),
        ("complete", 3),
    ]
    assert stacks[0] is stacks[2]
    for wrong in [space], [(space, registers)], [(registers, space, whole)]:
        with pytest.raises(pydwfl.Error, match="each sample"):
            Unwinder().unwind_many(wrong)


def test_the_answer_does_not_burden_the_cycle_collector():
    space = AddressSpace()
    space.map(BASE, BASE + 0x1000, 0, DEMO)
    answers = Unwinder(lines=True).symbolize(space, range(BASE + 0x280, BASE + 0x720, 4))
    named = [frame for frames in answers for frame in frames if frame.function]
    assert any(frame.inlined for frame in named)
    assert not any(map(gc.is_tracked, named))
    assert gc.isenabled()
