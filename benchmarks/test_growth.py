"""How costs grow with processes, JIT functions, mappings, libraries and events."""

import random
import shutil
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks import settings
from benchmarks.measure import Command, folded, unwind
from benchmarks.report import Goal

from support import run
from support.perf_writer import IN_USER, PerfData

CODE, JIT = 0x40_0000, 0x7E00_0000_0000


@pytest.fixture
def tenfold(race, report):
    """Races the commands for `count` things and for ten times as many, and gives the second cost."""

    def compare(what, count, command_for, rounds=settings.ROUNDS):
        few, many = race(f"Many {what}", {f"{n:,}": command_for(n) for n in (count, 10 * count)}, rounds)
        report.require(Goal(f"10 times the {what}: times the CPU time", many.cpu / few.cpu, at_most=12))
        return many

    return compare


def new_recording():
    data = PerfData()
    data.event(fields="ip tid period callchain")  # without times, a run of records can be repeated
    data.comm(1, "init")
    return data


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("format", ["script", "folded"])
def test_short_processes(format, tenfold, report, scratch):
    """Each forks, runs another program with four libraries, gives a sample and exits."""
    data, placeholder = new_recording(), 0x7ABC_DEF1
    start = data.to_bytes(pipe=True)
    data.records.clear()
    data.fork(placeholder, 1)
    data.comm(placeholder, "job", is_exec=True)
    for number in range(5):
        data.mmap(placeholder, CODE + 0x2000 * number, 0x1000, f"/nowhere/{number}.so")
    data.sample(placeholder, callchain=[IN_USER, CODE + 8, CODE + 0x2008])
    data.exit(placeholder)
    data.finish_round()
    life = data.record_bytes().split(struct.pack("<i", placeholder))

    def command(count):
        with open(path := scratch / f"{count}.data", "wb") as file:
            file.write(start)
            file.writelines(struct.pack("<i", pid).join(life) for pid in range(2, count + 2))
        return unwind("-", "--format", format, piped_input=path)

    many = tenfold(f"processes as {format}", 100_000, command, rounds=1)
    report.require(Goal(f"A million processes as {format}: peak MB", many.peak_bytes / 1e6, at_most=100))


def test_jit_functions(tenfold, scratch):
    """CPython fills arenas of 64 kB, each below the last."""

    def command(count):
        lines = (f"{JIT - n // 4096 * 65536 + n % 4096 * 16:x} b py::f{n}:app.py\n" for n in range(count))
        (scratch / f"perf-{count}.map").write_text("".join(lines))
        data = new_recording()
        data.mmap(count, JIT - (1 << 30), 2 << 30, "//anon")
        data.sample(count, callchain=[IN_USER, JIT + 4])
        return folded(data.write(scratch / f"{count}.data"))

    tenfold("JIT functions", 20_000, command)


def test_anonymous_addresses(tenfold, scratch):
    def command(count):
        data, rng = new_recording(), random.Random(0)
        data.mmap(1, JIT, 1 << 30, "//anon")
        for _ in range(count // 10):
            data.sample(1, callchain=[IN_USER, *(JIT + rng.randrange(1, 1 << 30) for _ in range(10))])
        return folded(data.write(scratch / f"{count}.data"), "--symfs", scratch)

    tenfold("anonymous addresses", 20_000, command)


def test_mappings(tenfold, scratch):
    """From the top down, as mmap places them."""

    def command(count):
        data = new_recording()
        for number in range(count):
            data.mmap(1, JIT - 0x2000 * number, 0x1000, "/nowhere/library.so")
        data.sample(1, callchain=[IN_USER, JIT])
        return folded(data.write(scratch / f"{count}.data"))

    tenfold("mappings", 20_000, command)


def test_libraries(tenfold, scratch):
    run("gcc", "-xc", "-", "-shared", "-fPIC", "-o", scratch / "f.so", input="int f(void) { return 1; }")
    loader = "import ctypes, sys; list(map(ctypes.CDLL, sys.argv[1:])); print(flush=True); sys.stdin.read()"
    with ExitStack() as processes:

        def command(count):
            paths = [shutil.copy(scratch / "f.so", scratch / f"{count}-{n}.so") for n in range(count)]
            process = subprocess.Popen(
                [sys.executable, "-c", loader, *paths], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            assert processes.enter_context(process).stdout.readline()
            return Command([sys.executable, "-m", "pydwfl", "stack", process.pid, "--no-inline"])

        tenfold("libraries in `stack PID`", 500, command)


@pytest.mark.parametrize("format", ["script", "pprof"])
def test_events(format, tenfold, scratch):
    def command(count):
        data = PerfData()
        for number in range(count):
            event = data.event(f"probe:at{number}", "identifier ip tid time period", config=number)
            data.sample(event=event, ip=CODE)
        return unwind(data.write(scratch / f"{count}.data"), "--format", format)

    tenfold(f"events as {format}", 1600, command)
