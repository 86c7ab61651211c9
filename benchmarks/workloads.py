"""The recordings that the benchmarks read. Each is made on first use and then kept."""

import functools
import math
import shutil
import sys
from pathlib import Path

from benchmarks.measure import environment
from benchmarks.perf_file import PerfFile
from benchmarks.settings import DATA, HOME

from support import program, run

PROGRAMS = Path(__file__).parent / "programs"
SAMPLES = 50_000
C_FILES = 150
PROCESSES, DISTINCT_PROGRAMS = 5000, 3000


def kept(make):
    """Turns `make(folder)`, which writes folder/perf.data, into a function that gives that file."""

    @functools.wraps(make)
    def recording():
        folder = DATA / make.__name__
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / "finished").touch()
        return folder / "perf.data"

    return recording


def record(folder, *command, per_second=5000, stack_bytes=8192, buffer="4M", event="cpu-clock", stdin=None):
    sampling = "-e", event, "-F", per_second, "--call-graph", f"dwarf,{stack_bytes}", "-m", buffer
    HOME.mkdir(exist_ok=True)
    run(
        "perf",
        "record",
        *sampling,
        "-o",
        "perf.data",
        "--",
        *command,
        cwd=folder,
        stdin=stdin,
        env=environment(),
    )


@kept
def cpython(folder):
    """CPython in its own C extensions."""
    seconds = 10
    record(folder, sys.executable, PROGRAMS / "extensions.py", seconds, per_second=SAMPLES // seconds)


@kept
def c_build(folder):
    """make, and a gcc, cc1 and as for each file."""
    for number in range(C_FILES):
        shutil.copy(PROGRAMS / "unit.c", folder / f"unit{number}.c")
    objects = [f"unit{number}.o" for number in range(C_FILES)]
    record(folder, program("make"), "-j4", f"CC={program('gcc')}", "CFLAGS=-O2", *objects, per_second=2000)


@kept
def clang(folder):
    """One large process with deep stacks, in the largest copies that perf can take."""
    command = program("clang++"), "-O2", "-c", PROGRAMS / "word_index.cpp"
    record(folder, *command, per_second=2000, stack_bytes=65528, buffer="32M")


@kept
def mypy(folder):
    """Compiled Python that recurses deeply, in the largest copies."""
    command = sys.executable, "-m", "mypy", "--cache-dir=/dev/null", "-m", "pydwfl.profile"
    record(folder, *command, "--follow-imports=silent", per_second=2000, stack_bytes=65528, buffer="32M")


@kept
def cxx(folder):
    """Optimised C++ with debug info, where most frames are inlined."""
    run("g++", "-O2", "-g", PROGRAMS / "word_index.cpp", "-o", folder / "word_index")
    record(folder, folder / "word_index", 4)


@kept
def many_processes(folder):
    """Thousands of short processes, most of them with a program that no other has."""
    placeholder = b"\xab" * 20
    run("gcc", "-O2", f"-Wl,--build-id=0x{placeholder.hex()}", PROGRAMS / "brief.c", "-o", folder / "brief")
    image = (folder / "brief").read_bytes()
    for number in range(DISTINCT_PROGRAMS):
        copy = folder / f"brief{number}"
        copy.write_bytes(image.replace(placeholder, (number + 1).to_bytes(4) * 5))
        copy.chmod(0o755)
    commands = [f"./brief{number % DISTINCT_PROGRAMS}\n" for number in range(PROCESSES)]
    (folder / "run.sh").write_text("".join(commands))
    record(folder, "sh", "run.sh", per_second=2000, stack_bytes=2048)


def stretched(case, folder):
    """One of the tests' small recordings, repeated until it has SAMPLES samples."""
    path = folder / f"{case.name}.data"
    PerfFile(case.perf_data).write_repeated(path, math.ceil(SAMPLES / len(case.samples)))
    return path


@functools.cache
def reader():
    """The program that only reads what an unwinder needs of a recording."""
    DATA.mkdir(parents=True, exist_ok=True)
    run("gcc", "-O2", PROGRAMS / "read_samples.c", "-o", DATA / "read_samples")
    return DATA / "read_samples"
