"""`pydwfl unwind`: formats, destinations, messages and exit statuses."""

import os
import pty
import resource
import shutil
import subprocess
import sys
import termios
import time
from collections import Counter
from contextlib import suppress

import pytest

from support import pydwfl, unwind_json
from support.perf_writer import CHAIN_FIELDS, DWARF_FIELDS, IN_USER, PLAIN_FIELDS, PerfData
from support.recordings import CASES, DEMO

COMMAND = [sys.executable, "-m", "pydwfl", "unwind"]


def folded(*arguments, **options):
    lines = pydwfl("unwind", "--format", "folded", *arguments, **options).stdout.splitlines()
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}


def test_folded_adds_up_the_periods():
    expected = Counter()
    for sample in unwind_json(*DEMO.arguments):
        names = [frame["function"] for frame in reversed(sample["frames"])]
        expected[";".join([sample["comm"], *names])] += sample["period"]
    assert folded(*DEMO.arguments) == expected
    assert folded(DEMO.perf_data, *DEMO.arguments) == expected + expected


def test_folded_keeps_events_apart_and_marks_short_stacks(tmp_path):
    data = PerfData()
    data.event("cycles", f"identifier {DWARF_FIELDS}", user_register_mask=0x180)
    faults = data.event("faults", f"identifier {PLAIN_FIELDS}")
    data.comm(1, "job")
    data.mmap(1, 0x1000, 0x1000, "/nowhere/libx.so")
    for period in 5, 7:
        data.sample(1, registers=[0x7000, 0x1000 + period], stack=bytes(8), period=period)
        data.sample(1, event=faults, ip=0x1010, period=1)
    expected = {"cycles;job;[missing-binary];[libx.so]": 12, "faults;job;[libx.so]": 2}
    assert folded(data.write(tmp_path / "perf.data")) == expected


def test_max_stack_counts_physical_user_frames():
    samples = unwind_json(*DEMO.arguments, "--max-stack", "2")
    assert {(s["end"], sum(not frame["inlined"] for frame in s["frames"])) for s in samples} == {
        ("max-stack", 2)
    }
    assert any(len(sample["frames"]) > 2 for sample in samples)


def test_no_inline_leaves_the_physical_frames():
    physical = [[f for f in sample["frames"] if not f["inlined"]] for sample in unwind_json(*DEMO.arguments)]
    assert [sample["frames"] for sample in unwind_json(*DEMO.arguments, "--no-inline")] == physical


def test_script_can_show_ends_and_lines():
    lines = pydwfl("unwind", *DEMO.arguments, "-F", "comm,end,ip,sym", "--lines").stdout.splitlines()
    innermost = unwind_json(*DEMO.arguments, "--lines")[0]["frames"][0]
    assert lines[:3] == [
        "raytracer complete ",
        f"\t{innermost['pc']:16x} {innermost['function']}",
        f"  raytracer.c:{innermost['line']}" + " (inlined)" * innermost["inlined"],
    ]


def test_hostile_names_stay_text(tmp_path):
    data = PerfData()
    data.event("a\x1b[2J%s", CHAIN_FIELDS)
    data.comm(1, os.fsdecode(b"x\n;%d\xff\xc2\x9b"))
    data.mmap(1, 0x1000, 0x1000, os.fsdecode(b"/no\x1b]0;\r\xfe\xe2\x80\xa8\x01"))
    data.sample(1, ip=0x1000, callchain=[IN_USER, 0x1000])
    path = data.write(tmp_path / "perf.data")
    for command, line_count in (["unwind"], 3), (["unwind", "--format", "folded"], 1), (["info"], None):
        done = pydwfl(*command, path)
        assert (done.stdout + done.stderr).replace("\n", "").replace("\t", "").isprintable()
        assert line_count in (None, len(done.stdout.splitlines()))
    assert [len(stack.split(";")) for stack in folded(path)] == [2]
    [sample] = unwind_json(path)
    assert (sample["comm"], sample["event"]) == ("x\n;%d\\xff\x9b", "a\x1b[2J%s")
    assert sample["frames"][0]["module"] == "/no\x1b]0;\r\\xfe\u2028\x01"


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.txt", b"raytracer "),
        ("a.jsonl", b"{"),
        ("a.folded", b"raytracer;"),
        ("a.html", b"<!"),
        ("a.pb.gz", b"\x1f\x8b"),
        ("a.data", b"PERFILE2"),
    ],
)
def test_format_follows_the_suffix(tmp_path, name, start):
    assert pydwfl("unwind", *DEMO.arguments, "-o", tmp_path / name).stdout == ""
    assert (tmp_path / name).read_bytes().startswith(start)
    assert os.listdir(tmp_path) == [name]


def test_default_input_and_standard_input(tmp_path):
    expected = unwind_json(*DEMO.arguments)
    assert unwind_json("--symfs", DEMO.sysroot, cwd=DEMO.folder) == expected
    with open(DEMO.perf_data, "rb") as file:
        assert unwind_json("-i", "-", "--symfs", DEMO.sysroot, stdin=file) == expected


@pytest.mark.parametrize("content", [None, b"", b"#!/bin/sh\n" * 20])
def test_unusable_input_gets_one_line_and_leaves_the_output_alone(tmp_path, content):
    if content is not None:
        (tmp_path / "in").write_bytes(content)
    (tmp_path / "out").write_text("earlier")
    [line] = pydwfl("unwind", "in", "-o", "out", cwd=tmp_path, status=1).stderr.splitlines()
    assert line.startswith("pydwfl: in ")
    assert (tmp_path / "out").read_text() == "earlier"
    assert set(os.listdir(tmp_path)) <= {"in", "out"}


