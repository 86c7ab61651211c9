"""The summary's advice: each remedy is followed where it can be, and withheld where it would not help."""

import io
import re

import pytest

import pydwfl

from support import program, run
from support.frames import SP
from support.native_perf import record
from support.perf_writer import DWARF_FIELDS, PerfData

COMMAND_LINE, BX_BP_SP_AND_PC, JIT = 11, 0b1_1100_0010, 0x7000_0000
C_FLAG = "-fasynchronous-unwind-tables"
DESCENT = """
volatile long sink;
__attribute__((noinline)) void descend(int depth) {
    volatile char frame[200];
    frame[0] = 0;
    for (long n = 0; n < 1000000; n++) sink += n;
    if (depth) descend(depth - 1);
    sink += frame[0];
}
int main(void) { for (int round = 0; round < 4; round++) descend(40); }
"""


def read(source, **options):
    with pydwfl.open(source, **options) as recording:
        recording.profile()
    summary = recording.summary
    return {end: n / summary.samples for end, n in summary.ends.items()}, " ".join(summary.advice)


def test_stitching_and_a_larger_copy_are_advised_and_work(tmp_path):
    run("gcc", "-O1", "-xc", "-", "-o", tmp_path / "descent", input=DESCENT)

    def recorded(size):
        flags = "--call-graph", f"dwarf,{size}"
        return record(tmp_path / f"{size}.data", tmp_path / "descent", flags=flags)

    short = recorded(4096)
    ends, advice = read(short)
    assert ends["truncated"] > 0.3
    assert "pass --stitch" in advice
    ends, stitched_advice = read(short, stitch=True)
    assert ends["stitched"] > 0.3
    assert "--stitch" not in stitched_advice
    assert "inferred" in stitched_advice
    ends, advice = read(recorded(re.search(r"--call-graph dwarf,(\d+)", advice)[1]))
    assert ends["complete"] > 0.9
    assert "dwarf," not in advice


def test_tables_are_advised_for_c_that_lacks_them_and_work(tmp_path):
    """A frame of unknown size in a function that never returns, which its instructions cannot explain."""
    source = """
    #include <unistd.h>
    volatile long sink;
    __attribute__((noinline)) static void spin(long size) {
        volatile char *frame = __builtin_alloca(size);
        static void *volatile next;
        next = &&again;
    again:
        *frame = 0;
        if (++sink > 30000000) _exit(0);
        goto *next;
    }
    int main(int count, char **words) { spin(64 * count); }
    """

    def result(flag):
        run("gcc", "-O2", "-s", flag, "-xc", "-", "-o", tmp_path / "spin", input=source)
        return read(record(tmp_path / "perf.data", tmp_path / "spin"))

    ends, advice = result("-fno-asynchronous-unwind-tables")
    assert ends["no-unwind-info"] > 0.5
    assert C_FLAG in advice
    ends, advice = result(C_FLAG)
    assert ends["complete"] > 0.9
    assert C_FLAG not in advice


def test_node_is_told_how_to_name_its_functions_and_no_c_flag(tmp_path):
    script = "function spin(){let s=0;for(let n=0;n<2e8;n++)s^=n;return s};spin()"
    advice = read(record(tmp_path / "plain.data", program("node"), "-e", script))[1]
    assert C_FLAG not in advice
    flags = re.search(r"run node with (--perf-basic-prof.*?), and", advice)[1].split()
    log = "--no-logfile-per-isolate", f"--logfile={tmp_path}/v8.log"
    named = record(tmp_path / "named.data", program("node"), *flags, *log, "-e", script)
    with pydwfl.open(named) as recording:
        assert any("spin" in (frame.function or "") for sample in recording for frame in sample.frames)
        assert "--perf-basic-prof" not in " ".join(recording.summary.advice)


