"""`pydwfl.profile_files`."""

import multiprocessing
import os
import shutil
import signal
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pydwfl
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.fleet import forked, profiler
from pydwfl.perf.recording import Opener

from support.fleet import MIXED, PATHS, TREES
from support.recordings import CASES, DEMO, PROJECT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def _in_project(monkeypatch):
    monkeypatch.chdir(PROJECT)


def entries(profile):
    return [
        (context, [profile.locations[index] for index in stack], samples, period)
        for context, stack, samples, period in profile
    ]


def serial(paths=PATHS):
    return entries(pydwfl.profile_files(paths, search=TREES).profile)


def failed(merged):
    return [file.path for file in merged.files if file.error]


def upon_opening(monkeypatch, name, action):
    """Forked workers inherit this."""
    real_open = Opener.open
    monkeypatch.setattr(
        Opener, "open", lambda self, path: action() if path.endswith(name) else real_open(self, path)
    )


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_holds_every_sample_of_every_cpu():
    told = []
    merged = pydwfl.profile_files(PATHS, search=TREES, on_file=told.append)
    counts = Counter()
    for context, _, samples, _ in merged.profile:
        counts[context.comm] += samples
    assert counts == Counter(sample["comm"] for case in MIXED for sample in case.samples)
    assert [file.summary.samples for file in merged.files] == [len(case.samples) for case in MIXED]
    assert told == merged.files


@pytest.mark.parametrize("jobs", [0, 2, 3, 50])
def test_jobs_equal_serial(jobs):
    assert entries(pydwfl.profile_files(PATHS, jobs=jobs, search=TREES).profile) == serial()


def test_more_batches_than_may_wait(monkeypatch):
    monkeypatch.setattr(forked, "_FILES_PER_BATCH", 1)
    monkeypatch.setattr(forked, "_BATCHES_AHEAD", 0)
    assert entries(pydwfl.profile_files(PATHS, jobs=2, search=TREES).profile) == serial()


@pytest.mark.parametrize(
    "make_executor",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), os.chdir, ["/"]),
    ],
    ids=["threads", "processes elsewhere"],
)
def test_executors_equal_serial(make_executor):
    paths = [*PATHS, "absent.data"]
    with make_executor() as executor:
        merged = pydwfl.profile_files(iter(paths), executor, search=iter(TREES))
    assert entries(merged.profile) == serial()
    assert [file.path for file in merged.files] == paths
    assert [file.summary.name for file in merged.files[:-1]] == PATHS
    assert merged.files[-1].error.startswith("absent.data does not exist")


@pytest.mark.parametrize("position", [0, 2, 7])
def test_a_fatal_file_costs_only_itself(monkeypatch, position):
    upon_opening(monkeypatch, "demo/perf.data", die)
    paths = [*PATHS[:position], str(DEMO.perf_data), *PATHS[position:]]
    monkeypatch.setattr(forked, "_size", lambda path: 1)  # four files to a batch
    merged = pydwfl.profile_files(paths, jobs=2, search=TREES)
    assert failed(merged) == [paths[position]]
    assert "died of signal 9" in merged.files[position].error
    assert entries(merged.profile) == serial()


def test_a_broken_process_pool_costs_only_the_fatal_file(monkeypatch):
    upon_opening(monkeypatch, "demo/perf.data", die)
    paths = [PATHS[0], str(DEMO.perf_data), *PATHS[1:]]
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool, pytest.warns(RuntimeWarning):
        merged = pydwfl.profile_files(paths, pool, search=TREES)
    assert failed(merged) == [paths[1]]
    assert entries(merged.profile) == serial()


def test_an_unforeseen_exception_costs_only_its_file(monkeypatch):
    upon_opening(monkeypatch, "odd.data", lambda: bytes(1 << 62))
    merged = pydwfl.profile_files(["odd.data", *PATHS], search=TREES)
    assert merged.files[0].error == "odd.data: failed with MemoryError"
    assert entries(merged.profile) == serial()


@pytest.mark.parametrize(("limit", "openings"), [(None, 1), ("_MOST_RECORDINGS", 3), ("_MOST_BINARIES", 3)])
def test_binaries_are_kept_between_files_up_to_a_limit(monkeypatch, limit, openings):
    opened, real_init = [], Binary.__init__
    monkeypatch.setattr(
        Binary, "__init__", lambda self, elf, *rest: opened.append(elf.name) or real_init(self, elf, *rest)
    )
    if limit:
        monkeypatch.setattr(profiler, limit, 0)
    with ThreadPoolExecutor(1) as executor:
        pydwfl.profile_files([DEMO.perf_data] * 3, executor, symfs=DEMO.sysroot)
    assert sum(name.endswith("/raytracer") for name in opened) == openings


def test_a_recording_is_not_lent_the_binary_of_an_earlier_one(tmp_path):
    moved = tmp_path / "moved.data"
    moved.write_bytes(DEMO.perf_data.read_bytes().replace(b"/opt/raytracer", b"/srv/raytracer"))
    merged = pydwfl.profile_files([DEMO.perf_data, moved], symfs=DEMO.sysroot)
    assert ["missing-binary" in file.summary.ends for file in merged.files] == [False, True]


def test_a_later_run_sees_new_files(tmp_path):
    case = CASES["aarch64"]
    with ThreadPoolExecutor(1) as executor:
        before = pydwfl.profile_files([case.perf_data], executor, search=tmp_path)
        shutil.copytree(case.sysroot, tmp_path / "new")
        after = pydwfl.profile_files([case.perf_data], executor, search=tmp_path)
    assert ["missing-binary" in run.files[0].summary.ends for run in (before, after)] == [True, False]


@pytest.mark.parametrize("options", [{"max_stack": 0}, {"pid": "me"}])
def test_a_wrong_option_is_raised_wherever_it_is_noticed(options):
    with ThreadPoolExecutor(1) as executor:
        for where in ({}, {"jobs": 2}, {"executor": executor}):
            with pytest.raises(pydwfl.Error, match=next(iter(options))):
                pydwfl.profile_files(PATHS, **where, **options)


def test_misuse():
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(pydwfl.Error, match="not both"):
            pydwfl.profile_files(PATHS, executor, jobs=2)
        with pytest.raises(pydwfl.Error, match="save it to a file"):
            pydwfl.profile_files(["-"], executor)
        with pytest.raises(TypeError, match="sysroot"):
            pydwfl.profile_files(PATHS, executor, sysroot="/")
    with pytest.raises(pydwfl.Error, match="must be a path"):
        pydwfl.profile_files([3])


@given(st.lists(st.integers(0, 1 << 40), max_size=60), st.integers(1, 9))
def test_batches_hold_each_file_once_and_a_possible_pipe_alone(sizes, jobs):
    batches = forked.batches(sizes, jobs)
    assert [index for batch in batches for index in batch] == list(range(len(sizes)))
    assert all(len(batch) == 1 for batch in batches if not all(sizes[index] for index in batch))


def test_batches_share_out_bytes():
    assert forked.batches([10] * 8, 2) == [range(4), range(4, 8)]
    assert forked.batches([30, 10, 10, 10], 2) == [range(1), range(1, 4)]
