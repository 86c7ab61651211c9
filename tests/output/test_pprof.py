"""Our pprof files, as the real pprof reads them."""

import re
import subprocess
from collections import Counter

import pytest

from pydwfl.model import InlinedCall
from pydwfl.output.pprof import write_pprof

from support import ROOT, program, pydwfl, run, unwind_json
from support.profiles import APP, function, profile_of


@pytest.fixture
def pprof(tmp_path):
    """Gives pprof's report on some entries. Were it to look for their binaries, it would warn."""

    def report(entries, *flags):
        path = tmp_path / "profile.pb.gz"
        with path.open("wb") as out:
            write_pprof(profile_of(*entries), out)
        done = subprocess.run([program("go"), "tool", "pprof", *flags, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert not entries or not re.search("symboliz|binary", done.stderr, re.IGNORECASE), done.stderr
        return done.stdout

    return report


def trace_list(report):
    """Each sample in a `-traces` report: its chain, outermost first, and its value."""
    for block in re.split(r"^-+\+-+\n", report, flags=re.MULTILINE)[1:-1]:
        first, *callers = (line for line in block.splitlines() if not re.match(r" *\w+:  ", line))
        value, leaf = first.split(None, 1)
        yield ";".join(name.strip() for name in reversed([leaf, *callers])), value


def traces(report):
    return {chain: value for chain, value in trace_list(report) if value != "0"}


def test_stacks_and_totals(pprof):
    deep = [f"level{depth}" for depth in range(1024)]
    entries = [
        (APP, ["main", "parse"], 2, 300),
        (APP, ["main"], 1, 1 << 40),
        (APP, deep, 4, 5),
        (APP, [], 8, 7),
    ]
    assert traces(pprof(entries, "-traces")) == {
        "main;parse": "300",
        "main": str(1 << 40),
        ";".join(deep): "5",
    }
    assert "of 15 total" in pprof(entries, "-top", "-sample_index=cycles_samples")


def test_events_are_kept_apart(pprof):
    entries = [(APP, ["work"], 1, 10), (APP._replace(event="cpu-clock:u"), ["wait"], 3, 3_000_000)]
    assert traces(pprof(entries, "-traces")) == {"work": "10"}
    assert traces(pprof(entries, "-traces", "-sample_index=cpu-clock:u")) == {"wait": "3ms"}
    assert traces(pprof(entries, "-traces", "-sample_index=cpu-clock:u_samples")) == {"wait": "3"}


def test_very_many_events_share_two_types_and_keep_their_labels(pprof):
    entries = [(APP._replace(event=f"probe{n}"), [f"f{n}"], 2, n + 1) for n in range(1025)]
    assert traces(pprof(entries[:-1], "-traces", "-sample_index=probe1023")) == {"f1023": "1024"}
    assert traces(pprof(entries, "-traces", "-tagfocus=event=^probe7$")) == {"f7": "8"}
    assert "of 2050 total" in pprof(entries, "-top", "-sample_index=events_samples")


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("pid=0", "idle"),
        ("tid=11", "work"),
        ("comm=app", "serve"),
        ("end=truncated", "work"),
        ("event=faults", "idle"),
    ],
)
def test_labels_select_samples(pprof, label, expected):
    entries = [
        (APP, ["serve"], 1, 1),
        (APP._replace(comm="worker", tid=11, end="truncated"), ["work"], 1, 1),
        (APP._replace(event="faults", comm=None, pid=0, tid=None), ["idle"], 1, 1),
    ]
    event = "faults" if expected == "idle" else "cycles"
    assert traces(pprof(entries, "-traces", f"-tagfocus={label}", f"-sample_index={event}")) == {
        expected: "1"
    }


def test_inlined_frames_and_lines(pprof):
    inlined = (InlinedCall("inner", None, "b.h", 3), InlinedCall("outer", None, "a.h", 20))
    entries = [(APP, [function("host", file="app.c", line=100, inlined=inlined)], 1, 1)]
    expected = "host app.c:100;outer a.h:20 (inline);inner b.h:3 (inline)"
    assert traces(pprof(entries, "-traces", "-lines")) == {expected: "1"}


def test_names_arrive_unchanged(pprof):
    chain = [
        function("py::<module>:app.py", symbol="py::<module>:app.py"),
        function("ns::f<int>(char)", symbol="_ZN2ns1fIiEEvc", file_offset=1),
        function("naïve", file_offset=2),
        function(None, "/lib/libz.so.1"),
        function(None, "[vdso]"),
        function(None, None),
    ]
    expected = "py::<module>:app.py;ns::f<int>(char);naïve;[libz.so.1];[vdso];[unknown]"
    assert traces(pprof([(APP, chain, 1, 1)], "-traces")) == {expected: "1"}


def test_mappings_lead_back_to_the_file_and_offset(pprof):
    chain = [
        function("old", "/bin/app", build_id="aa11", file_offset=0x1234),
        function("new", "/bin/app", build_id="bb22", file_offset=0x1234),
        function(
            "schedule", "[kernel.kallsyms]", build_id="cc33", file_offset=0xFFFFFFFF81000010, kernel=True
        ),
    ]
    raw = pprof([(APP, chain, 1, 1)], "-raw")
    mappings = re.findall(r"^(\d+): 0x(\w+)/0x(\w+)/0x0 (\S+) (\w+) \[FN\]", raw, re.MULTILINE)
    found = {}
    for address, mapping, name in re.findall(r"0x(\w+) M=(\d+) (\w+)", raw):
        [(start, limit, *file)] = [rest for number, *rest in mappings if number == mapping]
        assert int(start, 16) <= int(address, 16) < int(limit, 16)
        found[name] = (*file, int(address, 16) - (0 if name == "schedule" else int(start, 16)))
    assert found == {frame.function: (frame.module, frame.build_id, frame.file_offset) for frame in chain}
    assert "never_sampled" not in raw


def test_the_profile_is_called_after_the_program(pprof):
    chain = ["main", function("write", "/lib/libc.so.6"), function("sys_write", "[kernel.kallsyms]")]
    assert pprof([(APP, chain, 1, 1)], "-top").startswith("File: app\n")


def test_an_empty_profile_is_valid(pprof):
    assert "of 0 total" in pprof([], "-top")


def test_a_real_recording_has_the_stacks_of_its_samples(tmp_path):
    demo = [ROOT / "examples/demo/perf.data", "--symfs", ROOT / "examples/demo/sysroot"]
    pydwfl("unwind", *demo, "-o", tmp_path / "demo.pb.gz")
    samples = unwind_json(*demo)
    expected = Counter(
        ";".join(frame["function"] + " (inline)" * frame["inlined"] for frame in reversed(sample["frames"]))
        for sample in samples
    )
    flags = ["-traces", f"-sample_index={samples[0]['event']}_samples"]
    found = Counter()
    for chain, value in trace_list(run("go", "tool", "pprof", *flags, tmp_path / "demo.pb.gz")):
        found[chain] += int(value)
    assert found == expected
