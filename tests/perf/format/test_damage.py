"""Damaged recordings keep what they can; unusable ones are refused in one clear line."""

import gzip
import io
import os
import pty
import tempfile

import pytest

from pydwfl.errors import InputError, UsageError
from pydwfl.perf.format import limits
from pydwfl.perf.format.stream import RecordStream

from support import perf_writer as writer
from support import pydwfl
from support.perf_reader import read
from support.perf_writer import PerfData


@pytest.fixture
def data():
    data = PerfData()
    data.event(fields=f"{writer.DWARF_FIELDS} identifier")
    for _ in range(3):
        data.sample(stack=bytes(64))
    return data


def outcome(whole):
    """How many samples were kept, and the one warning."""
    found = read(io.BytesIO(whole))
    [warning] = found.damage
    return len(found.samples), warning


def patched(whole, offset, value, size=8):
    return whole[:offset] + value.to_bytes(size, "little") + whole[offset + size :]


def test_a_killed_recording(data):
    whole = data.to_bytes(killed=True)
    count, warning = outcome(whole[:-10])
    assert count == 2
    assert (
        "killed" in warning and f"offset {whole.index(data.records[2])}" in warning and "build ids" in warning
    )


def test_a_recording_killed_just_before_its_header_was_written(data):
    count, warning = outcome(patched(data.to_bytes(), 48, 0))
    assert (count, "killed" in warning) == (3, True)


def test_a_copy_cut_in_its_records(data):
    whole = data.to_bytes()
    last = whole.index(data.records[2])
    count, warning = outcome(whole[: last + 10])
    assert count == 2
    assert f"before offset {last} " in warning and f"last {len(data.records[2])} bytes" in warning


def test_a_copy_cut_in_its_trailer(data):
    count, warning = outcome(data.to_bytes()[:-10])
    assert count == 3
    assert warning.endswith("no sample is lost, only the event names")


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("size", [0, 4])
def test_a_torn_record_ends_the_reading(data, pipe, size):
    whole = data.to_bytes(pipe=pipe)
    second = whole.index(data.records[1])
    count, warning = outcome(patched(whole, second + 6, size, 2))
    assert count == 1
    assert f"corrupt record at offset {second}" in warning


def test_text_after_the_last_record(data):
    whole = data.to_bytes(pipe=True)
    count, warning = outcome(whole + b"[ perf record: Woken up 1 times to write data ]\n")
    assert count == 3
    assert f"text in place of a record at offset {len(whole)}" in warning


def test_corrupt_compressed_data(data):
    whole = data.to_bytes(pipe=True, compressed=81)
    count, warning = outcome(whole + data.pack("IHH", 81, 0, 24) + b"\xff" * 16)
    assert count == 3
    assert f"corrupt compressed data at offset {len(whole)}" in warning


def test_text_after_a_packed_file(data):
    packed = gzip.compress(data.to_bytes(pipe=True))
    count, warning = outcome(packed + b"some text")
    assert count == 3
    assert "gzip data is corrupt" in warning


@pytest.mark.parametrize(
    ("offset", "value"), [(8, 999), (48, 2**61), (56, 3), (64, 2**64 - 8), (136, 72)],
    ids=["event id", "chain length", "register abi", "stack size", "valid stack size"],
)  # fmt: skip
def test_a_malformed_sample_costs_only_itself(data, offset, value):
    data.event("other", "identifier")
    data.records[1] = patched(data.records[1], offset, value)
    whole = data.to_bytes()
    assert outcome(whole) == (
        2,
        f"1 malformed sample was skipped, starting at offset {whole.index(data.records[1])}",
    )


def test_a_torn_file_of_a_directory_costs_the_others_nothing(data, tmp_path):
    data.write(tmp_path / "data")
    (tmp_path / "data.0").write_bytes(data.record_bytes()[:-1])
    (tmp_path / "data.1").write_bytes(data.record_bytes())
    found = read(tmp_path)
    assert len(found.samples) == 8
    assert f"offset {2 * len(data.records[0])} of data.0" in found.damage[0]


