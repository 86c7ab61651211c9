"""When a profile's stacks were sampled."""

import pickle
import random
from collections import Counter

import pytest

import pydwfl

from support.perf_writer import PerfData
from support.profiles import APP, profile_of
from support.recordings import DEMO


def periods_by_slice(profile):
    """By the name of the sampled function, and the slice of time."""
    names = [profile.locations[entry.stack[0]].function for entry in profile]
    periods = Counter()
    for stack, number, _, period in profile.timeline:
        periods[names[stack], number] += period
    return periods


@pytest.mark.parametrize("taken_first", [0, 5])
def test_a_recordings_samples_fall_in_the_slice_of_their_time(taken_first):
    options = {"symfs": DEMO.sysroot, "inline": False}
    with pydwfl.open(DEMO.perf_data, **options) as recording:
        samples = list(recording)[taken_first:]
    with pydwfl.open(DEMO.perf_data, timeline=True, **options) as recording:
        for _ in range(taken_first):
            next(recording)
        profile = recording.profile()
    expected = Counter()
    for s in samples:
        expected[s.frames[0].function, (s.time - samples[0].time) // profile.timeline.slice_time] += s.period
    assert periods_by_slice(profile) == expected
    assert 128 <= max(number for _, number in expected) < 256


def test_it_is_kept_only_on_request():
    with pydwfl.open(DEMO.perf_data, symfs=DEMO.sysroot) as recording:
        assert not list(recording.profile().timeline)


def test_slices_widen_and_survive_merging_and_pickling():
    dice, merged, moments = random.Random(2), pydwfl.Profile(), []
    for start, length in ((5, 10**7), (10**15, 10**13), (77, 10**10)):
        times = [0, *sorted(dice.randrange(length) for _ in range(2000))]
        own = [(dice.choice("abc"), time) for time in times]
        profile = profile_of(*((APP, [name], 1, 3, start + time) for name, time in own))
        merged.merge(pickle.loads(pickle.dumps(profile)))
        moments += own
    counts = Counter((name, time // merged.timeline.slice_time) for name, time in moments)
    assert periods_by_slice(merged) == {key: 3 * count for key, count in counts.items()}
    assert len(list(merged.timeline)) <= 3 * 256


def test_a_process_has_its_last_name_even_if_never_sampled_under_it(tmp_path):
    data = PerfData()
    data.event()
    data.comm(7, "sh")
    data.sample(7, ip=0x1000)
    data.comm(7, "server", is_exec=True)
    data.comm(7, "worker", tid=8)
    data.sample(7, ip=0x1000, tid=8)
    data.write(tmp_path / "perf.data")
    with pydwfl.open(tmp_path / "perf.data") as recording:
        profile = pickle.loads(pickle.dumps(recording.profile()))
    assert {context.comm: name for context, name in profile.process_names.items()} == {
        "sh": "server",
        "worker": "server",
    }
