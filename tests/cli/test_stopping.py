"""A command that is interrupted, killed or short of memory loses nothing, and leaves nothing half written."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pydwfl import atomic

from support import pydwfl
from support.elf_files import debug_only, library, put, stripped
from support.perf_writer import CHAIN_FIELDS, IN_USER, PLAIN_FIELDS, PerfData

SAMPLES = 40_000  # more bytes than a pipe holds, so a write of them returns only once the command is reading


@pytest.fixture(scope="module")
def stream():
    """The start of a recording in the pipe format, and as many samples again."""
    data = PerfData()
    data.event("cycles", PLAIN_FIELDS)
    data.sample(1, ip=1)
    data.finish_round()
    return data.to_bytes(pipe=True) + data.record_bytes() * (SAMPLES - 1), data.record_bytes() * SAMPLES


@contextmanager
def reading(stream, *arguments, ignored=None):
    def set_signals():
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "pydwfl", *arguments], preexec_fn=set_signals, **pipes
    ) as process:
        process.stdin.write(stream[0])
        process.stdin.flush()
        yield process


def interrupt(process):
    process.send_signal(signal.SIGINT)
    assert b"Ctrl-C again" in process.stderr.readline()


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_after_ctrl_c_a_pipe_is_read_to_its_end(stream, tmp_path, name):
    with reading(stream, "unwind", name, "-o", tmp_path / "out.jsonl", "--format", "jsonl") as process:
        interrupt(process)
        process.communicate(stream[1])
    assert process.returncode == 0
    assert (tmp_path / "out.jsonl").read_bytes().count(b"\n") == 2 * SAMPLES


def test_info_reads_on_too(stream):
    with reading(stream, "info", "-", "--json") as process:
        interrupt(process)
        assert json.loads(process.communicate(stream[1])[0])["samples"] == 2 * SAMPLES


def test_archive_reads_on_too(stream, tmp_path):
    with reading(stream, "archive", "-", "-o", bundle := tmp_path / "bundle.tar") as process:
        interrupt(process)
        process.communicate(stream[1])
    assert json.loads(pydwfl("info", bundle, "--json").stdout)["samples"] == 2 * SAMPLES


def test_a_script_reaches_trace_end(stream, tmp_path):
    script = put(tmp_path / "script.py", b"def trace_end(): print('the end')")
    with reading(stream, "script", script, "-i", "-") as process:
        interrupt(process)
        assert process.communicate()[0] == b"the end\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_giving_up_is_quiet_and_leaves_only_the_old_file(stream, tmp_path, stop):
    with reading(stream, "unwind", "-", "-o", put(tmp_path / "out", b"old")) as process:
        if stop == signal.SIGINT:
            interrupt(process)
        process.send_signal(stop)
        assert process.wait() == (-stop if stop == signal.SIGKILL else 128 + stop)
        assert process.stderr.read() == b""
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"out": b"old"}


def test_nohup_is_respected(stream, tmp_path):
    with reading(stream, "unwind", "-", "-o", tmp_path / "out.folded", ignored=signal.SIGHUP) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert (process.returncode, os.listdir(tmp_path)) == (0, ["out.folded"])


def test_a_file_system_without_nameless_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # which is all that an old kernel sees of it
    with atomic.replacement(str(tmp_path / "out"), str(tmp_path), 0o600) as (fd, _):
        os.write(fd, b"new")
    with (
        pytest.raises(KeyError),
        atomic.replacement(str(tmp_path / "out"), str(tmp_path), 0o600) as (_, path),
    ):
        raise KeyError
    assert os.path.dirname(path) == str(tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"out": b"new"}


def test_perf_format_to_dev_null():
    data = PerfData()
    for number in range(3000):  # so that their table outgrows the output's buffer
        data.event(f"event{number}", PLAIN_FIELDS)
    command = [sys.executable, "-m", "pydwfl", "unwind", "-", "--format", "perf", "--quiet"]
    with open(os.devnull, "wb") as null:
        done = subprocess.run(command, input=data.to_bytes(), stdout=null, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("large", ["app", "app.debug", "perf.data"])
def test_a_file_too_large_to_map_is_a_lack_of_memory(tmp_path, large):
    data = PerfData()
    data.event("cycles", CHAIN_FIELDS)
    data.mmap(1, 0x10000, 0x10000, str(put(tmp_path / "app", stripped(library()))))
    data.sample(1, ip=0x11000, callchain=[IN_USER, 0x11000])
    put(tmp_path / "app.debug", debug_only(library()))
    recording = put(tmp_path / "perf.data", data.to_bytes())
    os.truncate(tmp_path / large, 2 << 30)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    said = pydwfl("unwind", recording, "--symfs", "/", status=1, preexec_fn=limit).stderr
    assert "memory" in said.replace(str(tmp_path), "")
    assert str(tmp_path / large) in said
