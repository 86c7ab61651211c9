"""What each way out and each way in costs, against folded output with inline frames from a plain file."""

import sys

import pytest

from benchmarks import workloads
from benchmarks.measure import Command, unwind
from benchmarks.perf_file import PerfFile
from benchmarks.report import Goal

from support import program

LIMITS = {"script": 1.5, "pprof": 1.5, "flamegraph": 1.5, "perf": 1.5, "jsonl": 2, "iteration": 2}


def reading(path, way, **keywords):
    if way == "iteration":
        return Command([sys.executable, workloads.PROGRAMS / "iterate.py", path])
    return unwind(path, "--format", way, **keywords)


def test_ways_out(race, report):
    commands = {way: reading(workloads.cpython(), way) for way in ("folded", *LIMITS)}
    folded, *others = race("CPython, each way out", commands)
    report.require(
        *(
            Goal(f"CPython as {way}: CPU time over folded's", cost.cpu / folded.cpu, at_most=limit)
            for (way, limit), cost in zip(LIMITS.items(), others, strict=True)
        )
    )


@pytest.fixture
def way_in(race, report):
    """Races a way in against the plain file, and against a command that only gets at the same bytes."""

    def compare(name, command, chore, chore_command):
        commands = {"plain file": reading(workloads.cpython(), "folded"), name: command, chore: chore_command}
        plain, cost, least = race(f"CPython, from {name}", commands)
        goal = f"CPython from {name}: CPU time over the plain file's plus {chore}"
        report.require(Goal(goal, cost.cpu / (plain.cpu + least.cpu), at_most=1.2))

    return compare


def test_compressed(way_in, scratch):
    PerfFile(workloads.cpython()).write_compressed(path := scratch / "z.data", stream := scratch / "z.zst")
    way_in("a -z file", reading(path, "folded"), "decompressing", Command([program("zstd"), "-dc", stream]))


def test_pipe(way_in, scratch):
    PerfFile(workloads.cpython()).write_repeated_as_pipe(path := scratch / "pipe.data", 1)
    way_in("perf's pipe", reading("-", "folded", piped_input=path), "draining", Command(["cat"], path))


def test_piped_file(way_in):
    """A file's metadata follows its samples, so all of it must be stored first."""
    path = workloads.cpython()
    storing = Command(["sh", "-c", 'copy=$(mktemp) && cat > "$copy" && rm "$copy"'], path)
    way_in("a piped file", reading("-", "folded", piped_input=path), "storing", storing)


@pytest.mark.parametrize("way", ["folded", "script", "pprof", "flamegraph", "iteration"])
def test_threads(way, race, report, scratch):
    """CPython's samples, dealt out in turn to threads."""
    original = PerfFile(workloads.cpython())
    ids = {"1 thread": [5000], "2 threads, 1,024 apart": [5000, 6024], "10,000 threads": range(5000, 15_000)}
    commands = {}
    for name, tids in ids.items():
        original.write_in_threads(path := scratch / f"{len(tids)}.data", tids)
        commands[name] = reading(path, way)
    one, *others = race(f"Threads as {way}", commands)
    report.require(
        *(
            Goal(f"{name} as {way}: CPU time over one thread's", cost.cpu / one.cpu, at_most=1.5)
            for name, cost in zip(list(ids)[1:], others, strict=True)
        )
    )
