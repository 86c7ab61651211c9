"""`pydwfl.open` as a library."""

import io
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl
from pydwfl import libdw

from support import unwind_json
from support.perf_writer import PerfData
from support.recordings import CASES, DEMO


def opened(case=DEMO, **options):
    return pydwfl.open(case.perf_data, symfs=case.sysroot, **options)


def totals(profile):
    counts = Counter()
    for context, stack, samples, _ in profile:
        counts[context.end, *(profile.locations[index].function for index in stack)] += samples
    return counts


@pytest.mark.parametrize("case", [DEMO, CASES["aarch64-and-arm"]], ids=lambda case: case.name)
def test_samples_mirror_jsonl(case):
    with opened(case, lines=True) as recording:
        samples = list(recording)
    as_json = [s._asdict() | {"frames": [frame._asdict() for frame in s.frames]} for s in samples]
    assert as_json == unwind_json(*case.arguments, "--lines")


def test_closed_recording_keeps_only_its_summary():
    with opened() as recording:
        count = sum(1 for _ in recording)
    assert recording.summary.ends == {"complete": count}
    with pytest.raises(pydwfl.Error, match="closed"):
        next(recording)


def test_closing_in_the_middle_of_a_read_ends_it():
    """As a signal handler does, while a pipe keeps the reader waiting."""
    data = PerfData()
    data.event()
    for _ in range(100):
        data.sample()
        data.finish_round()

    class Closing(io.BytesIO):
        def read1(self, size):
            if self.tell() > len(self.getvalue()) / 2:
                recording.close()
            return super().read1(64)

    recording, samples = pydwfl.open(Closing(data.to_bytes(pipe=True))), []
    with pytest.raises(pydwfl.Error, match="closed"):
        samples.extend(recording)
    assert 30 < len(samples) < 60


def test_threads_get_each_sample_once():
    recording = opened()
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(lambda _: [sample.time for sample in recording], range(3)))
    assert sorted(time for share in shares for time in share) == [sample.time for sample in opened()]


def test_profile_holds_the_remaining_samples():
    expected = Counter((s.end, *(f.function for f in s.frames)) for s in list(opened(inline=False))[1:])
    recording = opened(inline=False)
    next(recording)
    assert totals(recording.profile()) == expected


def test_profiles_merge_after_pickling():
    profiles = [opened(case).profile() for case in (DEMO, CASES["s390x"], DEMO)]
    merged = pydwfl.Profile()
    for profile in profiles:
        merged.merge(pickle.loads(pickle.dumps(profile)))
    assert totals(merged) == sum(map(totals, profiles), Counter())


def test_interrupted_recording_does_not_pass_for_finished():
    def interrupt(position):
        raise KeyboardInterrupt

    recording = opened()
    recording.on_progress = interrupt
    with pytest.raises(KeyboardInterrupt):
        list(recording)
    with pytest.raises(pydwfl.Error, match="open it again"):
        list(recording)


def test_a_libdw_that_is_too_old_is_not_blamed_on_the_program():
    with opened(CASES["mips64el"]) as recording:
        recording.profile()
    advice = " ".join(recording.summary.advice)
    assert ("needs libdw 0.192" in advice) == (libdw.version() < (0, 192))
    assert "no unwind information" not in advice
