"""The filters keep the samples that perf's keep."""

import io

import pytest

import pydwfl

import support
from support import run
from support.native_perf import record
from support.perf_writer import PerfData


def test_filters_agree_with_perf(tmp_path):
    path = record(tmp_path / "perf.data", "sh", "-c", "seq 3000000 | md5sum", flags=["--sample-cpu"])
    fields = "--ns", "-F", "comm,tid,time"
    rows = [line.split() for line in run("perf", "script", "-i", path, *fields).splitlines()]
    tid, (start, end) = rows[-1][1], (rows[at][2].rstrip(":") for at in (2, -3))
    times = f"{start},{end}", f",{start} {end},", "50%", "25%/4", "25%/1,25%/3", "0%-30%,62.5%-100%"
    for flags in ("--pid", tid), ("--tid", f"1,{tid}"), ("--comm", "seq,sh"), *(("--time", t) for t in times):
        theirs = run("perf", "script", "-i", path, *fields, *flags)
        assert 0 < theirs.count("\n") < len(rows)
        assert support.pydwfl("unwind", path, *fields, *flags).stdout == theirs
    cpu = run("perf", "script", "-i", path, "-F", "cpu").split()[-1].strip("[]")
    theirs = run("perf", "script", "-i", path, *fields, "--cpu", int(cpu))
    assert support.pydwfl("unwind", path, *fields, "--cpu", int(cpu)).stdout == theirs != ""


@pytest.mark.parametrize(
    ("time", "complaint"),
    [("10%/11", "parts of 100%"), ("20%-10%", "parts of 100%"), ("%", "parts of 100%"), ("5%", "in seconds")],
)
def test_percentages_that_cannot_be_used(tmp_path, time, complaint):
    data = PerfData()
    data.event()
    data.sample()
    with pytest.raises(pydwfl.Error, match=complaint):
        pydwfl.open(data.write(tmp_path / "perf.data"), time=time)


@pytest.fixture
def four_seconds():
    """A sample each second from 100 on, each on the next CPU."""
    data = PerfData()
    data.event(fields="ip tid time cpu")
    for cpu in range(5):
        data.sample(time=(100 + cpu) * 10**9, cpu=cpu)
    return data


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ({"time": "+1,+2.5"}, [1, 2]),
        ({"time": ",+0"}, [0]),
        ({"time": "+3, +.5,+1"}, [1, 3, 4]),
        ({"time": "+2,103"}, [2, 3]),
        ({"time": "+4,101"}, []),
        ({"time": "+99999999999,"}, []),
        ({"cpu": "0,2-3"}, [0, 2, 3]),
        ({"cpu": 0}, [0]),
        ({"cpu": [4, 1]}, [1, 4]),
        ({"cpu": "2-9", "time": "+0,+2"}, [2]),
    ],
)
def test_cpus_and_times_from_the_start(four_seconds, options, cpus, pipe):
    with pydwfl.open(io.BytesIO(four_seconds.to_bytes(pipe=pipe)), **options) as recording:
        assert [sample.cpu for sample in recording] == cpus


def test_a_range_that_misses_says_what_the_range_is(four_seconds, tmp_path):
    done = support.pydwfl("unwind", four_seconds.write(tmp_path / "perf.data"), "--time", "1,2")
    assert "from 100.000000 to 104.000000, or from +0 to +4.000000" in done.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(({"cpu": cpu}, "such as 0,2-3") for cpu in ("", "3-1", "1,", "a", -1, "9" * 10)),
        *(({"time": time}, "from the first sample") for time in ("+,", "++1", "-1,")),
        ({"time": "+2,+1"}, "ends before it starts"),
        ({"cpu": 0}, "--sample-cpu"),
    ],
)
def test_cpus_and_times_that_cannot_be_used(options, complaint):
    data = PerfData()
    data.event()
    with pytest.raises(pydwfl.Error, match=complaint):
        pydwfl.open(io.BytesIO(data.to_bytes()), **options)
