"""`--format perf`, as real perf reads it and as we do."""

import io
import re
import subprocess

import pytest

import pydwfl as library
from pydwfl.output.perf_data import write_perf_data
from pydwfl.perf.format.fields import sample_fields

from support import perf_writer as writer
from support import program, pydwfl, run, shared, unwind_json
from support.perf_reader import read
from support.perf_writer import PerfData, Trickle
from support.recordings import CASES


def physical_frames(sample):
    return [frame for frame in sample["frames"] if not frame["inlined"]]


def stacks_by_perf(perf, path, sysroot):
    """For each sample, its period and its frames as (function, file)."""
    command = [program(perf), "script", "-i", "-" if path.suffix else path, "--symfs", sysroot, "--no-inline"]
    printed = subprocess.run(
        [*command, "-F", "period,ip,sym,dso"], input=path.read_bytes(), capture_output=True, check=True
    ).stdout.decode()
    blocks = re.findall(r"^ *(\d+) *\n((?:\t.*\n)*)", printed, re.MULTILINE)
    return [(int(period), re.findall(r"\t *\w+ (.*) \((.*)\)", frames)) for period, frames in blocks]


def check_against_perf(perf, folder, tmp_path):
    arguments = folder / "perf.data", "--symfs", folder / "sysroot"
    expected = unwind_json(*arguments)
    file, pipe = tmp_path / "file", tmp_path / "from.pipe"
    pydwfl("unwind", *arguments, "--format", "perf", "-o", file)
    pipe.write_bytes(pydwfl("unwind", *arguments, "--format", "perf", text=False).stdout)
    assert file.stat().st_size < (folder / "perf.data").stat().st_size / 2

    compared = 0
    for path in (file, pipe):
        for (period, frames), sample in zip(
            stacks_by_perf(perf, path, folder / "sysroot"), expected, strict=True
        ):
            assert period == sample["period"]
            for (function, module), frame in zip(frames, physical_frames(sample), strict=True):
                # perf and we choose differently among libc's aliases, and name different PLT stubs.
                if not frame["kernel"] and re.fullmatch(r"(?!.*/(libc|ld)[.\d-])/.*", frame["module"] or ""):
                    assert module.endswith(frame["module"])
                    if frame["function"] and "@" not in frame["function"]:
                        assert function == frame["function"]
                        compared += 1
    assert compared > 2 * len(expected)
    report = run(perf, "report", "-i", file, "--stdio", "--no-children", "-g", "none", "--sort", "comm")
    assert f"Event count (approx.): {sum(sample['period'] for sample in expected)}\n" in report


@pytest.mark.parametrize(
    ("perf", "case"), [("perf", "x86_64"), ("perf", "aarch64"), ("perf-7", "s390x"), ("perf-7", "ppc64le")]
)
def test_perf_shows_our_stacks(tmp_path, perf, case):
    check_against_perf(perf, CASES[case].folder, tmp_path)


@pytest.mark.parametrize("case", ["aarch64-lld", "s390x"])
def test_perf_shows_our_stacks_through_libc(tmp_path, case):
    check_against_perf("perf-7", shared(f"corpus/{case}"), tmp_path)


@pytest.mark.parametrize(
    ("name", "count"),
    [("perf.data.callgraph-3.8", 1768), ("fibo.compressed2.pipe.data", 547), ("probe.data.stream", 1)],
)
def test_perf_reads_from_a_pipe_what_other_versions_recorded(name, count):
    output = converted(shared(f"public/{name}"), Unseekable())
    command = [program("perf"), "script", "-i", "-", "-G", "-F", "event"]
    assert len(subprocess.run(command, input=output, capture_output=True, check=True).stdout.split()) == count


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_we_read_back_the_frames_that_we_wrote(case):
    def facts(source):
        with library.open(source, symfs=case.sysroot) as recording:
            return [(s.tid, s.time, s.comm, [(f.module, f.function) for f in s.frames]) for s in recording]

    assert facts(io.BytesIO(converted(case.perf_data, symfs=case.sysroot))) == facts(case.perf_data)


def converted(source, out=None, **options):
    out = out or io.BytesIO()
    with library.open(source, **options) as recording:
        write_perf_data(recording, out)
    return out.getvalue()


class Unseekable(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("sink", [io.BytesIO, Unseekable])
def test_everything_but_the_user_state_is_kept(byte_order, sink):
    data = PerfData(byte_order)
    fields = "identifier ip tid time raw regs_user stack_user data_src"
    data.event("unwound", fields)
    plain = data.event("plain", "identifier ip tid time callchain")
    data.build_id("/bin/x", "ab" * 20)
    data.comm(1, "one")
    data.sample(ip=0x10, raw=b"rawr", data_src=7, stack=bytes(800))
    data.sample(2, ip=0x20)
    data.sample(event=plain, callchain=[writer.IN_USER, 0x10, 0x20])
    found = read(io.BytesIO(converted(io.BytesIO(data.to_bytes(compressed=81)), sink(), pid=[1])))

    comm, unwound, untouched = found.records
    assert (comm.name, untouched.raw, found.damage) == (b"one", data.records[-1], [])
    assert sample_fields(unwound.raw, unwound.event, byte_order) == {
        "identifier": 100,
        "ip": 0x10,
        "pid": 1,
        "tid": 1,
        "time": 2000,
        "raw": b"rawr",
        "data_src": 7,
        "callchain": [writer.IN_USER, 0x10],
    }
    stream = found.stream
    assert ([event.name for event in stream.events], stream.build_ids) == (
        ["unwound", "plain"],
        {"/bin/x": "ab" * 20},
    )
    assert (stream.machine, stream.form) == ("x86_64", "pipe" if sink is Unseekable else "file")


def test_perf_reads_a_tracepoint_whose_format_was_lost(tmp_path):
    data = PerfData()
    data.event("sched:sched_switch", writer.DWARF_FIELDS, type=2, config=314)
    data.sample()
    (tmp_path / "out").write_bytes(converted(io.BytesIO(data.to_bytes())))
    assert run("perf", "script", "-i", tmp_path / "out", "-F", "event").split() == ["sched:sched_switch:"]


def test_deferred_chains_are_merged_for_older_readers():
    data = PerfData()
    data.event(flags=("sample_id_all", "defer_callchain"))
    data.sample(mode=writer.KERNEL, callchain=[writer.IN_KERNEL, 0xF0, writer.DEFERRED, 7])
    data.deferred_chain(1, 7, [0x10, 0x20])
    output = converted(io.BytesIO(data.to_bytes()))
    [sample] = read(io.BytesIO(output)).samples
    assert (sample.kernel_chain, sample.user_chain) == ([0xF0], [0x10, 0x20])
    assert data.records[1] not in output


@pytest.mark.parametrize("sink", [io.BytesIO, Unseekable])
def test_an_event_that_a_pipe_announces_late(sink):
    data = PerfData()
    data.event("early", "identifier ip")
    late = data.event("late", "identifier ip stack_user", config=1)
    whole = data.to_bytes(pipe=True)
    attr_size = 8 + data.attr_size + 16
    announcement = whole[16 + attr_size : 16 + 2 * attr_size]
    data.sample()
    data.records.append(announcement)
    data.sample(event=late)
    data.events.remove(late)
    found = read(io.BytesIO(converted(Trickle(data.to_bytes(pipe=True), 8), sink())))
    assert [sample.event.name for sample in found.samples] == ["early", "task-clock"]
