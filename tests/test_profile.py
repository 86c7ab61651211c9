"""`Profile`: adding to it, reading it, and sharing it between threads."""

import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl
from pydwfl import Frame, Profile, ProfileFrame, ProfileStack, Sample, Stack

from support.recordings import DEMO

FRAMES = [
    Frame(0x5010, True, "/bin/app", "ab", 0x10, "dot", "_Z3dot", None, "v.h", 3, True, False, "registers"),
    Frame(0x5010, True, "/bin/app", "ab", 0x10, "shade", "shade", 4, "a.c", 9, False, False, "registers"),
    Frame(0x5081, False, "/bin/app", "ab", 0x80, "main", "main", 32, "a.c", 20, False, False, "cfi"),
]
SAMPLE = Sample("app", 10, 11, 5, 0, "cycles", 1000, "x86_64", "truncated", FRAMES)


def only_stack(stack, **keywords):
    profile = Profile()
    profile.add_stack(stack, **keywords)
    (only,) = profile.stacks()
    return only


def test_a_sample_brings_its_own_labels_and_period():
    frames = [
        ProfileFrame("/bin/app", "ab", 0x10, "dot", "_Z3dot", None, "v.h", 3, inlined=True, kernel=False),
        ProfileFrame("/bin/app", "ab", 0x10, "shade", "shade", 4, "a.c", 9, inlined=False, kernel=False),
        ProfileFrame("/bin/app", "ab", 0x80, "main", "main", 32, "a.c", 20, inlined=False, kernel=False),
    ]
    assert only_stack(SAMPLE) == ProfileStack(
        frames, samples=1, period=1000, event="cycles", comm="app", pid=10, tid=11, end="truncated"
    )


@pytest.mark.parametrize(
    "keywords", [{"event": "samples"}, {"comm": None}, {"pid": 0}, {"tid": None}, {"period": 1}], ids=str
)
def test_a_keyword_wins_over_the_sample(keywords):
    assert only_stack(SAMPLE, **keywords) == only_stack(SAMPLE)._replace(**keywords)


def test_a_stack_has_no_labels():
    stack = Stack([0x5010, 0x5081], "complete", FRAMES.copy)
    assert only_stack(stack)[1:] == (1, 1, "samples", None, None, None, "complete")


@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_count_is_as_many_calls(count):
    at_once, singly = Profile(), Profile()
    at_once.add_stack(SAMPLE, count=count)
    for _ in range(count):
        singly.add_stack(SAMPLE)
    assert (list(at_once.stacks()), at_once.events) == (list(singly.stacks()), singly.events)
    assert sum(stack.period for stack in at_once.stacks()) == 1000 * count


@pytest.mark.parametrize("keywords", [{"count": -1}, {"count": 1.5}, {"count": 1 << 60}, {"period": "1"}])
def test_bad_amounts_are_refused(keywords):
    with pytest.raises(pydwfl.Error, match=r"the (count|period) must be"):
        Profile().add_stack(SAMPLE, **keywords)


def test_a_recordings_stacks_are_its_samples_added_up():
    def key(each):
        frames = tuple((f.module, f.address, f.function, f.inlined) for f in each.frames)
        return each.event, each.comm, each.pid, each.tid, each.end, frames

    expected, found = Counter(), Counter()
    for sample in pydwfl.open(DEMO.perf_data, symfs=DEMO.sysroot):
        expected[key(sample)] += sample.period
    for stack in pydwfl.open(DEMO.perf_data, symfs=DEMO.sysroot).profile().stacks():
        found[key(stack)] += stack.period
    assert found == expected
    assert found.total() == 825_327_468


@pytest.mark.parametrize("reading", ["folded", "pickle", "merge"])
def test_a_profile_is_read_whole_while_a_thread_adds_to_it(reading, tmp_path, request):
    """Sample n has a function and a thread of its own, so a whole reading has exactly the first so many."""
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-5)
    profile, total = Profile(), 3000

    def add():
        for n in range(total):
            profile.add_stack(
                SAMPLE._replace(frames=[FRAMES[2]._replace(function=f"f{n}", file=None)]), tid=n
            )

    def functions():
        if reading == "folded":
            pydwfl.write_profile(profile, path := tmp_path / "out.folded")
            return {line.split(";")[-1].split()[0] for line in path.read_text().splitlines()}
        copy = pickle.loads(pickle.dumps(profile)) if reading == "pickle" else Profile()
        if reading == "merge":
            copy.merge(profile)
        return {stack.frames[0].function for stack in copy.stacks()}

    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(add)
        while not adding.done():
            found = functions()
            assert found == {f"f{n}" for n in range(len(found))}
    assert len(functions()) == total
