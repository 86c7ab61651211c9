"""Recordings of many CPUs, and ways to hold a worker still inside a file."""

import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from support import pydwfl
from support.recordings import CASES, PROJECT
from support.targets import wait_until

COMMAND = [sys.executable, "-m", "pydwfl", "unwind"]
MIXED = [CASES[name] for name in ("aarch64", "x86_64", "s390x", "arm", "ppc64le", "riscv64", "aarch64")]

# Relative to PROJECT, so that a worker elsewhere has to be told where they are.
PATHS = [str(case.perf_data.relative_to(PROJECT)) for case in MIXED]
TREES = [str(case.sysroot.relative_to(PROJECT)) for case in MIXED]
SEARCH = [f"--search={tree}" for tree in TREES]


def unwind(*arguments, **options):
    return pydwfl("unwind", *SEARCH, *arguments, cwd=PROJECT, **options)


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def holder_of(path, pids):
    """Waits until one of the processes has the file open."""

    def holds(pid):
        with suppress(OSError):
            return any(os.readlink(link) == str(path) for link in Path(f"/proc/{pid}/fd").iterdir())

    return wait_until(lambda: next(filter(holds, pids()), None))


@contextmanager
def endless_file(folder):
    """A FIFO that stays empty and open, so whoever reads it waits."""
    path = folder.resolve() / "endless.data"
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield path
    finally:
        os.close(descriptor)
