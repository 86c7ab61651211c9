"""Whatever the target's memory holds, the cost is its Python frames, and the user is told."""

import random
import shutil
import signal

import pytest

import pydwfl
from pydwfl.elf.file import Elf
from pydwfl.live.cpython.layout import COOKIE
from pydwfl.live.cpython.runtime import runtime_in

from support import pydwfl as command_line
from support.pythons import allow_cores, installed, python, python_frames, short_name
from support.targets import started

# It overwrites a word of its caller's frame or of its thread state, and then waits in C.
VANDAL = """
import ctypes, sys
libc, word = ctypes.CDLL(None), ctypes.c_size_t.from_address
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_size_t
write, pause, state = libc.write, libc.pause, ctypes.pythonapi.PyThreadState_Get()
def vandal():
    innermost = word(state + {thread_frame}).value
    frame = word(innermost + {frame_previous}).value
    word({place}).value = {value}
    write(1, b"ready\\n", 6)
    pause()
vandal()
"""
WAITER = "def wait():\n    print('ready', flush=True)\n    input()\nwait()"


def offsets(version):
    elf = Elf.open(str(python(version)))
    return runtime_in(elf, elf.arch).layout.offsets


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("frame_previous", "innermost"),
        ("frame_previous", 8),
        ("frame_code", "id(sys)"),
        ("frame_position", 1 << 30),
    ],
)
def test_a_corrupt_chain_leaves_the_native_stack(version, field, value):
    at = offsets(version)
    script = VANDAL.format(place=f"frame + {at[field]}", value=value, **at)
    with started(python(version), "-c", script) as child, pydwfl.attach(child.pid, python=True) as process:
        stack = process.stacks()[child.pid]
        assert f"thread {child.pid} are corrupt" in process.python_problem
    assert stack.end == "complete" and not python_frames(stack)


def test_a_cycle_of_thread_states_ends():
    at = offsets("3.13")
    script = VANDAL.format(place=f"state + {at['thread_next']}", value="state", **at)
    with started(python("3.13"), "-c", script) as child, pydwfl.attach(child.pid, python=True) as process:
        assert list(map(short_name, python_frames(process.stacks()[child.pid]))) == ["vandal", "<module>"]


@pytest.mark.parametrize(("depth", "is_copied"), [(90_000, True), (110_000, False)])
def test_the_limit_on_depth(depth, is_copied):
    script = "import sys\nsys.setrecursionlimit(10**6)\n"
    script += f"def dive(n): dive(n - 1) if n else (print('ready', flush=True), input())\ndive({depth})"
    with started(python("3.12"), "-c", script) as child, pydwfl.attach(child.pid, python=True) as process:
        assert len(python_frames(process.stacks()[child.pid])) == (depth + 2 if is_copied else 0)
        assert is_copied or "too many Python frames" in process.python_problem


@pytest.mark.parametrize(("version", "is_read"), [("3.15", True), ("3.14", False)])
def test_a_future_version_is_read_only_if_its_offsets_are_in_the_newest_order(version, is_read, tmp_path):
    image = bytearray(python(version).read_bytes())
    elf = Elf.open(str(python(version)))
    start = elf.file_offset(runtime_in(elf, elf.arch).address)
    assert image[start:].startswith(COOKIE)
    image[start + len(COOKIE) + 2] = 99
    future = shutil.copy(python(version), tmp_path / "python")
    future.write_bytes(image)
    with started(future, "-c", WAITER, env={"PYTHONHOME": installed(version)}) as child:
        done = command_line("stack", child.pid)
    assert ("py::wait:" in done.stdout) == is_read and "complete" in done.stdout
    assert ("layout of Python 3.99 is unknown" in done.stderr) != is_read


def test_a_damaged_core_never_crashes_or_hangs_the_reader(tmp_path):
    script = f"import threading\n{WAITER}"
    with started(python("system"), "-c", script, cwd=tmp_path, preexec_fn=allow_cores) as child:
        child.send_signal(signal.SIGABRT)
        child.wait()
    path = next(tmp_path.glob("core*"), None) or pytest.skip("cores are not written to the working directory")
    whole, choices, problems = path.read_bytes(), random.Random(1), set()
    loads = [s for s in Elf.open(str(path)).loads if s.file_size]
    with pydwfl.open_core(path, python=True, inline=False) as core, path.open("r+b", buffering=0) as file:
        for _ in range(30):
            damaged = bytearray(whole)
            for segment in choices.choices(loads, k=3):  # a few words take the values of others
                words = memoryview(damaged)[segment.offset : segment.offset + segment.file_size].cast("Q")
                step = choices.randrange(5, 40)
                words[0:-step:step] = words[1 : 1 - step : step]
            file.seek(0)
            file.write(damaged)
            assert all(thread.stack.frames for thread in core.threads().values())
            problems.add(core.python_problem is None)
    assert problems == {True, False}