def test_the_command_warns_once_and_fails_only_if_strict(data, tmp_path):
    path = data.write(tmp_path / "perf.data", killed=True)
    done = pydwfl("unwind", path, "--format", "jsonl")
    assert (len(done.stdout.splitlines()), done.stderr.count("killed")) == (3, 1)
    pydwfl("unwind", path, "--strict", status=3)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello, this is some text\n", "not a perf.data"),
        (b"\x7fELF" + bytes(60), "is an ELF file"),
        (b"PERFFILE" + bytes(100), "obsolete PERFFILE"),
        (b"PERFILE2h", "ends inside its header"),
        (b"PERFILE2\x10" + bytes(7), "before it describes any event"),
        (b"PERFILE2" + bytes(200), "corrupt header"),
        (gzip.compress(b"no recording in here"), "not a perf.data"),
        (b"\x1f\x8b" + bytes(40), "cannot be unpacked"),
        (gzip.compress(gzip.compress(gzip.compress(b"PERFILE2"))), "3 layers of compression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files(tmp_path, content, words):
    path = tmp_path / "perf.data"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"^{path} .*{words}.*$"):
        read(path)


def test_unusable_places(tmp_path, data):
    with pytest.raises(InputError, match="absent does not exist"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="is a directory, but not one that perf wrote"):
        read(tmp_path)
    data.features = {24: data.words([1])}
    with pytest.raises(InputError, match=r"lacks the data\.N files"):
        read(data.write(tmp_path / "data"))
    os.mkfifo(tmp_path / "data.0")
    with pytest.raises(InputError, match=r"not a regular file: data\.0"):
        read(tmp_path)
    with pytest.raises(UsageError, match="binary mode"):
        read(io.StringIO())


def test_a_terminal_is_not_waited_for():
    leader, follower = pty.openpty()
    with open(leader, "rb"), open(follower, "rb") as terminal:
        assert "is a terminal" in pydwfl("unwind", "-", stdin=terminal, status=1).stderr


def test_a_file_that_shrinks_while_it_is_read(data, tmp_path):
    path = data.write(tmp_path / "perf.data")
    stream = RecordStream(path)
    os.truncate(path, 0)
    with pytest.raises(InputError, match="shrank"):
        stream.advance()
    stream.close()


def test_no_room_for_a_temporary_copy(data, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="set TMPDIR"):
        read(io.BytesIO(data.to_bytes()))


@pytest.mark.parametrize(
    ("offset", "what"), [(16, "bytes for each event"), (32, "events"), (120 + 136, "event ids")]
)
def test_absurd_counts_in_the_header_are_refused(data, offset, what):
    with pytest.raises(InputError, match=f"{what}, over the limit"):
        read(io.BytesIO(patched(data.to_bytes(), offset, 2**40)))


@pytest.mark.parametrize("inside", [False, True], ids=["packed", "compressed records"])
def test_a_decompression_bomb_is_refused(data, monkeypatch, inside):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 0)
    monkeypatch.setattr(limits, "MOST_EXPANSION", 10)
    data.sample(stack=bytes(60_000))
    with pytest.raises(InputError, match="unpacks to over 10 times its size"):
        read(io.BytesIO(data.to_bytes(compressed=81) if inside else gzip.compress(data.to_bytes())))


def test_a_packed_header_before_endless_zeros_is_refused(data, monkeypatch):
    monkeypatch.setattr(limits, "MOST_FILLER_BYTES", 1 << 20)
    with pytest.raises(InputError, match="equal bytes in a row"):
        read(io.BytesIO(gzip.compress(data.to_bytes(killed=True) + bytes(4 << 20))))


@pytest.mark.parametrize("start", [1 << 40, (1 << 64) - 8])
def test_records_said_to_start_beyond_the_file(data, tmp_path, start):
    content = bytearray(data.to_bytes())
    content[40:48] = start.to_bytes(8, "little")
    (tmp_path / "perf.data").write_bytes(content)
    done = pydwfl("unwind", tmp_path / "perf.data", "--strict", status=3, timeout=60)
    assert done.stdout == ""
    assert "warning" in done.stderr
