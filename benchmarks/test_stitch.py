"""--stitch: what it completes, how often it is right, and what it costs."""

import pytest

import pydwfl
from benchmarks import settings, workloads
from benchmarks.measure import folded
from benchmarks.perf_file import PerfFile
from benchmarks.report import Goal

# The recording with whole stacks, the size to cut its copies to, and the share that must then reach the root.
CASES = {"mypy": (workloads.mypy, 8192, 98), "clang++": (workloads.clang, 16384, 80)}


def stacks(path, **options):
    with pydwfl.open(path, buildid_dir=settings.HOME / ".debug", inline=False, **options) as recording:
        return [(sample.end, hash(tuple(map(function_of, sample.frames)))) for sample in recording]


def function_of(frame):
    return frame.module, frame.symbol or getattr(frame, "start", frame.pc)


def percent_at_root(samples):
    return 100 * sum(end in ("complete", "stitched") for end, _ in samples) / len(samples)


@pytest.mark.parametrize("name", CASES)
def test_stitch(name, race, report, scratch):
    whole, stack_bytes, goal = CASES[name]
    short = scratch / "short.data"
    PerfFile(whole()).write_shortened(short, stack_bytes)
    plain, stitched = stacks(short), stacks(short, stitch=True)
    are_true = [
        functions == true_functions
        for (end, functions), (true_end, true_functions) in zip(stitched, stacks(whole()), strict=True)
        if (end, true_end) == ("stitched", "complete")
    ]
    job = f"{name} cut to {stack_bytes // 1024} KB"
    without, with_stitch = race(job, {"folded": folded(short), "--stitch": folded(short, "--stitch")})
    report.require(
        Goal(f"{job}: % at the root without --stitch", percent_at_root(plain), at_most=90),
        Goal(f"{job}: % at the root with --stitch", percent_at_root(stitched), at_least=goal),
        Goal(f"{job}: % of stitched stacks that are true", 100 * sum(are_true) / len(are_true), at_least=99),
        Goal(f"{job}: CPU time with --stitch over without", with_stitch.cpu / without.cpu, at_most=1.5),
    )
