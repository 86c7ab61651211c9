"""Files written by the release must open whole. make_stored.py says how they were made."""

import json
import pickle
import sys
from pathlib import Path

import pytest

import pydwfl

from support.recordings import DEMO

STORED = Path(__file__).with_name("stored")
CONTENTS = json.loads((STORED / "contents.json").read_text())

# The fields as released, in the order of contents.json. Later ones may be added.
LOCATION = "module build_id file_offset address function symbol offset kernel file line"
INLINED_CALL = "function symbol file line"
CONTEXT = "event comm pid tid end"
FRAME = "pc is_activation module build_id address function symbol offset file line inlined kernel via"
SAMPLE = "comm pid tid time cpu event period arch end"

little_endian_only = pytest.mark.skipif(sys.byteorder != "little", reason="a Profile is stored in host order")


def fields(value, names):
    return [getattr(value, name) for name in names.split()]


def load(name):
    return pickle.loads((STORED / name).read_bytes())


def entries(profile):
    return [[fields(each.context, CONTEXT), list(each.stack), each.samples, each.period] for each in profile]


@little_endian_only
def test_a_pickled_profile_holds_all_that_it_did():
    profile = load("profile.pickle")
    assert isinstance(profile, pydwfl.Profile)
    assert entries(profile) == CONTENTS["entries"]
    assert [
        [*fields(location, LOCATION), [fields(call, INLINED_CALL) for call in location.inlined]]
        for location in profile.locations
    ] == CONTENTS["locations"]


@little_endian_only
def test_a_pickled_profile_can_be_added_to_and_written(tmp_path):
    profile, stack = load("profile.pickle"), load("stack.pickle")
    profile.merge(load("profile.pickle"))
    profile.add_stack(stack, event="by hand", pid=7, tid=8, period=5)
    assert entries(profile)[-1][2:] == [7, (6 << 40) + 5]
    pydwfl.write_profile(profile, tmp_path / "out.folded")
    assert (tmp_path / "out.folded").read_text().splitlines()[0].endswith(f" {(6 << 40) + 5}")


def test_a_pickled_stack_holds_all_that_it_did():
    stack = load("stack.pickle")
    assert isinstance(stack, pydwfl.Stack)
    assert [stack.pcs, stack.end, [fields(frame, FRAME) for frame in stack.frames]] == CONTENTS["stack"]


def test_a_file_in_the_perf_format_gives_the_samples_that_it_did():
    with pydwfl.open(STORED / "chains.data", symfs=DEMO.sysroot, lines=True) as recording:
        samples = [[*fields(s, SAMPLE), [[f.pc, f.function] for f in s.frames]] for s in recording]
        assert not recording.summary.damage
    assert samples == CONTENTS["samples"]
