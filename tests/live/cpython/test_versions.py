"""Every version gives the chains and lines of the source, live and from a core."""

import re
import signal
import subprocess
import sys

import pytest

import pydwfl

from support import program, run
from support.pythons import (
    THREADS,
    VERSIONS,
    allow_cores,
    build_layers,
    expected_chains,
    installed,
    own_chains,
    python,
    python_frames,
    short_name,
)
from support.targets import started


def check(target, version):
    threads = target.threads()
    assert own_chains(target) == expected_chains(version)
    holders = [target.thread_names()[tid] for tid, thread in threads.items() if thread.holds_gil]
    assert holders == ([] if version.endswith("t") else ["MainThread"])
    for stack in (thread.stack for thread in threads.values()):
        assert stack.end == "complete"
        assert [f.pc for f in stack.frames if not f.inlined and f.via != "interpreter"] == stack.pcs
        for frame, outer in zip(stack.frames, stack.frames[1:], strict=False):
            if frame.via == "interpreter":
                assert frame.pc == outer.pc
                assert outer.via == "interpreter" or "_PyEval_EvalFrame" in (
                    outer.function or "_PyEval_EvalFrame"
                )
    return threads


def as_in_pystack(stack):
    """It has only the last part of a name, and leaves out a frame whose name is not ASCII."""
    return [(f.file, f.line, short_name(f)) for f in python_frames(stack) if short_name(f).isascii()]


def pystack_frames(pid):
    """For each thread that has any, innermost first. At line 0 it shows the interpreter's own frames."""
    report = run(sys.executable, "-m", "pystack", "remote", "--no-color", pid)
    threads = re.split(r"^Traceback for thread (\d+)", report, flags=re.MULTILINE)[1:]
    frame = re.compile(r'\(Python\) File "(.*)", line (\d+), in (.*)')
    return {
        int(tid): [
            (file, int(line), name) for file, line, name in reversed(frame.findall(text)) if line != "0"
        ]
        for tid, text in zip(threads[::2], threads[1::2], strict=True)
    }


@pytest.mark.parametrize("version", [*VERSIONS, "system"])
def test_a_process_and_its_core_match_the_source_and_pystack(version, layers, tmp_path):
    with started(python(version), THREADS, layers, cwd=tmp_path, preexec_fn=allow_cores) as child:
        with pydwfl.attach(child.pid, python=True, inline=False) as process:
            threads = check(process, version)
        assert not any(thread.running for thread in threads.values())
        ours = {tid: frames for tid, thread in threads.items() if (frames := as_in_pystack(thread.stack))}
        assert ours == pystack_frames(child.pid)
        child.send_signal(signal.SIGABRT)
        child.wait()
    path = next(tmp_path.glob("core*"), None) or pytest.skip("cores are not written to the working directory")
    with pydwfl.open_core(path, python=True, inline=False) as core:
        check(core, version)
    path.unlink()


@pytest.mark.parametrize(("port", "cpu"), [("arm64", "aarch64"), ("armhf", "arm"), ("s390x", "s390x")])
def test_a_core_of_another_cpu(tmp_path, port, cpu):
    root, layers = installed(port), build_layers(tmp_path, cpu)
    # The shell keeps the kernel from dumping all of qemu as well.
    shell = ["sh", "-c", 'echo 0 > /proc/self/coredump_filter; exec "$@"', "sh"]
    command = [
        *shell,
        program(f"qemu-{cpu}"),
        "-L",
        root,
        root / "usr/bin/python3",
        "-S",
        THREADS,
        layers,
        "crash",
    ]
    subprocess.run(command, cwd=tmp_path, capture_output=True, preexec_fn=allow_cores)
    path = next(tmp_path.glob("qemu_*.core"), None) or pytest.skip("cores are turned off")
    with pydwfl.open_core(path, symfs=root, python=True, inline=False) as core:
        assert core.arch == cpu
        assert own_chains(core) == expected_chains("3.11")
    path.unlink()
