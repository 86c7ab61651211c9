"""`--off-cpu`: time spent switched out."""

import io
import json
import os
from collections import Counter

import pytest

import pydwfl

import support
from support import ROOT, run, unwind_json
from support.native_perf import recorder
from support.perf_writer import CHAIN_FIELDS, IN_USER, PerfData

CONTEXT_SWITCHES = 3
SWITCH, SWITCH_OUT = 14, 0x2000


@pytest.mark.parametrize("perf", ["perf", "perf-7"])
def test_weights_are_the_times_slept(tmp_path, perf):
    sleeper, path, times = tmp_path / "sleeper", tmp_path / "perf.data", tmp_path / "times"
    run("gcc", "-O2", ROOT / "tests/programs/sleeper.c", "-o", sleeper)
    events = "-e", "cpu-clock", "-e", "context-switches/period=1/", "--switch-events"
    flags = "-F", "99", "--call-graph", "dwarf,1024", "-o", path
    run(recorder(perf), "record", *events, *flags, sleeper, times, env=os.environ | {"HOME": str(tmp_path)})
    if ":u" in run(perf, "evlist", "-i", path):
        pytest.skip("this user may not sample in the kernel, where switches happen")
    weights = Counter()
    for sample in unwind_json(path, "--off-cpu", "--event", "off-cpu"):
        weights.update({frame["function"]: sample["period"] for frame in sample["frames"]})
    napped, dozed = map(int, times.read_text().split())
    assert weights["doze"] == pytest.approx(dozed, rel=0.1)
    assert 0.9 * 100 * 100_000 < weights["nap"] < 1.1 * napped

    report = json.loads(support.pydwfl("report", path, "--off-cpu", "--json").stdout)
    assert report["event"] == "off-cpu"
    assert {row["name"]: row["total"] for row in report["rows"]}["doze"] == weights["doze"]
    table = support.pydwfl("report", path, "--off-cpu", "--event", "off-cpu").stdout
    assert "doze" in table and "kernel.kallsyms" not in table
    assert "--off-cpu weighs them" in support.pydwfl("unwind", path).stderr
    assert "--off-cpu weighs them" not in support.pydwfl("unwind", path, "--comm", "nobody").stderr


@pytest.fixture(params=["little", "big"])
def data(request):
    data = PerfData(request.param)
    data.event("cs", CHAIN_FIELDS, config=CONTEXT_SWITCHES, period=1)
    return data


def switch(data, is_out, cpu_wide=False, *, tid=1, time):
    other_task = data.pack("ii", 99, 99) if cpu_wide else b""
    data.add(SWITCH + cpu_wide, other_task + data.pack("iiQ", 1, tid, time), SWITCH_OUT * is_out)


def leave(data, tid, time, pc=0x10, **kind):
    data.sample(1, tid=tid, time=time - 1, ip=pc, callchain=[IN_USER, pc])
    switch(data, True, tid=tid, time=time, **kind)


def waits(data, **options):
    with pydwfl.open(io.BytesIO(data.to_bytes()), off_cpu=True, event="off-cpu", **options) as recording:
        return [(s.tid, s.frames[0].pc, s.time, s.period) for s in recording]


def advice(data, **options):
    with pydwfl.open(io.BytesIO(data.to_bytes()), **options) as recording:
        recording.profile()
        return " ".join(recording.summary.advice)


@pytest.mark.parametrize("cpu_wide", [False, True])
def test_each_wait_has_the_stack_that_it_began_with(data, cpu_wide):
    leave(data, 1, 100, 0x10, cpu_wide=cpu_wide)
    leave(data, 2, 200, 0x20, cpu_wide=cpu_wide)
    switch(data, False, cpu_wide, tid=2, time=250)
    leave(data, 2, 300, 0x30, cpu_wide=cpu_wide)
    switch(data, False, cpu_wide, tid=1, time=1000)
    data.comm(1, "last", time=2000)
    assert waits(data) == [(2, 0x20, 250, 50), (1, 0x10, 1000, 900), (2, 0x30, 2000, 1700)]
    assert waits(data, tid=1) == [(1, 0x10, 1000, 900)]


def test_a_time_range_takes_its_share_of_a_wait(data):
    leave(data, 1, 100)
    switch(data, False, time=1000)
    assert waits(data, time=(400, 700)) == [(1, 0x10, 700, 300)]
    assert waits(data, time="0.0000005,0.0000008 ,0.0000002 0.0000007,") == [(1, 0x10, 1000, 600)]
    assert waits(data, time=(1001, None)) == []


def test_no_wait_is_made_up(data):
    switch(data, False, time=50)  # it left before recording began
    leave(data, 2, 100)  # its return was lost, and so was its next sample
    switch(data, True, tid=2, time=200)
    switch(data, False, tid=2, time=300)
    leave(data, 3, 400)  # its id goes to a new thread
    data.fork(1, 1, tid=3, time=500)
    switch(data, False, tid=3, time=600)
    data.sample(1, tid=4, time=700)  # it has exited, and has no user stack
    switch(data, True, tid=4, time=701)
    leave(data, 5, 750)  # its return was lost, and then it exited
    data.exit(1, tid=5, time=760)
    leave(data, 0, 800)  # the idle task
    switch(data, False, tid=0, time=900)
    assert waits(data) == []
    assert "Only 4 of 5 context switches" in advice(data, off_cpu=True)


def test_without_the_records_it_says_how_to_make_them(data, tmp_path):
    data.sample(callchain=[IN_USER, 0x10])
    assert "--switch-events" in advice(data, off_cpu=True)
    data.events[0].config = 0
    path = data.write(tmp_path / "perf.data")
    assert (
        "--switch-events -e context-switches" in support.pydwfl("unwind", "--off-cpu", path, status=1).stderr
    )


def test_the_tracepoint_serves_too(tmp_path):
    data = PerfData()
    data.event("sched:sched_switch", CHAIN_FIELDS, type=2, config=372, period=1)
    leave(data, 1, 100)
    switch(data, False, time=12445)
    path = data.write(tmp_path / "perf.data")
    assert "12345 off-cpu:" in " ".join(support.pydwfl("unwind", path, "--off-cpu").stdout.split())
    assert (
        "perf format"
        in support.pydwfl("unwind", path, "--off-cpu", "-o", tmp_path / "out.data", status=2).stderr
    )
