"""--stitch, on stacks made up frame by frame, so that each one's true callers are known."""

import io
import random

import pytest

import pydwfl
from pydwfl.native import ffi

from support import pydwfl as command
from support import unwind_json
from support.frames import SP, Library
from support.perf_writer import DWARF_FIELDS, IN_KERNEL, KERNEL, PerfData, Trickle

PID, COPIED = 7, 5  # callers
SP_AND_PC = 0b11 << 7
KERNEL_PC = 0xFFFF_FFFF_8100_0010


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return Library("x86_64", tmp_path_factory.mktemp("frames"))


class Program:
    """A path names the frames under the root, outermost first: "m" is `middle`, and "e" `by_expression`."""

    def __init__(self, x86):
        self.x86, self.data, self.truth = x86, PerfData(), []
        self.data.event("cpu-clock", DWARF_FIELDS, user_register_mask=SP_AND_PC, user_stack_size=16 * COPIED)
        self.start(PID)

    def start(self, pid):
        self.data.comm(pid, "demo", is_exec=True)
        self.data.mmap(pid, self.x86.base, 0x2000, str(self.x86.path), build_id=self.x86.build_id)

    def sample(self, *paths, pid=PID, top=SP, **fields):
        x86 = self.x86
        for path in paths:
            callers = [{"m": x86.middle_back, "e": x86.by_expression_back}[name] for name in reversed(path)]
            callers.append(x86.outermost_back)
            stack = x86.words(*(word for caller in callers[:COPIED] for word in (caller, 0)))
            registers = [top - 16 * len(callers), x86.leaf]
            self.data.sample(pid, ip=x86.leaf, registers=registers, stack=stack, **fields)
            self.truth.append([x86.leaf, *callers])
        return self

    def descend(self, path, **fields):
        return self.sample(*(path[:depth] for depth in [*range(3, len(path), 2), len(path)]), **fields)

    def open(self, **options):
        return pydwfl.open(io.BytesIO(self.data.to_bytes()), **{"stitch": True} | options)

    def read(self, **options):
        with self.open(**options) as recording:
            return list(recording)

    def ends(self, **options):
        return [sample.end for sample in self.read(**options)]


@pytest.fixture
def program(x86):
    return Program(x86)


def pcs(samples):
    return [[frame.pc for frame in sample.frames if not frame.kernel] for sample in samples]


@pytest.mark.parametrize("cache", [True, False])
def test_each_sample_carries_the_root_deeper(program, cache):
    samples = program.descend("memmeemememmm").read(cache=cache)
    assert pcs(samples) == program.truth
    assert [sample.end for sample in samples] == ["complete", *["stitched"] * 5]
    assert [frame.via for frame in samples[-1].frames] == ["registers", *["cfi"] * 5, *["stitched"] * 9]


def test_it_is_off_by_default(program):
    with pydwfl.open(io.BytesIO(program.descend("mmmmmmm").data.to_bytes())) as recording:
        assert [sample.end for sample in recording] == ["complete", "truncated", "truncated"]


def test_later_samples_help_a_thread_that_starts_deep(program):
    with program.sample(*("memmeemem"[:depth] for depth in (9, 7, 5, 3))).open() as recording:
        assert pcs(recording) == program.truth
        assert recording.summary.ends == {"stitched": 3, "complete": 1}


def test_a_thread_that_stays_deep_is_extended_but_has_no_root(program):
    samples = program.sample("memmeemem", "memmeem", "memmeemem").read()
    assert [sample.end for sample in samples] == ["truncated"] * 3
    assert pcs(samples) == [truth[:-3] for truth in program.truth]


def test_the_latest_caller_counts(program):
    for path in "mmmmmmm", "emmmmmm", "mmmmmmm":
        program.descend(path)
    assert pcs(program.read()) == program.truth


@pytest.mark.parametrize("other", [{"path": "mmmeemm"}, {"top": SP + 1024}, {"tid": PID + 1}])
def test_frames_must_share_code_stack_address_and_thread(program, other):
    other = dict(other)
    program.sample("mmm", "mmmmm").sample(other.pop("path", "mmmmmmm"), **other)
    assert program.ends() == ["complete", "stitched", "truncated"]


