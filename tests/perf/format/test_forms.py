"""The ways in which a recording reaches us."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from pydwfl.errors import UsageError
from pydwfl.perf.format.stream import RecordStream

from support import ROOT
from support import perf_writer as writer
from support.perf_reader import read, take_ready
from support.perf_writer import PerfData, Trickle, zstd

PACKERS = {"gzip": gzip.compress, "xz": lzma.compress, "zstd": zstd.compress, "bzip2": bz2.compress}


def recording(times, **options):
    data = PerfData(**options)
    data.event(fields=writer.DWARF_FIELDS)
    for time in times:
        data.sample(time=time, stack=bytes([time % 256]) * 8192)
    return data


def times(found):
    assert found.damage == []
    assert all(sample.stack == bytes([sample.time % 256]) * 8192 for sample in found.samples)
    return [sample.time for sample in found.samples]


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("packer", PACKERS)
def test_a_packed_file_reads_as_the_plain_one(tmp_path, packer, pipe):
    whole = recording(range(100, 0, -1)).to_bytes(pipe=pipe)
    path = tmp_path / "perf.data"
    path.write_bytes(PACKERS[packer](whole[:10]) + PACKERS[packer](whole[10:]))
    found = read(path)
    assert times(found) == list(range(1, 101))
    assert found.stream.form == f"{'pipe' if pipe else 'file'}, packed with {packer}"


@pytest.mark.parametrize("pipe", [False, True])
def test_open_files_are_read_from_where_they_stand_and_left_open(tmp_path, pipe):
    whole = recording([1, 2]).to_bytes(pipe=pipe)
    (tmp_path / "offset").write_bytes(b"skip" + whole)
    (tmp_path / "packed").write_bytes(gzip.compress(whole))
    with open(tmp_path / "offset", "rb") as offset, gzip.open(tmp_path / "packed") as packed:
        offset.read(4)
        assert times(read(offset)) == times(read(packed)) == [1, 2]
        assert not offset.closed


@pytest.mark.parametrize("compressed", [None, 83])
@pytest.mark.parametrize("opened", ["", "data"])
def test_the_files_of_a_directory_are_merged(tmp_path, compressed, opened):
    main = recording([])
    main.features = {24: main.words([1])}
    main.comm(1, "first", time=0)
    for time in (25, 26):
        main.comm(1, "later", time=time)
        main.finish_round()
    main.write(tmp_path / "data")
    for index, part in enumerate([[1, 30], [], [2, 10, 20]]):
        (tmp_path / f"data.{index}").write_bytes(recording(part).record_bytes(compressed, 9))
    (tmp_path / "kcore_dir").mkdir()
    (tmp_path / "kcore_dir/kallsyms").touch()
    found = read(tmp_path / opened)
    assert times(found) == [1, 2, 10, 20, 30]
    assert [getattr(record, "name", None) for record in found.records[5:]] == [b"later", b"later", None]
    assert found.stream.kallsyms_path == str(tmp_path / "kcore_dir/kallsyms")
    assert found.stream.position == found.stream.size == sum(p.stat().st_size for p in tmp_path.glob("data*"))


@pytest.mark.parametrize("pipe", [False, True])
def test_unknown_records_and_trailing_payloads_are_skipped(pipe):
    data = recording([1])
    for kind in (50, 200, 40_000, 2**31):
        data.add(kind, bytes(16))
    data.add(74, bytes(12))
    data.add(71, data.words([len(data.records[0]) * 300, 0, 0, 0, 0]), payload=data.records[0] * 300)
    data.records += recording([2]).records
    assert times(read(Trickle(data.to_bytes(pipe=pipe), 5000))) == [1, 2]


def test_a_non_blocking_pipe_is_waited_for():
    whole = recording([1, 2]).to_bytes(pipe=True)
    outlet, inlet = os.pipe()
    os.set_blocking(outlet, False)
    threading.Timer(0.1, lambda: (os.write(inlet, whole), os.close(inlet))).start()
    with open(outlet, "rb") as pipe:
        assert times(read(pipe)) == [1, 2]


def test_progress_rises_to_the_size(tmp_path):
    path = recording(range(1, 1500)).write(tmp_path / "perf.data")
    positions = []
    with closing(RecordStream(path)) as stream:
        while stream.advance():
            positions.append(stream.position)
            list(take_ready(stream))
    assert positions == sorted(positions)
    assert positions[0] < positions[-1] == stream.size == path.stat().st_size


def test_closing_frees_the_descriptors_and_ends_the_stream(tmp_path):
    path = recording([1]).write(tmp_path / "perf.data")
    before = len(os.listdir("/proc/self/fd"))
    streams = [RecordStream(path), RecordStream(io.BytesIO(path.read_bytes()))]
    for stream in streams * 2:
        stream.close()
    assert len(os.listdir("/proc/self/fd")) == before
    with pytest.raises(UsageError, match="closed"):
        streams[0].advance()


COUNT_SAMPLES = """
import re, sys
from pydwfl.perf.format.stream import RecordStream
from support.perf_reader import take_ready

stream, count = RecordStream(sys.argv[1]), 0
while stream.advance():
    for sample in take_ready(stream):
        count += 1
        assert sample.time == count and sample.stack == bytes([count % 256]) * 60_000
print(count, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("how", ["file", "pipe", "zstd"])
def test_a_long_recording_without_rounds_is_sorted_in_little_memory(tmp_path, how):
    data, count = recording([]), 2500
    for time in [*range(2, count + 1, 2), *range(1, count, 2)]:
        data.sample(time=time, stack=bytes([time % 256]) * 60_000)
    whole = data.to_bytes(pipe=True, compressed=81 if how == "zstd" else None)
    if how == "file":
        (tmp_path / "perf.data").write_bytes(whole)
    done = subprocess.run(
        [sys.executable, "-c", COUNT_SAMPLES, tmp_path / "perf.data" if how == "file" else "-"],
        input=b"" if how == "file" else whole,
        capture_output=True,
        cwd=ROOT / "tests",
    )
    assert done.returncode == 0, done.stderr
    found, peak_kilobytes = map(int, done.stdout.split())
    assert found == count
    assert peak_kilobytes * 1024 < count * 60_000 * 0.7
