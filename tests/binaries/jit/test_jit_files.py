"""Perf maps and jitdumps: where they lie, what they say at each time, and what may be wrong with them."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pydwfl
from pydwfl.binaries.files.trees import Folder
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath

from support.jit import ARENA, PID, Dump, recording, sample

MAP = f"perf-{PID}.map"
LEAF = bytes.fromhex("90 c3")  # nop; ret
CALLER = bytes.fromhex("ffd0 ebfe")  # call *%rax; and a loop, which says nothing about its frame


def read(data, folder, **options):
    """Each sample's functions, and the advice."""
    with pydwfl.open(data.write(folder / "perf.data"), **options) as samples:
        return [[frame.function for frame in s.frames] for s in samples], " ".join(samples.summary.advice)


def with_dump(folder, dump, monotonic=True):
    (folder / f"jit-{PID}.dump").write_bytes(dump)
    data = recording(monotonic)
    data.mmap(PID, 0x1000, 0x1000, f"/var/run/jit-{PID}.dump", time=1)
    return data


def one_sample():
    data = recording()
    sample(data, ARENA + 4)
    return data


def test_each_place_of_a_dump_in_order(tmp_path):
    recorded, beside, root = tmp_path / "recorded", tmp_path / "beside", tmp_path / "root"
    data = one_sample()
    data.mmap(PID, 0x1000, 0x1000, f"{recorded}/jit-7.dump", time=1)
    beside.mkdir()
    for name, folder in ("recorded", recorded), ("beside", beside), ("root", root / str(recorded)[1:]):
        dump = Dump()
        dump.load(ARENA, name, bytes(8))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "jit-7.dump").write_bytes(dump.data)
        assert read(data, beside, symfs=root if name == "root" else None)[0] == [[name]]


