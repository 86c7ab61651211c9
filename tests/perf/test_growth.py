"""What is kept for a task goes when the task is gone, and no sample loses its names to that."""

import gc
import io
import json

import pytest

import pydwfl
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.native.records import contexts
from pydwfl.output.jsonl import write_jsonl
from pydwfl.perf import tasks, threads
from pydwfl.scripting.parameters import Parameters
from pydwfl.unwind import sites
from pydwfl.unwind.generated import GeneratedCode

from support.perf_writer import IN_USER, PerfData, Trickle
from support.recordings import CASES

CODE, JIT = 0x1000, 0x10_0000


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(tasks, "_EXITS_IN_A_SWEEP", 4)
    monkeypatch.setattr(contexts, "_FEWEST_WORTH_CLEARING", 4)
    monkeypatch.setattr(threads, "_FEWEST_WORTH_RENUMBERING", 4)
    monkeypatch.setattr(sites, "_FEWEST_WORTH_FORGETTING", 4)


@pytest.fixture
def data():
    data = PerfData()
    data.event()
    data.comm(10, "shell")
    data.mmap(10, CODE, 0x1000, "/nowhere/shell")
    return data


def sample(data, pid, *chain, **keywords):
    data.sample(pid, callchain=[IN_USER, *chain], **keywords)
    data.finish_round()


def churn(data, pids):
    for pid in pids:
        data.fork(pid, 10)
        data.exit(pid)


def places(data):
    with pydwfl.open(io.BytesIO(data.to_bytes())) as recording:
        return [(sample.comm, sample.frames[0].module) for sample in recording]


def instances(kind):
    gc.collect()
    return sum(issubclass(type(each), kind) for each in gc.get_objects())  # isinstance asks dead proxies


def as_objects(recording):
    return [(s.pid, s.comm, [(f.function, f.module) for f in s.frames]) for s in recording]


def as_text(recording):
    write_jsonl(recording, out := io.BytesIO())
    samples = map(json.loads, out.getvalue().splitlines())
    return [(s["pid"], s["comm"], [(f["function"], f["module"]) for f in s["frames"]]) for s in samples]


def as_parameters(recording):
    def frames(chain):
        return [(entry.get("sym", {}).get("name"), entry.get("dso")) for entry in chain]

    return [(p["sample"]["pid"], p["comm"], frames(p["callchain"])) for p in Parameters(recording)]


@pytest.mark.parametrize("read", [as_objects, as_text, as_parameters])
def test_a_stream_of_processes_that_generate_code(data, tmp_path, read):
    (tmp_path / "tmp").mkdir()
    expected = []
    for pid in range(100, 500):
        (tmp_path / f"tmp/perf-{pid}.map").write_text(f"{JIT:x} 10 made_by_{pid}\n")
        data.fork(pid, 10)
        data.comm(pid, f"job{pid}", is_exec=True)
        data.mmap(pid, JIT, 0x1000, "//anon")
        data.fork(pid, pid, tid=pid + 1000)
        sample(data, pid, JIT + 4, 8 * pid, tid=pid + 1000)
        sample(data, 10, CODE)
        data.exit(pid, tid=pid + 1000)
        data.exit(pid)
        expected.append((pid, f"job{pid}", [(f"made_by_{pid}", f"/tmp/perf-{pid}.map"), (None, None)]))
        expected.append((10, "shell", [(None, "/nowhere/shell")]))
    kinds = tasks.Process, tasks.Thread, JitFunctions, GeneratedCode
    before = list(map(instances, kinds))
    with pydwfl.open(Trickle(data.to_bytes(pipe=True), 1000), symfs=tmp_path) as recording:
        assert read(recording) == expected
        batcher = recording.batcher
        left = [instances(kind) - count for kind, count in zip(kinds, before, strict=True)]
        left += [len(batcher.threads.in_order), batcher.loop.contexts.native.count]
        left += [len(batcher.walker.sites.modules), batcher.walker.sites.native.count]
        assert max(left) < 60, left


@pytest.mark.parametrize("name", ["x86_64", "aarch64"])
def test_stacks_are_unwound_alike_after_the_sites_are_forgotten(name, monkeypatch):
    def stacks():
        case = CASES[name]
        with pydwfl.open(case.perf_data, symfs=case.sysroot) as recording:
            recording.batcher.stop_at_every_record()
            return list(recording)

    kept = stacks()
    monkeypatch.setattr(sites.Sites, "is_mostly_stale", True)
    assert stacks() == kept


