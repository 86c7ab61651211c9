"""docs/command-line.md as released. Signals, pipes and clusters are tested in tests/cli and tests/fleet."""

import gzip
import json
import re

import pytest

from support import pydwfl, unwind_json
from support.recordings import CASES, DEMO

MIXED = CASES["aarch64-and-arm"]
COUNT = len(MIXED.samples)
SAMPLE_KEYS = "comm pid tid time cpu event period arch end frames"
FRAME_KEYS = "pc is_activation module build_id address function symbol offset file line inlined kernel via"


def test_the_default_file_standard_input_and_i():
    text = pydwfl("unwind", "--symfs", "sysroot", cwd=DEMO.folder).stdout
    assert re.match(r"raytracer +120 +\d+\.\d{6}: +\d+ cpu-clock:u: \n\t", text)
    assert pydwfl("unwind", "-i", *DEMO.arguments, "--format", "script").stdout == text
    with DEMO.perf_data.open("rb") as file:
        assert pydwfl("unwind", "-", "--search", DEMO.sysroot, stdin=file).stdout == text


def test_jsonl_with_the_flags_for_files_and_frames(tmp_path):
    (tmp_path / "kallsyms").write_text("ffff000000000000 T _text\n")
    files = ["--buildid-dir", tmp_path, "--no-debuginfod", "--kallsyms", tmp_path / "kallsyms"]
    files += ["--vmlinux", DEMO.sysroot / "opt/raytracer"]
    frames = ["--no-inline", "--lines", "--no-demangle", "--max-stack", 2, "--no-cache"]
    samples = unwind_json(*DEMO.arguments, *files, *frames)
    assert {(sample["end"], len(sample["frames"])) for sample in samples} == {("max-stack", 2)}
    assert set(SAMPLE_KEYS.split()) <= set(samples[0])
    assert set(FRAME_KEYS.split()) <= set(samples[0]["frames"][0])
    assert samples[0]["frames"][0]["file"].endswith("raytracer.c")


def test_selecting():
    every = unwind_json(*MIXED.arguments)
    last = every[-1]
    flags = [f"--{name}={last[name]}" for name in ("pid", "tid", "comm", "event")]
    assert unwind_json(*MIXED.arguments, *flags) == [each for each in every if each["tid"] == last["tid"]]
    assert unwind_json(*MIXED.arguments, f"--time={last['time'] / 1e9:.9f},") == [last]
    tenth = unwind_json(*MIXED.arguments, "--time=10%/2")
    assert unwind_json(*MIXED.arguments, "--time=10%-20%") == tenth != every


def test_script_fields():
    fields = "comm,pid,tid,cpu,time,period,event,ip,sym,symoff,dso,srcline,end,trace"
    text = pydwfl("unwind", *DEMO.arguments, "-F", fields, "--ns").stdout
    assert re.match(r"raytracer +120/120 +\d+\.\d{9}: +\d+ cpu-clock:u: complete \n", text)
    assert re.search(r" main\+0x\w+ \(/opt/raytracer\)\n  raytracer.c:\d+\n", text)
    changed = pydwfl("unwind", *DEMO.arguments, "-F", "sw:+pid,-period", "-F", "hw:comm").stdout
    assert re.match(r"raytracer +120/120 +[\d.]+: cpu-clock:u: \n", changed)


@pytest.mark.parametrize(
    ("format", "suffixes", "start"),
    [
        ("script", ".txt", b"raytracer "),
        ("jsonl", ".jsonl .ndjson .json", b'{"comm": "raytracer"'),
        ("folded", ".folded .collapsed", b"raytracer;_start;main;"),
        ("flamegraph", ".html .htm", b"<!doctype html>"),
        ("pprof", ".pb.gz .pb .pprof .pprof.gz .prof", gzip.compress(b"")[:2]),
        ("perf", ".data", b"PERFILE2"),
    ],
)
def test_formats_by_name_and_by_suffix(tmp_path, format, suffixes, start):
    pydwfl("unwind", *DEMO.arguments, "--format", format, "-o", tmp_path / "named")
    named = (tmp_path / "named").read_bytes()
    assert named.lower().startswith(start.lower())
    for suffix in suffixes.split():
        pydwfl("unwind", *DEMO.arguments, "-o", tmp_path / f"out{suffix}")
        assert (tmp_path / f"out{suffix}").read_bytes() == named


def test_jobs():
    arguments = "unwind", "--format=folded", MIXED.perf_data, *MIXED.arguments
    done = pydwfl(*arguments, "--jobs", 2)
    assert done.stdout == pydwfl(*arguments).stdout != ""
    assert f"{2 * COUNT} samples" in done.stderr
    assert "--scheduler needs an address" in pydwfl("unwind", "--scheduler=", status=2).stderr


def test_exit_statuses(tmp_path):
    assert pydwfl("unwind", *DEMO.arguments, "--strict", "--quiet").stderr == ""
    assert pydwfl("unwind", tmp_path / "absent.data", *DEMO.arguments, status=1).stdout
    pydwfl("unwind", "--no-such-flag", status=2)
    pydwfl("unwind", DEMO.perf_data, "--symfs", tmp_path, "--strict", status=3)


def test_info():
    assert f"{COUNT} samples" in pydwfl("info", *MIXED.arguments).stdout
    assert json.loads(pydwfl("info", *MIXED.arguments, "--json").stdout)["samples"] == COUNT


def test_script(tmp_path):
    (tmp_path / "handler.py").write_text("def process_event(event): print(event['comm'])")
    text = pydwfl("script", tmp_path / "handler.py", "-i", *MIXED.arguments).stdout
    assert text.splitlines() == [sample["comm"] for sample in MIXED.samples]


def test_stack(target):
    for arguments in [target.pid], ["--core", target.core]:
        assert pydwfl("stack", *arguments).stdout.count(" descend+0x") == 20
