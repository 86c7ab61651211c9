"""pydwfl against perf and samply, on the same recordings."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest

import pydwfl
from benchmarks import settings, workloads
from benchmarks.measure import Command, folded, unwind
from benchmarks.perf_file import PerfFile
from benchmarks.report import OURS, Goal

from support import program, run

WORKLOADS = {
    "CPython": workloads.cpython,
    "C build": workloads.c_build,
    "clang++": workloads.clang,
    "C++": workloads.cxx,
}
MAIN_WORKLOADS = "CPython", "C build", "clang++"


def perf_script(recording, *flags, perf=settings.PERF):
    version = ".".join(run(perf, "version").split()[-1].split(".")[:2])
    return {f"perf {version}": Command([program(perf), "script", "-i", recording, *flags])}


def samply_import(recording, folder):
    """No contender if samply is not installed, as distributions do not package it."""
    if not shutil.which(settings.SAMPLY):
        return {}
    command = [settings.SAMPLY, "import", "--save-only", "-o", folder / "profile.json", recording]
    return {"samply (no names)": Command(command)}


def reading_alone(recording):
    file = PerfFile(recording)
    layout = file.data_start, file.data_end, file.chain_offset, file.register_mask.bit_count()
    return {"reading alone": Command([workloads.reader(), recording, *layout])}


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_work_being_timed_is_done(name):
    """Speed means nothing if samples are dropped or walks give up early."""
    path = WORKLOADS[name]()
    with pydwfl.open(path) as recording:
        ends = Counter(sample.end for sample in recording)
    assert ends.total() == PerfFile(path).count_samples()
    assert ends["complete"] >= 0.85 * (ends.total() - ends["no-user-stack"]), ends


@pytest.mark.parametrize("name", MAIN_WORKLOADS)
def test_folded(name, race, report, scratch):
    recording = WORKLOADS[name]()
    others = (
        perf_script(recording, "--no-inline") | samply_import(recording, scratch) | reading_alone(recording)
    )
    # The kernel's symbols must then come from /proc/kallsyms, which is slow to read.
    others["pydwfl, no build-id cache"] = replace(folded(recording), home=scratch)
    ours, perf, *samply, _, _ = race(f"{name}, folded", {OURS: folded(recording)} | others)
    # perf takes little time over clang++'s few, large samples, so only the other two have this goal.
    against_perf = Goal(f"{name}, folded: times as fast as perf", perf.cpu / ours.cpu, at_least=7)
    report.require(
        *([] if name == "clang++" else [against_perf]),
        Goal(f"{name}, folded: peak memory over perf's", ours.peak_bytes / perf.peak_bytes, at_most=1),
        *(Goal(f"{name}, folded: times as fast as samply", s.cpu / ours.cpu, at_least=2) for s in samply),
    )
    if not samply:
        pytest.skip("the goals against perf are met; the one against samply needs samply")


def test_folded_with_many_samples(race, report, scratch):
    recording, job = scratch / "repeated.data", f"CPython, folded, {settings.SCALE} times the samples"
    PerfFile(workloads.cpython()).write_repeated(recording, settings.SCALE)
    others = (
        perf_script(recording, "--no-inline") | samply_import(recording, scratch) | reading_alone(recording)
    )
    ours, perf, *samply, _ = race(job, {OURS: folded(recording)} | others)
    report.require(
        Goal(f"{job}: times as fast as perf", perf.cpu / ours.cpu, at_least=20),
        *(Goal(f"{job}: times as fast as samply", s.cpu / ours.cpu, at_least=5) for s in samply),
    )
    if not samply:
        pytest.skip("the goal against perf is met; the one against samply needs samply")


@pytest.mark.parametrize("name", MAIN_WORKLOADS)
def test_script(name, race, report):
    recording = WORKLOADS[name]()
    script = unwind(recording, "--format", "script", "--no-inline")
    ours, perf = race(f"{name}, script", {OURS: script} | perf_script(recording, "--no-inline"))
    report.require(
        Goal(f"{name}, script: times as fast as perf", perf.cpu / ours.cpu, at_least=4),
        Goal(f"{name}, script: peak memory over perf's", ours.peak_bytes / perf.peak_bytes, at_most=1),
    )


@pytest.mark.parametrize("name", ["CPython", "C++"])
def test_inline_frames_and_lines(name, race, report):
    recording = WORKLOADS[name]()
    script = unwind(recording, "--format", "script", "--inline", "--lines")
    others = perf_script(recording, "--inline", "-F", "+srcline")
    ours, perf = race(f"{name}, inline frames and lines", {OURS: script} | others)
    report.require(Goal(f"{name}, inline and lines: CPU time over perf's", ours.cpu / perf.cpu, at_most=0.25))


def test_folded_against_the_perf_that_recorded(race, report):
    """Distributions' older perfs unwind with libunwind rather than libdw."""
    recording = workloads.cpython()
    others = perf_script(recording, "--no-inline", perf="perf")
    ours, perf = race("CPython, folded, against the system's perf", {OURS: folded(recording)} | others)
    report.require(Goal("CPython, folded: CPU time over the system perf's", ours.cpu / perf.cpu, at_most=0.2))
