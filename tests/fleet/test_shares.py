"""`--jobs` on one file: the result and the summary are the serial ones."""

import io
import os
import signal

import pytest

import pydwfl
from pydwfl.fleet import shares
from pydwfl.output.formats import FORMATS
from pydwfl.perf.format import stream

import support
from support.perf_writer import CHAIN_FIELDS, IN_KERNEL, IN_USER, KERNEL, PerfData
from support.recordings import CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

_SWITCH, _SWITCH_OUT, _CONTEXT_SWITCHES = 14, 0x2000, 3
_CODE, _GENERATED, _MODULE = 0x1000, 0x9000, 0xFFFF_FFFF_C000_0000


@pytest.fixture
def answers(monkeypatch):
    """Makes small files worth sharing. Gives the number of samples in each worker's answer."""
    monkeypatch.setattr(shares, "_SMALLEST_SHARE", 1)
    monkeypatch.setattr(stream, "_STEP_BYTES", 4096)
    counts, receive = [], shares._ShareWorker.receive

    def counting(worker):
        answer = receive(worker)
        counts.append(answer and answer[1].ends.total())
        return answer

    monkeypatch.setattr(shares._ShareWorker, "receive", counting)
    return counts


def outputs(path, jobs, **options):
    found = []
    for format in map(FORMATS.get, ("folded", "flamegraph", "pprof")):
        merged, out = pydwfl.profile_files(path, jobs=jobs, **format.keywords, **options), io.BytesIO()
        format.write(merged.profile, out, title="")
        assert merged.files[0].summary.samples
        found.append((out.getvalue(), merged.files))
    return found


def eventful():
    """Processes come, go and are renamed, and each stretch of time has files and faults of its own."""
    data = PerfData()
    data.event("cs", CHAIN_FIELDS, config=_CONTEXT_SWITCHES)
    data.comm(1, "first")
    data.mmap(1, _GENERATED, 0x1000, "//anon")
    for pid in range(2, 32):
        data.fork(pid, 1)
        data.mmap(pid, _CODE, 0x1000, f"/absent/program{pid // 2}")
        data.mmap(-1, _MODULE + 0x1000 * pid, 0x1000, f"[module{pid}]", mode=KERNEL)
        for n in range(100):
            task, time = pid if n % 3 else 1, (100 * pid + n) * 10_000_000
            chain = [IN_KERNEL, _MODULE + 0x1000 * pid, IN_USER, _CODE + n % 7, _GENERATED + n % 5]
            data.add(_SWITCH, data.pack("iiQ", task, task, time - 1000))
            data.sample(task, time=time, ip=chain[1], callchain=chain, mode=KERNEL)
            data.add(_SWITCH, data.pack("iiQ", task, task, time + 1), _SWITCH_OUT)
        data.lost(1)
        data.exit(pid)
        data.finish_round()
    data.comm(1, "last")
    data.sample(1, ip=_GENERATED, callchain=[IN_USER, _GENERATED])
    return data


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ({}, {}),
        ({}, {"off_cpu": True}),
        ({}, {"time": "+5,+25", "comm": "first"}),
        ({"compressed": 83}, {}),
        ({"pipe": True}, {}),
    ],
    ids=str,
)
def test_equals_the_serial_result(tmp_path, answers, form, options):
    path = eventful().write(tmp_path / "perf.data", **form)
    assert outputs(path, 3, **options) == outputs(path, 1, **options)
    assert len(answers) == 6 and all(answers)


@pytest.mark.parametrize("name", ["arm-exidx", "x86_64-and-i386"])
def test_real_recording(answers, name):
    case = CASES[name]
    assert outputs(case.perf_data, 4, symfs=case.sysroot) == outputs(case.perf_data, 1, symfs=case.sysroot)
    assert len(answers) == 9 and all(answers)


def test_bundle(tmp_path, answers):
    case, bundle = CASES["aarch64"], tmp_path / "bundle.tar.zst"
    support.pydwfl("archive", case.perf_data, "--symfs", case.sysroot, "-o", bundle)
    assert outputs(bundle, 2) == outputs(bundle, 1)
    assert len(answers) == 3 and all(answers)


def test_stitching_is_serial(answers):
    case = CASES["aarch64"]
    assert outputs(case.perf_data, 2, symfs=case.sysroot, stitch=True) and not answers


def test_worker_that_dies_fails_the_file(answers, monkeypatch):
    monkeypatch.setattr(shares._ShareWorker, "work", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    (result,) = pydwfl.profile_files(CASES["aarch64"].perf_data, jobs=3).files
    assert "a worker died of signal 9" in result.error and result.summary is None
