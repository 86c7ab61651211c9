"""`pydwfl unwind --jobs`, and the summary of many files."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support import pydwfl
from support.fleet import COMMAND, MIXED, PATHS, SEARCH, children, endless_file, holder_of, unwind
from support.recordings import DEMO, PROJECT


@contextmanager
def held_run(folder):
    """Two jobs, one of which waits inside a file. Yields the command's process and that worker's pid."""
    with endless_file(folder) as endless:
        command = [
            *COMMAND,
            *SEARCH,
            *PATHS[:3],
            endless,
            *PATHS[3:],
            "--jobs=2",
            "-o",
            folder / "out.folded",
        ]
        with subprocess.Popen(
            command, cwd=PROJECT, stderr=subprocess.PIPE, text=True, process_group=0
        ) as run:
            try:
                yield run, holder_of(endless, lambda: children(run.pid))
            finally:
                run.terminate()


@pytest.mark.parametrize("format", ["folded", "flamegraph", "pprof"])
def test_output_and_messages_equal_the_serial_ones(format):
    arguments = *PATHS[:2], "README.md", *PATHS[2:], "--format", format, "--lines"
    serial, parallel = (unwind(*arguments, "--jobs", jobs, text=False, status=1) for jobs in (1, 3))
    assert (parallel.stdout, parallel.stderr) == (serial.stdout, serial.stderr)
    assert b"README.md is not a perf.data" in parallel.stderr


def test_a_killed_worker_costs_one_file(tmp_path):
    with held_run(tmp_path) as (run, worker):
        os.kill(worker, signal.SIGKILL)
        messages = run.communicate()[1]
    assert run.returncode == 1
    assert "endless.data: its worker died of signal 9" in messages
    assert f"7 of 8 recordings: {sum(len(case.samples) for case in MIXED)} samples" in messages
    assert (tmp_path / "out.folded").read_text() == unwind(*PATHS, "--format=folded").stdout


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_ends_the_workers_quietly(tmp_path, send, number):
    with held_run(tmp_path) as (run, _):
        send(run.pid, number)
        assert run.communicate()[1] == ""
        assert run.returncode == 128 + number
        with pytest.raises(ProcessLookupError):
            os.killpg(run.pid, 0)
    assert os.listdir(tmp_path) == ["endless.data"]


def test_standard_input_can_be_one_of_the_files():
    with (PROJECT / PATHS[1]).open("rb") as file:
        piped = unwind(PATHS[0], "-", "--format=folded", "--jobs=2", stdin=file)
    assert piped.stdout == unwind(*PATHS[:2], "--format=folded").stdout


def test_a_streaming_format_says_why_it_is_serial():
    done = unwind(*PATHS[:2], "--jobs=2")
    assert done.stdout == unwind(*PATHS[:2]).stdout
    assert "--jobs has no effect" in done.stderr


def test_the_summary_of_many_files_is_as_short_as_that_of_one():
    one, many = (
        pydwfl("unwind", *[DEMO.perf_data] * count, "--format=folded", "--strict", "-j2", status=3).stderr
        for count in (1, 12)
    )
    assert many.startswith("pydwfl: 12 recordings: ")
    assert many.count("\n") == one.count("\n")
    assert many.count("missing: /opt/raytracer") == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--jobs=-1"],
        ["--jobs=2", "--scheduler=127.0.0.1:1"],
        ["--scheduler="],
        ["--scheduler=127.0.0.1:1", "--format=jsonl"],
    ],
)
def test_usage(flags):
    assert flags[0].partition("=")[0] in unwind(*PATHS, "--format=folded", *flags, status=2).stderr