def test_nothing_outlasts_exec_or_a_reused_tid(program):
    program.sample("mmm").start(PID)
    program.sample("mmmmm").sample("mmm", tid=8).data.exit(PID, tid=8)
    program.data.fork(PID, PID, tid=8)
    assert program.sample("mmmmm", tid=8).ends() == ["complete", "truncated"] * 2


def test_a_new_name_or_mapping_loses_nothing(program):
    program.sample("mmm").data.comm(PID, "renamed")
    program.data.mmap(PID, 0x1000, 0x1000, "/nowhere/lib.so")
    assert program.sample("mmmmm").ends() == ["complete", "stitched"]


@pytest.mark.parametrize(("between", "end"), [(16000, "stitched"), (17000, "truncated")])
def test_old_samples_are_forgotten(program, between, end):
    assert program.sample("mmm", *[""] * between, "mmmmm").ends()[-1] == end


def test_max_stack_holds(program):
    last = program.descend("m" * 11).read(max_stack=8)[-1]
    assert (last.end, pcs([last])) == ("max-stack", [program.truth[-1][:8]])


def test_every_way_out_has_the_same_stacks(program, tmp_path):
    """More than one batch, with threads whose first samples only later ones help."""
    generator = random.Random(1)
    for tid in range(10, 17):
        program.data.fork(PID, PID, tid=tid)
        path = "".join(generator.choices("me", k=301))
        program.sample(*(path[:depth] for depth in range(9, 2, -2)), tid=tid)
        program.descend(path, tid=tid, mode=KERNEL, callchain=[IN_KERNEL, KERNEL_PC])
    file = program.data.write(tmp_path / "perf.data")
    samples = program.read()
    assert pcs(samples) == program.truth
    assert list(pydwfl.open(Trickle(program.data.to_bytes(pipe=True), 500), stitch=True)) == samples

    lines = unwind_json(file, "--stitch")
    assert [(line["end"], [(f["pc"], f["via"]) for f in line["frames"]]) for line in lines] == [
        (sample.end, [(f.pc, f.via) for f in sample.frames]) for sample in samples
    ]
    script = command("unwind", file, "--stitch", "--format", "script", "-F", "+end").stdout
    assert script.count("stitched") == len(samples) - 2 * 7

    command("unwind", file, "--stitch", "--format", "perf", "-o", tmp_path / "chains.data")
    assert pcs(pydwfl.open(tmp_path / "chains.data")) == program.truth

    folded = command("unwind", file, "--stitch", "--format", "folded").stdout
    assert {line.split(";")[1] for line in folded.splitlines()} == {"outermost", "[stitched]"}
    assert folded.count("demo;[stitched];outermost;") == folded.count("[stitched]")
    command("unwind", file, "--stitch", "-o", tmp_path / "graph.svg")
    assert "with stitched stacks" in (tmp_path / "graph.svg").read_text()
    plain = command("unwind", tmp_path / "chains.data", "--format", "folded").stdout
    assert sorted(folded.replace(";[stitched]", "").splitlines()) == sorted(plain.splitlines())


@pytest.mark.parametrize("timeline", [False, True])
def test_a_profile_keeps_the_end(program, timeline):
    profile = program.sample("mmmmm", "mmm", "mmmmm", "eeeeeeeee").open(timeline=timeline).profile()
    assert sorted(context.end for context in profile.contexts) == ["complete", "stitched", "truncated"]


def test_memory_is_bounded_and_goes_with_the_thread(program):
    for tid in range(100, 400):
        program.sample("mmm", "mmmmm", tid=tid).data.exit(PID, tid=tid)
    for number in range(20_000):
        program.sample("mmmm", top=SP + 1024 * number)
    with program.open() as recording:
        recording.profile()
        (links,) = recording.batcher.loop.links._by_thread.values()
        assert links.size * ffi.sizeof("pd_link") <= 2 << 20
        assert recording.summary.ends["stitched"] == 300
