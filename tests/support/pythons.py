"""The interpreters that .ci/install-pythons provides, and what tests/programs/python runs on them."""

import os
import re
import resource
from pathlib import Path

import pytest

from support import program
from support.machines import MACHINES, PROGRAMS

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
THREADS, CHURN = PROGRAMS / "python" / "threads.py", PROGRAMS / "python" / "churn.py"

# For each thread of threads.py, innermost first: its own Python functions, and those of layers.c.
_CHAINS = {
    "MainThread": "park announce py::main py::<module>",
    "trip": "park py::Trip.turn.<locals>.arrive inner_c py::Trip.turn outer_c py::Trip.leave",
    "tâche 😀": "park py::Größe.__init__ py::数える py::inner_task py::outer_task py::drive",
    "thrower": "park py::catch py::delegate py::throw",
    "diver": "park" + " py::descend" * 201,
    "called back": "park py::called_back foreign_thread",
    "without Python": "park foreign_thread",
}
_C_FUNCTIONS = {word for chain in _CHAINS.values() for word in chain.split() if "::" not in word}


def installed(name):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("PYDWFL_TEST_PYTHONS") or cache / "pydwfl-ci" / "pythons")
    if not (folder / name).exists():
        pytest.skip(f"needs `.ci/install-pythons {folder}`")
    return folder / name


def python(version):
    """ "system" is Debian's own: stripped, and built with PGO."""
    return program("/usr/bin/python3") if version == "system" else installed(version) / "bin" / "python"


def build_layers(folder, machine="x86_64"):
    flags = "-g", "-O0", "-shared", "-fPIC", "-fasynchronous-unwind-tables"
    return MACHINES[machine].build(folder / "layers.so", *flags, source="python/layers.c")


def allow_cores():
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))


def expected_chains(version):
    """Each Python function is at the line that has its name as a comment."""
    text = THREADS.read_text()

    def step(word):
        if not word.startswith("py::"):
            return word
        name = word[4:].rpartition(".")[2]
        line = text[: re.search(f"  # {name}$", text, re.MULTILINE).start()].count("\n") + 1
        return f"py::{name if version in ('3.9', '3.10') else word[4:]}:{THREADS}", line

    chains = {thread: list(map(step, chain.split())) for thread, chain in _CHAINS.items()}
    if version == "3.9":
        chains["thrower"].pop()  # its throw() does not link a generator to the caller
    return chains


def own_chain(stack):
    return [
        (frame.function, frame.line) if frame.via == "interpreter" else frame.function
        for frame in stack.frames
        if frame.function in _C_FUNCTIONS or frame.file == str(THREADS)
    ]


def own_chains(target):
    """By the thread's name in Python; for one that C started, by whether it has Python frames."""
    chains, stacks, names = {}, target.stacks(), target.thread_names()
    assert target.python_problem is None
    for tid, stack in stacks.items():
        nameless = "called back" if python_frames(stack) else "without Python"
        chains[names[tid] if names[tid] in _CHAINS else nameless] = own_chain(stack)
    return chains


def python_frames(stack):
    return [frame for frame in stack.frames if frame.via == "interpreter"]


def short_name(frame):
    return frame.function.split(":")[2].rpartition(".")[2]
