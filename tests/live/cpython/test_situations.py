"""The ways in which an interpreter is run."""

import os
import shutil

import pytest

import pydwfl
from pydwfl.live.cpython.merge import with_python_frames
from pydwfl.native.cpython import NO_ANCHOR, Chain

from support import program, run
from support.machines import MACHINES, PROGRAMS
from support.pythons import THREADS, expected_chains, installed, own_chains, python, python_frames, short_name
from support.targets import functions, only_child, started

WAIT = "import sys\ndef wait():\n    print('ready', flush=True)\n    sys.stdin.readline()\n"


def threads_of(pid, **options):
    with pydwfl.attach(pid, python=True, **options) as process:
        threads = process.threads()
        assert process.python_problem is None
        return threads


def chains_of(pid):
    with pydwfl.attach(pid, python=True, inline=False) as process:
        return own_chains(process)


def names(stack):
    return list(map(short_name, python_frames(stack)))


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.14t"])
def test_lines_are_those_that_python_gives(version):
    stops = 0
    with started(python(version), PROGRAMS / "python" / "lines.py", states="") as child:
        process = pydwfl.attach(child.pid, python=True, inline=False)
        while line := child.stdout.readline():
            frame = python_frames(process.stacks()[child.pid])[1]
            assert (frame.file, frame.line) == ("caf\\xe9 😀.py", int(line))
            child.tell("")
            stops += 1
    assert stops == 44


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_perf_trampolines_give_no_doubles(version, layers):
    with started(python(version), "-X", "perf", THREADS, layers) as child:
        threads, chains = threads_of(child.pid), chains_of(child.pid)
        os.unlink(f"/tmp/perf-{child.pid}.map")
    assert chains == expected_chains(version)
    main = functions(threads[child.pid].stack)
    assert main.count(f"py::main:{THREADS}") == 1 and main.count("py_trampoline") == 2


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_a_shared_library_that_is_loaded_late_under_any_name(version, layers, tmp_path):
    embedder = MACHINES["x86_64"].build(tmp_path / "embedder", source="python/embedder.c")
    home = installed(version)
    library = shutil.copy(home / "lib" / f"libpython{version}.so.1.0", tmp_path / "engine.so")
    run("strip", library)
    with started(embedder, library, THREADS, layers, env={"PYTHONHOME": home}) as child:
        process = pydwfl.attach(child.pid, python=True)
        assert process.threads()[child.pid].holds_gil is None
        child.obey("")
        assert own_chains(process) == expected_chains(version)


def test_exec_of_another_version():
    script = f"{WAIT}wait()\nimport os\nos.execv(sys.argv[1], sys.argv[1:])"
    second = python("3.14"), "-c", f"{WAIT}def second(): wait()\nsecond()"
    with (
        started(python("3.9"), "-c", script, *second) as child,
        pydwfl.attach(child.pid, python=True) as process,
    ):
        assert names(process.stacks()[child.pid]) == ["wait", "<module>"]
        child.obey("")
        assert names(process.stacks()[child.pid]) == ["wait", "second", "<module>"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a pid namespace")
@pytest.mark.parametrize("version", ["3.9", "3.12"])
def test_a_container_numbers_its_threads_in_its_own_way(version, layers):
    unshare = program("unshare"), "--pid", "--mount", "--kill-child"
    with started(*unshare, python(version), THREADS, layers) as child:
        assert chains_of(only_child(child.pid)) == expected_chains(version)


@pytest.mark.parametrize("version", ["3.9", "system", "3.13"])
def test_a_child_that_a_thread_forked(version):
    script = f"{WAIT}import os, threading\ndef fork(): os.wait() if os.fork() else wait()\n"
    with started(python(version), "-c", f"{script}threading.Thread(target=fork).start()") as child:
        [thread] = threads_of(only_child(child.pid)).values()
    assert names(thread.stack)[:3] == ["wait", "fork", "run"]


def test_a_subinterpreter_shares_the_thread():
    script = f"import _interpreters as sub\ndef enter(): sub.exec(sub.create(), {WAIT + 'wait()'!r})\nenter()"
    with started(python("3.14"), "-c", script) as child:
        assert names(threads_of(child.pid)[child.pid].stack) == ["wait", "<module>", "enter", "<module>"]


def test_a_stripped_3_9_has_no_name_for_the_cold_part_of_its_loop(tmp_path):
    stripped = shutil.copy(python("3.9"), tmp_path / "python")
    run("strip", stripped)
    # Training for PGO never ran the opcode for @=.
    script = f"{WAIT}class A:\n    def __imatmul__(*_): wait()\ndef cold(a): a @= a\ncold(A())"
    with started(stripped, "-c", script, env={"PYTHONHOME": installed("3.9")}) as child:
        stack = threads_of(child.pid)[child.pid].stack
    hosts = [stack.frames[stack.frames.index(frame) + 1].function for frame in python_frames(stack)]
    assert hosts == ["_PyEval_EvalFrameDefault"] * 2 + [None, "_PyEval_EvalFrameDefault"]


@pytest.mark.parametrize(("loops", "host"), [(1, 0), (2, 1), (3, 0)])
def test_one_spare_loop_is_starting_and_more_are_a_greenlets_parent(loops, host):
    loop = pydwfl.Frame._make([None] * len(pydwfl.Frame._fields))._replace(symbol="_PyEval_EvalFrameDefault")
    pcs = list(range(loops))
    stack = pydwfl.Stack(pcs, "complete", lambda: [loop._replace(pc=pc) for pc in pcs], pcs)
    chain = Chain(b"7\1spin\1a.py\0\2%d\2" % NO_ANCHOR, False, False, False)
    assert [(frame.line, frame.pc) for frame in python_frames(with_python_frames(stack, chain))] == [
        (7, host)
    ]


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.13"])
def test_frames_beyond_a_short_native_stack_come_last(version, tmp_path):
    script = f"{WAIT}import ctypes\nctypes.CFUNCTYPE(None)(wait)()"
    with started(python(version), "-c", script) as child:  # of its files, only the program is found
        stack = threads_of(child.pid, symfs=tmp_path, search=[installed(version) / "bin"])[child.pid].stack
    assert stack.end != "complete" and names(stack) == ["wait", "<module>"]
    assert stack.frames[-1].pc == 0
