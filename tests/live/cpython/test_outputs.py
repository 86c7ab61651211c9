"""Python frames in `pydwfl stack`, in pickles and in profiles."""

import pickle
import re

import pytest

import pydwfl

from support import pydwfl as command_line
from support import run
from support.pythons import THREADS, expected_chains, python, python_frames
from support.targets import started

VERSION = "3.14"  # its build has DWARF, so the interpreter's own frames have inlined calls


@pytest.fixture(scope="module")
def child(layers):
    with started(python(VERSION), THREADS, layers) as child:
        yield child


@pytest.fixture(scope="module")
def stack(child):
    with pydwfl.attach(child.pid, python=True) as process:
        return next(process.stacks()[tid] for tid, name in process.thread_names().items() if name == "trip")


def test_the_command_shows_python_unless_told_not_to(child):
    text = command_line("stack", child.pid).stdout
    assert f'Thread {child.pid} "MainThread" (holds the GIL)\n' in text
    assert re.search(r'^Thread \d+ "tâche 😀"$', text, re.MULTILINE)
    function, line = expected_chains(VERSION)["trip"][1]
    assert f" {function}:{line}\n" in text
    native = command_line("stack", "--no-python", "--no-inline", child.pid).stdout
    assert "outer_c" in native and "py::" not in native and "GIL" not in native


def test_the_library_shows_none_unless_asked(child):
    with pydwfl.attach(child.pid, inline=False) as process:
        assert not any(map(python_frames, process.stacks().values()))


def test_a_pickle_keeps_them(stack):
    assert pickle.loads(pickle.dumps(stack)).frames == stack.frames


def test_a_profile_keeps_each_in_its_place(stack, tmp_path):
    profile = pydwfl.Profile()
    profile.add_stack(stack)
    profile = pickle.loads(pickle.dumps(profile))
    for format in "folded", "pprof", "flamegraph":
        pydwfl.write_profile(profile, tmp_path / format, format=format)
    shown = (tmp_path / "folded").read_text().split(";")[:0:-1]
    for frame, name in zip(stack.frames, shown, strict=True):
        assert name.startswith(frame.function or "[")
    traces = run("go", "tool", "pprof", "-traces", "-lines", "-symbolize=none", tmp_path / "pprof")
    assert re.findall(r"(py::.*) \S+:(\d+)", traces) == [
        (f.function, str(f.line)) for f in python_frames(stack)
    ]
    in_python = [location for location in profile.locations if location.module == "[python]"]
    assert len(in_python) == len(python_frames(stack)) and not any(location.inlined for location in in_python)
