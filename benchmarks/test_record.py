"""`pydwfl record` beside `py-spy record --native`, on the same running process."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import settings
from benchmarks.measure import Command
from benchmarks.report import Goal

from support import program
from support.targets import started

TARGET = Path(__file__).parent / "programs" / "threads.py"
RATE, SHORT, LONG = 100, 1, 11  # both tools' default rate, and seconds


class Run(NamedTuple):
    samples: float
    cpu: float
    stopped: float
    """Seconds for which the main thread could not run."""


def ours(pid, rate, seconds, output):
    flags = "-p", pid, "--rate", rate, "--duration", seconds, "--format", "folded", "-o", output
    return [sys.executable, "-m", "pydwfl", "record", *flags], 1e9 / rate


def py_spy(pid, rate, seconds, output):
    flags = "-p", pid, "--rate", rate, "--duration", seconds, "--format", "raw", "-o", output
    return [program(settings.PY_SPY), "record", "--native", *flags], 1


def unrunnable_seconds(pid):
    """From an arbitrary start: the time neither on a CPU nor waiting for one. Exact to a scheduler tick."""
    on_cpu, waiting, _ = map(int, Path(f"/proc/{pid}/schedstat").read_text().split())
    return time.monotonic() - (on_cpu + waiting) / 1e9


def run(tool, pid, rate, seconds, folder):
    command, weight = tool(pid, rate, seconds, folder / "stacks")
    before = unrunnable_seconds(pid)
    cpu = Command(command).measure().cpu
    stopped = unrunnable_seconds(pid) - before
    total = sum(int(line.rpartition(" ")[2]) for line in (folder / "stacks").read_text().splitlines())
    return Run(total / weight, cpu, stopped)


def cost_of_a_sample(tool, pid, folder):
    """CPU and stopped time. The short run takes away the cost of starting."""
    short, long = (run(tool, pid, RATE, seconds, folder) for seconds in (SHORT, LONG))
    assert long.samples > 0.8 * RATE * LONG or tool is py_spy
    return (long.cpu - short.cpu) / (RATE * (LONG - SHORT)), long.stopped / long.samples


@pytest.mark.parametrize(
    ("what", "shape", "most"),
    [
        ("1 thread", (1, 0, 0), 0.75),
        ("1 thread and 5,000 mappings", (1, 0, 5000), 0.75),
        ("6 threads", (6, 0, 0), 0.5),
        ("101 threads, 1 busy", (1, 100, 0), 0.25),
    ],
)
def test_against_py_spy(report, tmp_path, what, shape, most):
    costs = {ours: [], py_spy: []}
    with started(program("/usr/bin/python3"), TARGET, *map(str, shape), states=None) as target:
        for _ in range(settings.ROUNDS):
            for tool, measured in costs.items():
                measured.append(cost_of_a_sample(tool, target.pid, tmp_path))
    (cpu, stop), (their_cpu, their_stop) = (map(min, zip(*each, strict=True)) for each in costs.values())

    def goal(name, figure, theirs, limit):
        figures = f"{figure * 1e6:.0f} µs to py-spy's {theirs * 1e6:.0f}"
        return Goal(f"record, {what}: {name} for each sample, {figures}", figure / theirs, at_most=limit)

    goals = [goal("CPU", cpu, their_cpu, most)]
    if shape[0] == 1:  # with more, the main thread also waits for the GIL
        goals.append(goal("time stopped", stop, their_stop, 0.5))
    report.require(*goals)


def test_a_thousand_samples_a_second(report, tmp_path):
    with started(program("/usr/bin/python3"), TARGET, "1", "0", "0", states=None) as target:
        samples = max(run(ours, target.pid, 1000, 5, tmp_path).samples for _ in range(settings.ROUNDS))
    report.require(Goal("record --rate 1000: samples a second", samples / 5, at_least=990))