def test_each_place_of_a_map_in_order(tmp_path):
    names, advice = read(one_sample(), tmp_path)
    assert names == [[None]]
    assert f"there is no {tmp_path}/{MAP} or /tmp/{MAP}" in advice
    (tmp_path / "root/tmp").mkdir(parents=True)
    for folder in tmp_path, tmp_path / "root/tmp":
        (folder / MAP).write_text(f"{ARENA:x} 10 in {folder.name}\n")
        assert read(one_sample(), tmp_path, symfs=tmp_path / "root")[0] == [[f"in {folder.name}"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_spellings_of_a_map(tmp_path, encoding, line_end):
    lines = [f"0x{ARENA:016X}\t0x8 void é(int, long) ", "", "# remark", f" {ARENA + 8:x} 8 last"]
    (tmp_path / MAP).write_bytes(line_end.join(lines).encode(encoding))
    data = one_sample()
    sample(data, ARENA + 8)
    sample(data, ARENA + 16)
    assert read(data, tmp_path)[0] == [["void é(int, long)"], ["last"], [None]]


def test_unreadable_maps_are_reported(tmp_path):
    (tmp_path / MAP).write_text("start,size,name\n")
    assert f"{tmp_path}/{MAP}: not a perf map" in read(one_sample(), tmp_path)[1]
    (tmp_path / MAP).write_text("")
    assert f"{tmp_path}/{MAP}: empty" in read(one_sample(), tmp_path)[1]
    (tmp_path / MAP).unlink()
    (tmp_path / MAP).mkdir()
    assert f"{tmp_path}/{MAP}: not a regular file" in read(one_sample(), tmp_path)[1]


def test_map_of_another_pid_must_be_the_only_one_that_fits(tmp_path):
    (tmp_path / "perf-1.map").write_text(f"{ARENA:x} b py::one:a.py\n")
    (tmp_path / "perf-2.map").write_text(f"{ARENA + 16:x} b py::elsewhere:a.py\n")
    assert read(one_sample(), tmp_path)[0] == [["py::one:a.py"]]
    (tmp_path / "perf-3.map").write_text(f"{ARENA:x} b py::three:a.py\n")
    assert read(one_sample(), tmp_path)[0] == [[None]]


def test_map_of_a_sibling_is_not_borrowed(tmp_path):
    (tmp_path / "perf-1.map").write_text(f"{ARENA:x} b py::one:a.py\n")
    data = one_sample()
    data.mmap(1, ARENA, 0x10000, "//anon", time=1)
    assert read(data, tmp_path)[0] == [[None]]


@pytest.mark.parametrize("was_running", [False, True])
def test_child_has_its_parents_code_until_exec(tmp_path, was_running):
    (tmp_path / MAP).write_text(f"{ARENA:x} 10 inherited\n{ARENA + 16:x} 10 parent's\n")
    (tmp_path / f"perf-{PID + 1}.map").write_text(f"{ARENA + 16:x} 10 child's\n")
    data = recording()
    data.fork(PID + 1, PID, synthetic=was_running)
    for _ in "before exec", "after exec":
        data.mmap(PID + 1, ARENA, 0x10000, "//anon")
        sample(data, ARENA, pid=PID + 1)
        sample(data, ARENA + 16, pid=PID + 1)
        data.comm(PID + 1, "other", is_exec=True)
    assert read(data, tmp_path)[0] == [["inherited"], ["child's"], [None], ["child's"]]


def changing_dump(**options):
    dump = Dump(**options)
    dump.load(ARENA + 64, "caller", CALLER, 0)
    dump.load(ARENA, "first", LEAF, 1)
    dump.move(1, ARENA + 32, time=200)
    dump.load(ARENA, "second", b"\x90" + LEAF, 2, time=300)
    dump.load(ARENA + 128, "late", LEAF, 3, time=400)
    return dump.data


@pytest.mark.parametrize("order", "<>")
def test_moved_and_reused_addresses(tmp_path, order):
    data = with_dump(tmp_path, changing_dump(order=order))
    for time, offset in (100, 0), (110, 128), (250, 32), (299, 0), (300, 0), (350, 32), (450, 128):
        sample(data, ARENA + offset, ARENA + 66, time=time)
    first, second, late = ([name, "caller"] for name in ("first", "second", "late"))
    assert read(data, tmp_path)[0] == [first, [None], first, first, second, first, late]


@pytest.mark.parametrize(("monotonic", "flags"), [(False, 0), (True, 1)], ids=["perf's clock", "cycles"])
def test_reused_address_without_times_gives_no_callers(tmp_path, monotonic, flags):
    data = with_dump(tmp_path, changing_dump(flags=flags), monotonic)
    sample(data, ARENA, ARENA + 66)
    sample(data, ARENA + 32, ARENA + 66)
    names, advice = read(data, tmp_path)
    assert names == [["second"], ["first", "caller"]]
    assert "-k mono" in advice


def eh_frame(code_size, frame_size):
    """For code whose return address is always `frame_size` bytes above SP."""
    cie = (
        struct.pack("<II", 20, 0)
        + b"\1zR\0\1\x78\x10\1\x1b"
        + bytes([0x0C, 7, frame_size + 8, 0x90, 1, 0, 0])
    )
    return cie + struct.pack("<IIiI4x", 16, len(cie) + 4, -(code_size + len(cie) + 8), code_size)


@pytest.mark.parametrize("cache", [True, False])
def test_unwind_data_belongs_to_the_next_function_only(tmp_path, cache):
    dump, loop = Dump(), bytes.fromhex("90" * 6 + "ebfe")
    dump.load(ARENA + 64, "caller", CALLER)
    dump.load(ARENA, "described", loop, eh_frame=eh_frame(len(loop), 16))
    dump.load(ARENA + 16, "bare", loop)
    data = with_dump(tmp_path, dump.data)
    for offset in 6, 22:
        sample(data, ARENA + offset, 1, 2, ARENA + 66)
    assert read(data, tmp_path, cache=cache)[0] == [["described", "caller"], ["bare"]]


def test_cut_off_dump_keeps_its_whole_records(tmp_path):
    dump = Dump()
    dump.load(ARENA, "kept", LEAF)
    whole = len(dump.data)
    dump.load(ARENA + 16, "lost", LEAF)
    for size, kept, note in (len(dump.data) - 1, "kept", f"at byte {whole}"), (20, None, "not a jitdump"):
        data = with_dump(tmp_path, dump.data[:size])
        sample(data, ARENA)
        sample(data, ARENA + 16)
        names, advice = read(data, tmp_path)
        assert names == [[kept], [None]]
        assert note in advice


def test_bytes_that_only_resemble_a_record_replace_no_function(tmp_path):
    dump = Dump()
    dump.load(ARENA, "kept", LEAF)
    whole = len(dump.data)
    dump.data += struct.pack("<IIQ2I4Q", 0, 64, 2, 0, 0, 0, ARENA - 8, 1 << 40, 0) + b"junk\0abc"
    data = with_dump(tmp_path, dump.data)
    sample(data, ARENA, time=3)
    names, advice = read(data, tmp_path)
    assert names == [["kept"]]
    assert f"at byte {whole}" in advice


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1000), st.sampled_from([0, 1, 4, 0x7F, 0xFF])), max_size=6))
def test_corrupt_dump_costs_no_sample(tmp_path_factory, changes):
    dump = Dump()
    dump.load(ARENA + 16, "described", LEAF * 4, eh_frame=eh_frame(8, 0))
    damaged = bytearray(dump.data + changing_dump()[40:])
    for position, byte in changes:
        damaged[position % len(damaged)] = byte
    folder = tmp_path_factory.mktemp("corrupt")
    data = with_dump(folder, damaged)
    for offset in 0, 16, 32, 128:
        sample(data, ARENA + offset, ARENA + 66)
    assert len(read(data, folder)[0]) == 4


def test_files_of_a_running_process_grow(tmp_path):
    functions = JitFunctions(PID, JitSearchPath(Folder(str(tmp_path))))
    functions.add_dump("/jit-1.dump")
    assert functions.at(ARENA) is None
    dump, answers = changing_dump(), []
    for size in range(len(dump) + 1):
        (tmp_path / "jit-1.dump").write_bytes(dump[:size])
        if functions.catch_up():
            answers.append(functions.at(ARENA).name)
    assert answers == ["first", "second"]
