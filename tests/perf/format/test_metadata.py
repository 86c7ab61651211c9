"""What a recording says about itself."""

import io

import pytest

from support import perf_writer as writer
from support.perf_reader import read
from support.perf_writer import PerfData


@pytest.fixture(params=["little", "big"])
def data(request):
    return PerfData(request.param)


@pytest.fixture(params=[False, True], ids=["file", "pipe"])
def describe(request, data):
    def stream():
        data.sample()
        return read(io.BytesIO(data.to_bytes(pipe=request.param))).stream

    return stream


def test_the_machine_and_the_command(data, describe):
    data.event(flags=("use_clockid",), clock=1)
    data.features = {
        4: data.string("6.1.0"),
        5: data.string("6.1.9"),
        11: data.pack("I", 2) + data.string("perf") + data.string("record"),
        33: data.pack("II", 243, 5),
        100: b"from a later perf",
    }
    stream = describe()
    assert (stream.hostname, stream.kernel_release, stream.perf_version) == ("testhost", "6.1.0", "6.1.9")
    assert (stream.command_line, stream.elf_machine) == (["perf", "record"], (243, 5))
    assert (stream.uses_monotonic_clock, stream.damage) == (True, [])


def test_what_was_not_recorded_is_none(data, describe):
    data.machine = None
    data.event()
    stream = describe()
    assert {stream.machine, stream.elf_machine, stream.command_line, stream.kallsyms_path} == {None}
    assert not stream.uses_monotonic_clock


def test_build_ids(data, describe):
    data.event()
    data.build_id("/sized", "12" * 8 + "00" * 12)
    data.build_id("/md5", "34" * 16, sized=False)
    data.build_id("/xxhash", "56" * 8, sized=False)
    data.build_id("/sha1", "78" * 19 + "00", sized=False)
    data.build_id("/none", "00" * 20)
    data.build_id("/sha1", "ff" * 20, mode=writer.GUEST_USER)
    data.build_id("/md5", "34" * 16)
    data.build_id("/rebuilt", "01" * 20)
    data.build_id("/rebuilt", "02" * 20)
    stream = describe()
    assert stream.build_ids == {
        "/sized": "12" * 8 + "00" * 12,
        "/md5": "34" * 16,
        "/xxhash": "56" * 8,
        "/sha1": "78" * 19 + "00",
        "/rebuilt": "02" * 20,
    }
    assert stream.ambiguous_paths == {"/rebuilt"}


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ({"type": 1, "config": 0}, "cpu-clock"),
        ({"type": 0, "config": 1, "flags": ("exclude_kernel", "exclude_hv")}, "instructions:u"),
        ({"type": 0, "config": 4 << 32, "flags": ()}, "cycles:HG"),
        ({"type": 3, "config": 0x10002}, "LLC-load-misses"),
        ({"type": 4, "config": 0x1A8}, "raw 0x1a8"),
        ({"type": 2, "config": 314}, "tracepoint-314"),
    ],
)
def test_an_event_without_a_name_gets_one_from_its_attributes(data, describe, attributes, name):
    data.event(None, **attributes)
    assert describe().events[0].name == name


def test_a_pipe_names_events_by_records(data):
    data.event(None, "identifier")
    data.event(None, "identifier", type=2, config=314)
    data.event(None, "identifier", config=9)
    data.add(78, data.words([2, data.events[0].ids[0]]) + b"updated\0")
    data.add(65, data.words([314]) + b"a:point\0")
    events = read(io.BytesIO(data.to_bytes(pipe=True))).stream.events
    assert [event.name for event in events] == ["updated", "a:point", "dummy"]


def test_the_oldest_attributes_read_as_if_padded_with_zeros(data, describe):
    data.attr_size = 64
    data.event(user_register_mask=0xFF)
    assert describe().events[0].user_register_mask == 0
