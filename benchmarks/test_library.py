"""The library as a profiler calls it. `unwind` is given a real aarch64 stack of 20 frames."""

import os
import pickle
import random
import resource
import subprocess
import sys
import sysconfig
import time
import timeit
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import pydwfl
from benchmarks.measure import Command
from benchmarks.perf_file import PerfFile
from benchmarks.report import Goal
from pydwfl.libdw import Dwfl

from support import ROOT, program, run
from support.recordings import CASES

CASE = CASES["aarch64"]
PROGRAM = "/opt/aarch64"
DEPTH = 20
RELEASE = "a09725c"
PROGRAMS = Path(__file__).with_name("programs")
SP, PC = 31, 32  # in perf's order, which up to SP is DWARF's too

FILE = PerfFile(CASE.perf_data)
STATE = FILE.user_state(next(s["time"] for s in CASE.samples if s["function"] == "recursion_leaf"))
*_, CODE = (mapping for mapping in FILE.code_mappings() if mapping[3] == PROGRAM)  # exec maps it twice


class SampleCallbacks:
    def next_thread(self, previous):
        return 1 if previous is None else None

    def memory_read(self, address, size):
        offset = address - STATE.registers[SP]
        return STATE.stack[offset : offset + size] if 0 <= offset <= len(STATE.stack) - size else None

    def set_initial_registers(self, thread):
        thread.state_registers(0, STATE.registers[:PC])
        thread.state_register_pc(STATE.registers[PC])


@pytest.fixture
def libdw_walk():
    with Dwfl() as dwfl:
        dwfl.report_elf(f"{CASE.sysroot}{PROGRAM}", bias=CODE[0])
        dwfl.attach_state(SampleCallbacks())
        yield lambda: dwfl.getthread_frames(1)


@pytest.fixture
def warm_unwind():
    space = pydwfl.AddressSpace()
    space.map(*CODE)
    registers = pydwfl.Registers.from_perf("aarch64", FILE.register_mask, STATE.registers)
    memory = pydwfl.StackCopy(STATE.registers[SP], STATE.stack)
    with pydwfl.Unwinder(symfs=CASE.sysroot) as unwinder:
        stack = unwinder.unwind(space, registers, memory)
        assert (len(stack.pcs), stack.end) == (DEPTH, "complete")
        yield lambda: unwinder.unwind(space, registers, memory)


def cpu_per_call(function, calls):
    return min(timeit.repeat(function, timer=time.process_time, number=calls)) / calls


def test_against_libdw_walk(benchmark, report, warm_unwind, libdw_walk):
    assert list(benchmark(warm_unwind).pcs) == [frame.pc for frame in libdw_walk().frames]
    speed = cpu_per_call(libdw_walk, 1000) / cpu_per_call(warm_unwind, 20_000)
    report.require(Goal("Unwinder.unwind: times as fast as libdw with Python callbacks", speed, at_least=15))


@pytest.fixture
def release(tmp_path):
    """The folder from which to import release 0.1.0."""
    archive = tmp_path / "release.tar"
    if subprocess.run([program("git"), "-C", ROOT, "archive", "-o", archive, RELEASE]).returncode:
        pytest.skip("needs the project's git history")
    run("tar", "-xf", archive, "-C", tmp_path)
    run(sys.executable, tmp_path / "build_dwfl.py")
    return tmp_path / "src"


def test_a_whole_sample(report, release, tmp_path):
    sample = CASE.sysroot, CODE, FILE.register_mask, STATE.registers, STATE.registers[SP], STATE.stack
    (tmp_path / "sample").write_bytes(pickle.dumps(sample))

    def wall_times(source):
        command = sys.executable, PROGRAMS / "unwind_cost.py", tmp_path / "sample"
        return map(float, run("env", f"PYTHONPATH={source}", *command).split())

    (before, _), (alone, beside) = wall_times(release), wall_times(ROOT / "src")
    report.require(
        Goal("Registers and unwind: wall time over release 0.1.0's", alone / before, at_most=0.5),
        Goal("beside a busy Python thread: over that release's alone", beside / before, at_most=1),
    )


def test_capture(report, tmp_path):
    include, module = f"-I{sysconfig.get_path('include')}", tmp_path / "backtrace_cost.so"
    run("gcc", "-O2", "-shared", "-fPIC", include, PROGRAMS / "backtrace_cost.c", "-o", module)
    printed = run(sys.executable, PROGRAMS / "capture_cost.py", tmp_path)
    frames, ours, their_frames, theirs = map(float, printed.split())
    assert frames == DEPTH
    assert their_frames <= DEPTH
    report.require(Goal("capture() of 20 frames: times glibc's backtrace", ours / theirs, at_most=3))


def test_symbolize(race, report, tmp_path):
    """In the file that holds this Python's interpreter. Whole processes, which print their answers."""
    path = os.path.realpath(next(f.module for f in pydwfl.capture().frames if "_PyEval" in (f.symbol or "")))
    with open(path, "rb") as file:
        elf = ELFFile(file)
        if not elf.get_section_by_name(".debug_info"):
            pytest.skip("needs a Python that was built with debug information")
        text = elf.get_section_by_name(".text")
        start, end, offset = text["sh_addr"], text["sh_addr"] + text["sh_size"], text["sh_offset"]
    addresses = tmp_path / "addresses"
    drawn = random.Random(1).sample(range(start, end), 10_000)
    addresses.write_text("".join(f"{each:#x}\n" for each in drawn))
    commands = {
        "pydwfl": Command([sys.executable, PROGRAMS / "symbolize.py", path, start, end, offset], addresses),
        "llvm-symbolizer": Command([program("llvm-symbolizer"), "-e", path], addresses),
    }
    ours, theirs = race("10,000 addresses with lines", commands, rounds=25)
    report.require(Goal("symbolize: CPU time over llvm-symbolizer's", ours.cpu / theirs.cpu, at_most=1))


def holdings():
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_pages * resource.getpagesize(), len(os.listdir("/proc/self/fd"))


def test_nothing_leaks(report, warm_unwind):
    def unwind_and_name(calls):
        for _ in range(calls):
            assert len(warm_unwind().frames) == DEPTH

    calls = 100_000
    unwind_and_name(1000)
    memory_before, descriptors_before = holdings()
    unwind_and_name(calls)
    memory, descriptors = holdings()
    report.require(
        # The smallest allocation is 16 bytes, so this allows for the allocator's slack but no leak.
        Goal("100,000 unwinds: bytes kept per call", (memory - memory_before) / calls, at_most=4),
        Goal("100,000 unwinds: descriptors kept", descriptors - descriptors_before, at_most=0),
    )
