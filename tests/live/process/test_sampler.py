"""Later samples skip what has not changed, and still give the true stacks."""

import os
import re
import sys
import time
from pathlib import Path
from threading import Timer

import pytest

import pydwfl
from pydwfl.live.process.permission import Privileges

from support import run
from support.machines import PROGRAMS
from support.pythons import python_frames, short_name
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


def soon(process, count=30, gap=500_000, **options):
    now = time.monotonic_ns()
    return list(process.samples(range(now + gap, now + count * gap, gap), **options))


@pytest.mark.parametrize("from_own_thread", [False, True])
@pytest.mark.parametrize("running_only", [False, True])
def test_samples_in_one_go_are_as_single_ones(monkeypatch, from_own_thread, running_only):
    if from_own_thread:
        monkeypatch.setattr(Privileges, "traces_only_descendants", True)
    with (
        started(sys.executable, PROGRAMS / "python" / "squeeze.py", states="RS") as child,
        pydwfl.attach(child.pid, python=True, inline=False) as process,
    ):

        def is_long():
            before, samples = time.monotonic_ns(), soon(process, running_only=running_only)
            times = [before, *(when for when, _ in samples), time.monotonic_ns()]
            assert times == sorted(set(times))
            for _, threads in samples:
                assert running_only or len(threads) == 2
                for tid, (stack, _, _) in threads.items():
                    outermost = short_name(python_frames(stack)[-1])
                    assert outermost == ("<module>" if tid == child.pid else "_bootstrap")
                    assert stack.end == "complete"
            return len({threads[child.pid].stack for _, threads in samples if child.pid in threads}) > 3

        wait_until(is_long)
        assert set(child.status("TracerPid")) == {"0"}


# It calls the library of each name from the Python function of that name, and swaps them when it is told to.
# It swaps back after so many stops.
SWAPPER = """
import ctypes, _ctypes, resource, select, sys
stops = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
def spin(name, last_stop=1e9):
    library = ctypes.CDLL(f"{sys.argv[1]}/{name}.so")
    while not select.select([0], [], [], 0)[0] and stops() < last_stop: getattr(library, name)()
    _ctypes.dlclose(library._handle)
def aa(): spin("aa"), input()
def bb(): spin("bb", stops() + int(sys.argv[2]))
print("ready", flush=True)
aa(), bb(), aa()
"""


@pytest.mark.parametrize("stops", [6, 1_000_000])
def test_a_library_that_is_swapped_amid_samples_in_one_go_gives_no_false_name(tmp_path, stops):
    for name in "aa", "bb":
        source = f"void {name}(void) {{ for (volatile int i = 0; i < 999999; i++); }}"
        run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / f"{name}.so", input=source)
    with (
        started(sys.executable, "-c", SWAPPER, tmp_path, str(stops), states=None) as child,
        pydwfl.attach(child.pid, python=True, inline=False) as process,
    ):

        def caught(gap):
            stacks = [threads[child.pid].stack for _, threads in soon(process, gap=gap)]
            inside = [stack for stack in stacks if functions(stack)[0] in ("aa", "bb")]
            assert all(functions(stack)[0] == short_name(python_frames(stack)[1]) for stack in inside)
            return [functions(stack)[0] for stack in inside]

        wait_until(lambda: len(caught(2_000_000)) > 16)
        (swap := Timer(0.03, child.tell, [""])).start()
        wait_until(lambda: ("bb" in caught(7_000_000) or stops == 6) and not swap.is_alive())
