"""Later samples skip what has not changed, and still give the true stacks."""

import os
import re
import sys
from pathlib import Path

import pytest

import pydwfl

from support.pythons import python_frames
from support.targets import PARKED_CHAINS, build, functions, own_chains, started, wait_until


def bytes_read():
    """Through file descriptors, so /proc counts and the copies of a stopped thread do not."""
    return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])


def is_left_alone(child, sample):
    child.settle()
    before = child.status("voluntary_ctxt_switches")
    sample()
    return child.status("voluntary_ctxt_switches") == before


def test_a_thread_that_has_not_run_is_not_stopped_again(threads):
    with started(threads) as child, pydwfl.attach(child.pid) as process:
        assert not is_left_alone(child, process.stacks)
        wait_until(lambda: is_left_alone(child, process.stacks))
        assert own_chains(process.stacks()) == PARKED_CHAINS


def test_sleeping_threads_can_be_left_out(threads, restless):
    with started(threads) as child, pydwfl.attach(child.pid) as process:
        assert is_left_alone(child, lambda: process.threads(running_only=True))
        assert process.threads(running_only=True) == {}
        with started(restless, "clock", states=None) as busy, process.attach(busy.pid) as other:
            process.close()
            wait_until(lambda: "clock_loop" in functions(other.stacks()[busy.pid]))
            wait_until(lambda: busy.pid in other.threads(running_only=True))


@pytest.mark.parametrize("is_at_rest", [False, True])
def test_a_thread_that_sleeps_again_in_the_same_call_has_its_new_line(is_at_rest):
    script = "import os\nwait = lambda: (os.write(1, b'ready\\n'), os.read(0, 1))\n" + "wait()\n" * 5
    with started(sys.executable, "-c", script) as child, pydwfl.attach(child.pid, python=True) as process:
        for line in range(3, 7):
            assert python_frames(process.stacks()[child.pid])[-1].line == line
            if is_at_rest:
                wait_until(lambda: is_left_alone(child, process.stacks))
            child.obey("")


def test_the_maps_are_not_read_for_each_sample():
    script = "import mmap\nkept = [mmap.mmap(-1, 1) for _ in range(3000)]\n"
    script += "print('ready', flush=True)\nwhile True: pass"
    with started(sys.executable, "-c", script, states=None) as child, pydwfl.attach(child.pid) as process:
        size, before = len(Path(f"/proc/{child.pid}/maps").read_bytes()), bytes_read()
        assert all(process.stacks()[child.pid].end == "complete" for _ in range(40))
        assert bytes_read() - before < 10 * size


@pytest.mark.parametrize("is_deleted", [False, True])
def test_another_library_at_the_same_path_and_address_is_noticed(restless, tmp_path, is_deleted):
    path = tmp_path / "plugin.so"
    between = build("plugin", tmp_path / "between.so", "-shared", "-fPIC", "-DNAME=between")
    with started(restless, "obey") as child, pydwfl.attach(child.pid) as process:
        pcs = []
        for name in "first", "other":
            os.replace(build("plugin", tmp_path / "new.so", "-shared", "-fPIC", f"-DNAME={name}"), path)
            child.obey(path)
            if is_deleted:
                path.unlink()
            pcs += [frame.pc for frame in process.stacks()[child.pid].frames if frame.function == name]
            child.obey(between)
    assert len(pcs) == 2 and pcs[0] == pcs[1]
