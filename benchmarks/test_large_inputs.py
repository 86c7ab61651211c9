"""A large recording, a program of real size on 32-bit ARM, and a library with much DWARF."""

import ctypes.util
import sys
from pathlib import Path

import pytest

import pydwfl
from benchmarks import emulated, settings, workloads
from benchmarks.measure import Command, folded, unwind
from benchmarks.perf_file import PerfFile
from benchmarks.report import Goal

from support import program, run
from support.machines import MACHINES

_DUKTAPE = Path("/usr/share/duktape")
_DEBUG_FILES = Path("/usr/lib/debug")
_INFLATE = """
import deflate, sys
from elftools.elf.elffile import ELFFile
for path in sys.argv[1:]:
    file = open(path, "rb")
    for section in ELFFile(file).iter_sections():
        if section.compressed:
            file.seek(section["sh_offset"] + 24)
            deflate.zlib_decompress(file.read(section["sh_size"] - 24), section.data_size)
"""


def test_two_jobs_on_one_file(race, report, scratch):
    PerfFile(workloads.cpython()).write_repeated(path := scratch / "perf.data", settings.SCALE)
    commands = {f"--jobs {jobs}": folded(path, "--jobs", jobs) for jobs in (1, 2)}
    serial, parallel = race(f"One file of {path.stat().st_size / 1e9:.1f} GB", commands)
    report.require(
        Goal("One file, --jobs 2: wall time over serial", parallel.wall / serial.wall, at_most=0.65)
    )


def _record_duktape(folder, machine, *flags):
    """A JavaScript engine of 100,000 lines. Without -g, ARM has only its EXIDX tables."""
    if not _DUKTAPE.exists():
        pytest.skip("needs duktape-dev")
    sources = workloads.PROGRAMS / "duk_main.c", _DUKTAPE / "duktape.c"
    flags = "-O2", "-funwind-tables", "-static", f"-I{_DUKTAPE}", *flags
    run(machine.compiler, *flags, *sources, "-lm", "-o", folder / "duk")
    with open(workloads.PROGRAMS / "varied.js") as script:
        emulated.record(machine, folder / "duk", script, workloads.SAMPLES, folder / "perf.data")


@workloads.kept
def duktape_arm(folder):
    _record_duktape(folder, MACHINES["arm"])


@workloads.kept
def duktape_aarch64(folder):
    _record_duktape(folder, MACHINES["aarch64"])


def _count_frames(path):
    with pydwfl.open(path, symfs=path.parent, inline=False) as recording:
        return sum(len(stack.frames) * stack.samples for stack in recording.profile().stacks())


def test_arm_program_of_real_size(race, report):
    paths = {"aarch64": duktape_aarch64(), "arm": duktape_arm()}
    costs = race("Duktape", {name: folded(path, "--symfs", path.parent) for name, path in paths.items()})
    aarch64, arm = (cost.cpu / _count_frames(path) for cost, path in zip(costs, paths.values(), strict=True))
    report.require(Goal("CPU time per frame: 32-bit ARM over aarch64", arm / aarch64, at_most=2))


@workloads.kept
def ceph(folder):
    """Ceph's client libraries, whose DWARF is over 300 MB."""
    if not (ctypes.util.find_library("rados") and Path("/usr/share/doc/librados2-dbg").exists()):
        pytest.skip("needs librados2-dbg")
    workloads.record(folder, sys.executable, workloads.PROGRAMS / "rados_settings.py", 2, per_second=2000)


def _debug_files(recording):
    """Those of the files that its stacks reach, by their paths in a build-id cache."""
    (result,) = pydwfl.profile_files(recording, inline=False).files
    ids = filter(None, (use.build_id for use in result.summary.files))
    names = [f".build-id/{build_id[:2]}/{build_id[2:]}" for build_id in ids]
    return {f"{name}/debug": path for name in names if (path := _DEBUG_FILES / f"{name}.debug").exists()}


def test_much_dwarf(race, report, scratch):
    recording = ceph()
    packed = _debug_files(recording)
    for name, path in packed.items():
        (scratch / name).parent.mkdir(parents=True)
        run("objcopy", "--decompress-debug-sections", path, scratch / name)
    largest = max((scratch / name for name in packed), key=lambda path: path.stat().st_size)
    with_lines = recording, "--format", "pprof", "--lines"
    plain, compressed, _, inflating, every_unit = race(
        "Ceph, inline frames and lines",
        {
            "plain DWARF": unwind(*with_lines, "--buildid-dir", scratch),
            "compressed DWARF": unwind(*with_lines),
            "--no-inline": unwind(recording, "--format", "pprof", "--no-inline"),
            "inflating alone": Command([sys.executable, "-c", _INFLATE, *packed.values()]),
            "reading every unit": Command([program("llvm-dwarfdump"), "--name=absent", largest]),
        },
    )
    report.require(
        Goal("MB of DWARF in one file", largest.stat().st_size / 1e6, at_least=200),
        Goal("Much DWARF: CPU time over reading every unit", plain.cpu / every_unit.cpu, at_most=0.25),
        Goal(
            "Compressed DWARF: CPU time over plain and inflating",
            compressed.cpu / (plain.cpu + inflating.cpu),
            at_most=1.2,
        ),
    )
