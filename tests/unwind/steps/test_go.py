"""Stripped Go programs, against Go's own tracebacks and against the DWARF of the same build."""

import os
import re
import shutil
from functools import cache
from itertools import pairwise
from random import Random

import pytest

import pydwfl

from support import ROOT, program, run
from support.cores import core_of
from support.frames import unwind
from support.machines import MACHINES
from support.names import locate, open_binary
from support.native_perf import record
from support.targets import functions, started, wait_until

PROGRAMS = ROOT / "tests/programs"
STRIP = "-ldflags=-s -w -extldflags=-rdynamic"  # exported, the C functions keep their names
GOARCH = {"x86_64": "amd64", "aarch64": "arm64"}
GO_TO_C = ["c_outer", "runtime.asmcgocall", "main._Cfunc_c_outer"]
C_TO_GO = ["main.goCallback", "runtime.cgocallback", "crosscall2", "c_inner"]
# For each mode of the program, the frames above the function that printed the traceback.
TOPS = {
    "fault": ["runtime.sigpanic", "main.load", "main.fault"],
    "overflow": ["runtime.newstack", "runtime.morestack", "main.recurse", "main.overflow"],
    "cgo": [*GO_TO_C, *C_TO_GO, *GO_TO_C, *C_TO_GO, *GO_TO_C, "main.callC"],
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def built(machine, *flags):
        path = tmp_path_factory.mktemp("go") / "stacks"
        compiler = program(MACHINES[machine].compiler.split()[0])
        settings = {"GOARCH": GOARCH[machine], "CGO_ENABLED": "1", "CC": compiler}
        command = "go", "build", "-buildvcs=false", *flags, "-o", path
        run(*command, cwd=PROGRAMS / "go_stacks", env=os.environ | settings)
        return path

    return built


def assert_matches(stack, folder, top):
    traceback = (folder / "traceback").read_text().splitlines()
    frames = [f"{frame.function} {frame.file} {frame.line}" for frame in stack.frames]
    assert len(traceback) >= 7
    assert (frames[-len(traceback) :], stack.end) == (traceback, "complete")
    shown = [name for name in functions(stack) if name in top]
    # The runtime may have two functions of one name, one for each calling convention.
    assert [name for name, before in zip(shown, [None, *shown], strict=False) if name != before] == top


@pytest.mark.parametrize("mode", TOPS)
@pytest.mark.parametrize(("machine", "linking"), [("x86_64", "exe"), ("aarch64", "pie")])
def test_a_core_agrees_with_the_traceback(build, machine, linking, mode):
    path = build(machine, f"-buildmode={linking}", STRIP)
    core, symfs = core_of(path, mode, machine), MACHINES[machine].emulator and MACHINES[machine].sysroot
    with pydwfl.open_core(core, executable=path, symfs=symfs or None, lines=True) as target:
        # Newer releases pass the signal from thread to thread, so any of them may come first.
        (stack,) = (stack for stack in target.stacks().values() if "main.main" in functions(stack))
    core.unlink()
    assert_matches(stack, path.parent, TOPS[mode])


def test_a_process_is_followed_across_systemstack(build):
    path = build("x86_64", "-buildmode=exe", STRIP)
    # The runtime prints a fatal error from the system stack, and this pipe is full.
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open(reader, "rb"), open(writer, "wb", buffering=0) as pipe:
        while pipe.write(b"x" * 4096):
            pass
        os.set_blocking(writer, True)
        with started(path, "throw", stderr=pipe, states=None, cwd=path.parent) as child:
            wait_until(lambda: {"runtime.write1", "main.throw"} <= set(functions(main_stack(child.pid))))
            stack = main_stack(child.pid)
    assert_matches(stack, path.parent, ["runtime.write1", "runtime.systemstack", "main.throw"])


def main_stack(pid):
    with pydwfl.attach(pid, lines=True) as process:
        stacks = list(process.stacks().values())
    return next((stack for stack in stacks if "main.main" in functions(stack)), stacks[0])


@pytest.mark.parametrize("linking", ["exe", "pie"])
def test_names_lines_and_inlined_calls_are_those_of_the_dwarf(tmp_path, linking):
    whole, stripped = tmp_path / "whole", tmp_path / "stripped"
    run("go", "build", f"-buildmode={linking}", "-o", whole, PROGRAMS / "goroutines.go")
    stripper = ("llvm-objcopy", "--strip-sections") if linking == "exe" else ("strip",)
    run(*stripper, shutil.copy(whole, stripped))
    listing = run("objdump", "-d", "--no-show-raw-insn", "-j", ".text", whole).splitlines()
    calls = [int(line.split(":")[0], 16) for line in listing if "\tcall " in line][::5]

    def chains(path):
        return [
            [
                (f.function.removesuffix(".abi0").replace("·", "."), os.path.basename(f.file or ""), f.line)
                for f in (*location.inlined, location)
            ]
            for location in locate(open_binary(path), calls, lines=True)
        ]

    pairs = list(zip(chains(stripped), chains(whole), strict=True))
    assert sum(len(ours) > 1 for ours, _ in pairs) > 100
    # The table shortens the names of generic functions, and DWARF has no lines for some wrappers.
    differing = [pair for pair in pairs if pair[0] != pair[1]]
    assert len(differing) < len(pairs) / 50, differing[:5]


def test_a_damaged_table_costs_only_names(tmp_path):
    path = tmp_path / "goroutines"
    run("go", "build", STRIP, "-o", path, PROGRAMS / "goroutines.go")
    elf, image, chance = open_binary(path).elf, path.read_bytes(), Random(1)
    table, text = elf.section(".gopclntab"), elf.section(".text")
    addresses, named = range(text.address, text.address + text.size, 4001), 0
    for number in range(30):
        damaged, reach = bytearray(image), table.size if number % 2 else 80
        for _ in range(1 + reach // 50):
            damaged[table.offset + chance.randrange(reach)] = chance.randrange(256)
        (tmp_path / str(number)).write_bytes(damaged)
        locations = locate(open_binary(tmp_path / str(number)), addresses, lines=True)
        named += sum(location.function is not None for location in locations)
    assert 0 < named < 30 * len(addresses)


@pytest.mark.parametrize("flags", [(), (STRIP,)])
def test_recorded_stacks_end_at_their_start_or_where_they_switch(tmp_path, flags):
    run("go", "build", *flags, "-o", tmp_path / "goroutines", PROGRAMS / "goroutines.go")
    path = record(tmp_path / "perf.data", tmp_path / "goroutines", flags=("--call-graph", "dwarf,16384"))
    with pydwfl.open(path, inline=False) as recording:
        stacks = [([(f.function or "").removesuffix(".abi0") for f in s.frames], s.end) for s in recording]

    # The signals that preempt a goroutine are handled on a stack of their own.
    stacks = [stack for stack in stacks if not any(name.startswith("runtime.sigreturn") for name in stack[0])]

    def ends_through(function):
        return {(names[-1], end) for names, end in stacks if function in names}

    assert ends_through("main.descend") == {("runtime.goexit", "complete")}
    assert ends_through("runtime.newstack") == {("runtime.morestack", "other-stack")}
    assert ends_through("runtime.park_m") <= {("runtime.mcall", "complete")}


def test_a_switch_that_has_not_happened_yet_is_stepped_through_in_a_copy(tmp_path):
    path, sp = tmp_path / "goroutines", 0x7000_0000
    run("go", "build", "-o", path, PROGRAMS / "goroutines.go")

    def instructions(function):
        listing = run("go", "tool", "objdump", "-s", rf"^runtime\.{function}(\.abi0)?$", path)
        return [(int(at, 16), text) for at, text in re.findall(r"\t(0x\w+)\t+\w+\t+(.*)", listing)]

    caller, switch = instructions("gcStart"), instructions("systemstack")
    back = next(at for (_, text), (at, _) in pairwise(caller) if "CALL runtime.systemstack" in text)
    pc, root = switch[1][0], instructions("goexit")[1][0]
    saved = [0] * ("PUSHQ BP" in switch[0][1])
    space = pydwfl.AddressSpace()
    space.map(0x400000, 0x400000 + path.stat().st_size, 0, path)

    def stack_with(word):
        words = [*saved, word, *[root] * 100]
        memory = pydwfl.StackCopy(sp, b"".join(each.to_bytes(8, "little") for each in words))
        return unwind(space, pydwfl.Registers("x86_64", pc=pc, sp=sp), memory)

    assert stack_with(back) == ([pc, back, root], "complete")
    assert stack_with(back + 1) == ([pc], "other-stack")