def made_up(x86, *samples, whole=0, copy=64, command="perf record", path=None, **options):
    """Each sample is a PC, the words of its stack, and perhaps more fields. `whole` more are complete."""
    data = PerfData()
    data.event("cpu-clock", DWARF_FIELDS, user_register_mask=BX_BP_SP_AND_PC, user_stack_size=copy)
    words = command.split()
    data.features[COMMAND_LINE] = data.pack("I", len(words)) + b"".join(map(data.string, words))
    data.mmap(1, x86.base, 0x2000, str(path or x86.path), build_id=x86.build_id)
    data.mmap(1, JIT, 0x1000, "//anon")
    for pc, stack, *more in [*samples, *[(x86.leaf, [x86.outermost_back])] * whole]:
        fields = dict(*more)
        registers = [fields.pop("rbx", 0), fields.pop("rbp", 0), SP, pc]
        data.sample(1, ip=pc, registers=registers, stack=x86.words(*stack), **fields)
    return read(io.BytesIO(data.to_bytes()), **options)


def deep(x86):
    return x86.leaf, [x86.middle_back, 0] * 4


@pytest.mark.parametrize(("whole", "is_advised"), [(20, True), (746, False)])
def test_advice_is_in_proportion(x86, whole, is_advised):
    advice = made_up(x86, deep(x86), (x86.opaque_lost, [0]), (JIT, [0]), whole=whole)[1]
    assert ["dwarf,8192" in advice, "opaque" in advice, "generated at" in advice] == [is_advised] * 3
    assert "--stitch" not in advice


@pytest.mark.parametrize(
    ("frame", "copy", "remedy"),
    [
        (20_000, 8192, "dwarf,32768"),
        (50_000, 8192, "dwarf,65528"),
        (100_000, 8192, "--call-graph fp"),
        (20_000, 65528, "--call-graph fp"),
        (1 << 30, 8192, "pydwfl record"),
    ],
)
def test_the_copy_that_is_asked_for_is_large_enough(x86, frame, copy, remedy):
    advice = made_up(x86, (x86.leaf, [x86.by_rbp_back], {"rbp": SP + frame}), copy=copy)[1]
    assert remedy in advice
    assert ("dwarf," in advice) == ("dwarf," in remedy)


def test_no_larger_copy_is_asked_for_if_the_kernel_stopped_early(x86):
    ends, advice = made_up(x86, (*deep(x86), {"stack_size": 128}))
    assert ends == {"truncated": 1}
    assert "not in memory" in advice
    assert "dwarf," not in advice


@pytest.mark.parametrize(
    ("flags", "remedy"), [("", "no flag helps"), ("--user-regs=sp", "without --user-regs")]
)
def test_bad_frames_are_explained(x86, flags, remedy):
    ends, advice = made_up(x86, (x86.leaf, [x86.by_rbp_back], {"rbp": 8}), command=f"perf record {flags}")
    assert ends == {"bad-frame": 1}
    assert f"by_rbp in {x86.path}" in advice
    assert remedy in advice


def test_assembly_among_code_with_tables_gets_no_compiler_flag(x86):
    advice = made_up(x86, (x86.opaque_lost, [0]), deep(x86))[1]
    assert "do not cover opaque" in advice
    assert C_FLAG not in advice


@pytest.mark.parametrize("flag", ["-XX:+PreserveFramePointer", "-XX:+DumpPerfMapAtExit"])
def test_java_is_not_asked_for_a_flag_that_it_had(x86, flag):
    def advice(command):
        return made_up(
            x86, (JIT, [0]), whole=1, path="/jdk/libjvm.so", command=command, search=x86.path.parent
        )[1]

    assert flag in advice("perf record java")
    assert flag not in advice(f"perf record java {flag}")


def test_missing_files_are_asked_for_in_ways_not_yet_tried(x86, tmp_path):
    def result(**options):
        return made_up(x86, whole=1, path="/nowhere/x86_64.so", **options)

    assert re.search("--symfs ROOT.*with --search", result()[1])
    assert not re.search("--symfs ROOT|with --search", result(symfs=tmp_path, search=tmp_path)[1])
    assert result(search=x86.path.parent) == ({"complete": 1}, "")


def test_max_stack_is_advised_and_works(x86):
    assert "raise --max-stack" in made_up(x86, whole=1, max_stack=1)[1]
    assert made_up(x86, whole=1, max_stack=2) == ({"complete": 1}, "")