def test_bad_file_among_several_costs_only_itself(tmp_path):
    assert folded(tmp_path / "absent", *DEMO.arguments, status=1) == folded(*DEMO.arguments)


@pytest.mark.parametrize("output", ["perf.data", "link", "hard", "sysroot/opt/raytracer"])
def test_inputs_are_not_overwritten(tmp_path, output):
    folder = shutil.copytree(DEMO.folder, tmp_path / "demo")
    (folder / "link").symlink_to("perf.data")
    (folder / "hard").hardlink_to(folder / "perf.data")
    before = (folder / output).read_bytes()
    assert "is an input" in pydwfl("unwind", "--symfs", "sysroot", "-o", output, cwd=folder, status=1).stderr
    assert (folder / output).read_bytes() == before


def test_output_keeps_its_mode_and_its_link(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    pydwfl("unwind", *DEMO.arguments, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "private").read_text() == pydwfl("unwind", *DEMO.arguments).stdout


def test_output_that_cannot_be_written(tmp_path):
    [line] = pydwfl("unwind", *DEMO.arguments, "-o", "/dev/full", status=1).stderr.splitlines()
    assert "No space left" in line
    (tmp_path / "out").write_text("earlier")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = pydwfl("unwind", *DEMO.arguments, "-o", tmp_path / "out", status=1, preexec_fn=limit_file_size)
    assert "cannot write" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "earlier"}


@pytest.mark.parametrize(
    "flags",
    [
        ["-F", "colour"],
        ["-F", "comm,+ip"],
        ["--max-stack", "0"],
        ["--pid", "x"],
        ["--format", "jsonl", "--ns"],
        ["--frobnicate"],
    ],
    ids=" ".join,
)
def test_usage_errors(flags):
    assert pydwfl("unwind", *DEMO.arguments, *flags, status=2).stdout == ""


def test_summary_and_strict(tmp_path):
    assert pydwfl("unwind", *DEMO.arguments, "--strict", "--quiet").stderr == ""
    build_id = unwind_json(*DEMO.arguments)[0]["frames"][0]["build_id"]
    summary = pydwfl("unwind", DEMO.perf_data, "--symfs", tmp_path, "--strict", status=3).stderr
    for fact in "missing-binary", "missing: /opt/raytracer", build_id, f"{tmp_path}/opt/raytracer", "--symfs":
        assert fact in summary


def test_damage_is_told_even_when_quiet(tmp_path):
    (tmp_path / "cut").write_bytes(DEMO.perf_data.read_bytes()[:100_000])
    done = pydwfl("unwind", tmp_path / "cut", "--symfs", DEMO.sysroot, "--quiet", "--strict", status=3)
    assert done.stdout
    assert [line.startswith("pydwfl: warning: ") for line in done.stderr.splitlines()] == [True]


def test_remedies(tmp_path):
    data = PerfData()
    data.event("cycles", PLAIN_FIELDS, user_stack_size=0)
    data.sample(1, ip=1)
    data.lost(30)
    data.lost(30, samples_only=True)
    summary = pydwfl("unwind", data.write(tmp_path / "plain")).stderr
    assert "record with --call-graph dwarf" in summary
    assert "dropped 30 records" in summary

    case = CASES["x86_64"]
    frame = next(
        f for s in unwind_json(*case.arguments) for f in s["frames"] if f["function"] == "recursion_leaf"
    )
    data = PerfData()
    data.event("cycles", DWARF_FIELDS, user_register_mask=0x180, user_stack_size=4096)
    data.mmap(1, frame["pc"] - frame["address"], 1 << 24, frame["module"])
    data.sample(1, registers=[0x7000, frame["pc"]])
    summary = pydwfl("unwind", data.write(tmp_path / "short"), "--symfs", case.sysroot).stderr
    assert "1 truncated" in summary
    assert "--call-graph dwarf,16384" in summary


def test_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *DEMO.arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def piped_rounds():
    """The start of a recording in the pipe format, and one more round of it."""
    data = PerfData()
    data.event("cycles", PLAIN_FIELDS)
    data.sample(1, ip=1)
    data.finish_round()
    return data.to_bytes(pipe=True), data.record_bytes()


def test_progress_bar_on_a_terminal():
    start, more = piped_rounds()
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(its_end, (24, 100))
    os.set_blocking(terminal, False)
    shown = b""
    command = [*COMMAND, "-", "--format", "folded"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=its_end, bufsize=0
    ) as process:
        process.stdin.write(start)
        for _ in range(1000):
            process.stdin.write(more)
            time.sleep(0.02)
            with suppress(BlockingIOError):
                shown += os.read(terminal, 4096)
            if b"B/s" in shown:
                break
    os.close(terminal)
    os.close(its_end)
    assert b"B/s" in shown


def test_zero_in_a_recorded_chain_is_printed_as_zero(tmp_path):
    data = PerfData(features={5: PerfData().string("6.1")})  # the version of perf
    data.event("cycles", CHAIN_FIELDS)
    data.sample(1, ip=0x1234, callchain=[IN_USER, 0x1234, 0])
    assert pydwfl("unwind", data.write(tmp_path / "perf.data"), "-F", "ip").stdout.split() == ["1234", "0"]