def test_a_task_that_is_slow_to_die_keeps_its_name_and_mappings(data):
    data.fork(11, 10)
    data.comm(11, "huge")
    data.exit(11)
    for first in range(100, 130, 3):
        churn(data, range(first, first + 3))
        sample(data, 11, CODE)
    churn(data, range(200, 220))
    sample(data, 11, CODE)
    assert places(data) == [("huge", "/nowhere/shell")] * 10 + [(None, None)]


@pytest.mark.parametrize(("gone", "left"), [(11, 12), (12, 11)])
def test_a_process_lasts_as_long_as_any_thread(data, gone, left):
    data.fork(11, 10)
    data.fork(11, 11, tid=12)
    data.exit(11, tid=gone)
    churn(data, range(100, 120))
    sample(data, 11, CODE, tid=left)
    assert places(data) == [("shell", "/nowhere/shell")]


def test_off_cpu_samples_come_long_after_their_tasks_are_gone():
    data = PerfData()
    data.event("offcpu-time", config=10)
    data.comm(11, "sleeper")
    data.mmap(11, CODE, 0x1000, "/nowhere/sleeper")
    data.exit(11)
    churn(data, range(100, 120))
    sample(data, 11, CODE)
    assert places(data) == [("sleeper", "/nowhere/sleeper")]


def test_a_reused_id_is_not_swept_with_its_last_owner(data):
    churn(data, [11])
    data.fork(11, 10)
    data.fork(10, 10, tid=12)
    data.exit(10, tid=12)
    data.fork(10, 10, tid=12)
    churn(data, range(100, 120))
    sample(data, 11, CODE)
    sample(data, 10, CODE, tid=12)
    assert places(data) == [("shell", "/nowhere/shell")] * 2


def test_exec_by_another_thread_than_the_main_one(data):
    data.fork(11, 10)
    data.fork(11, 11, tid=12)
    data.exit(11)
    data.comm(11, "next", is_exec=True)
    data.mmap(11, CODE, 0x1000, "/nowhere/next")
    churn(data, range(100, 120))
    sample(data, 11, CODE)
    assert places(data) == [("next", "/nowhere/next")]


def test_a_child_still_runs_the_code_of_a_parent_that_is_gone(data, tmp_path):
    (tmp_path / "perf-11.map").write_text(f"{JIT:x} 10 inherited\n")
    data.fork(11, 10)
    data.mmap(11, JIT, 0x1000, "//anon")
    sample(data, 11, JIT)
    data.fork(12, 11)
    data.exit(11)
    churn(data, range(100, 120))
    sample(data, 12, JIT + 4)
    with pydwfl.open(data.write(tmp_path / "perf.data")) as recording:
        assert [s.frames[0].function for s in recording] == ["inherited"] * 2


def test_the_profile_and_the_summary_cover_processes_that_are_gone(data, tmp_path):
    for pid in range(100, 130):
        data.fork(pid, 10)
        data.comm(pid, f"job{pid}")
        data.mmap(pid, JIT, 0x1000, "//anon")
        sample(data, pid, JIT)
        data.exit(pid)
    with pydwfl.open(io.BytesIO(data.to_bytes()), symfs=tmp_path) as recording:
        names = recording.profile().process_names
        assert {c.pid: name for c, name in names.items()} == {n: f"job{n}" for n in range(100, 130)}
        assert "perf-100.map, and likewise for 29 more" in " ".join(recording.summary.advice)


def test_many_threads_in_turn(data):
    tids = range(1000, 4000)
    for tid in tids:
        data.fork(10, 10, tid=tid)
        data.comm(10, f"pool{tid % 3}", tid=tid)
    for tid in [*tids] * 2:
        data.sample(10, tid=tid, callchain=[IN_USER, CODE])
    with pydwfl.open(io.BytesIO(data.to_bytes())) as recording:
        assert [(s.tid, s.comm) for s in recording] == [(tid, f"pool{tid % 3}") for tid in tids] * 2
    with pydwfl.open(io.BytesIO(data.to_bytes()), by_thread=False) as recording:
        counts = [(entry.context.comm, entry.samples) for entry in recording.profile()]
        assert sorted(counts) == [("pool0", 2000), ("pool1", 2000), ("pool2", 2000)]
