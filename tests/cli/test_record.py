"""`pydwfl record`."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from pydwfl.cli.recorder import has_memory

from support import program, pydwfl, run, unwind_json
from support.machines import PROGRAMS
from support.pythons import python
from support.recordings import CASES
from support.targets import build, started, wait_until

SQUEEZE = PROGRAMS / "python" / "squeeze.py"
RECORD = [sys.executable, "-m", "pydwfl", "record"]
# Busy until it has been stopped for a sample so many times, however slow the machine is.
SPIN = """
import os, resource, sys
def spin(stops=30):
    start = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    while resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw < start + stops: sum(range(9999))
"""


@pytest.fixture(scope="module")
def squeezer():
    with started(python("system"), SQUEEZE, states="RS") as child:
        yield child


def samples_of(*arguments):
    done = pydwfl("record", "--format", "jsonl", "-o", "-", *arguments)
    samples = [json.loads(line) for line in done.stdout.splitlines()]
    assert re.search(rf"^pydwfl: -: {len(samples)} sample", done.stderr, re.MULTILINE)
    return samples


def functions(sample):
    return [frame["function"] or "" for frame in sample["frames"]]


def has(sample, prefix):
    return any(name.startswith(prefix) for name in functions(sample))


def test_python_and_the_c_that_it_calls_without_the_interpreter(squeezer):
    samples = samples_of("-p", squeezer.pid, "--duration", 0.3)
    assert {(s["comm"], s["tid"], s["event"], s["period"], s["end"]) for s in samples} == {
        ("MainThread", squeezer.pid, "cpu-clock", 10_000_000, "complete")
    }
    sample = next(s for s in samples if "compress2" in functions(s))
    frames = [(f["function"], f["line"]) for f in sample["frames"] if f["via"] == "interpreter"]
    lines = SQUEEZE.read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if text.endswith("# squeeze"))
    assert frames == [(f"py::squeeze:{SQUEEZE}", line), (f"py::<module>:{SQUEEZE}", len(lines))]
    assert not any(re.search(r"/python3[.\d]*$", f["module"]) for s in samples for f in s["frames"])
    assert len(samples) <= 32 and squeezer.poll() is None

    [recorded, *_] = unwind_json(CASES["aarch64"].perf_data, "--symfs", CASES["aarch64"].sysroot)
    assert (list(sample), list(sample["frames"][0])) == (list(recorded), list(recorded["frames"][0]))


def test_sleeping_threads_and_the_interpreter_are_shown_on_request(squeezer):
    samples = samples_of("-p", squeezer.pid, "--duration", 0.1, "--wall", "--interpreter-frames")
    assert [(s["comm"], has(s, "py::doze")) for s in samples] == [("MainThread", False), ("dozer", True)] * (
        len(samples) // 2
    )
    assert samples and all(has(s, "_PyEval_EvalFrameDefault") and s["event"] == "wall-clock" for s in samples)


@pytest.mark.parametrize("name", ["a.folded", "a.html", "a.svg", "a.pb.gz", "a.txt"])
def test_every_format(squeezer, tmp_path, name):
    pydwfl("record", "-p", squeezer.pid, "--duration", 0.1, "--wall", "-o", tmp_path / name)
    if name == "a.pb.gz":
        text = run("go", "tool", "pprof", "-raw", "-symbolize=none", tmp_path / name)
        assert "wall-clock/nanoseconds" in text
    else:
        text = (tmp_path / name).read_text()
    wanted = {
        "a.folded": rf"^dozer;.*;py::doze:{SQUEEZE};py::Event.wait:\S+;.* \d+0000000$",
        "a.html": "<html",
        "a.txt": rf"^dozer +{squeezer.pid}/\d+ +\d+\.\d{{6}}: +10000000 wall-clock: \n\t +\w+ ",
    }
    assert re.search(wanted.get(name, "doze"), text, re.MULTILINE)


def test_a_native_command_is_ended_when_the_time_is_up(tmp_path):
    restless = build("restless", tmp_path / "restless")
    done = pydwfl("record", "-o", tmp_path / "a.jsonl", "--duration", 1, "--", restless, "clock")
    samples = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert done.stdout == "ready\n" and "clock_loop" in functions(samples[-1])
    assert not Path(f"/proc/{samples[-1]['pid']}").exists()


def test_an_exit_keeps_the_profile_and_needs_no_privilege(tmp_path):
    plain = [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = "-o", tmp_path / "a.folded", "--", python("system"), "-c", f"{SPIN}spin(); sys.exit(5)"
    done = subprocess.run([*plain, *RECORD, *command], capture_output=True, text=True)
    assert done.returncode == 0 and "exited with 5" in done.stderr
    assert "py::spin:<string>" in (tmp_path / "a.folded").read_text()


def test_a_command_does_not_write_into_the_profile():
    done = pydwfl("record", "--format", "jsonl", "-o", "-", "--", "echo", "greetings")
    assert "greetings" in done.stderr and "greetings" not in done.stdout


def test_a_process_whose_first_thread_has_ended_has_not_exited(tmp_path):
    with started(build("restless", tmp_path / "restless"), "headless", states=None) as child:
        wait_until(lambda: "Z" in child.status("State"))
        assert has_memory(child.pid)
    assert not has_memory(child.pid)


def test_a_python_that_is_too_old_is_told_for_each_sample(tmp_path):
    source = """#include <pthread.h>
        #include <stdio.h>
        void *PyEval_EvalFrameEx(void *none) { getchar(); return none; }
        int main() { pthread_create(&(pthread_t){0}, 0, PyEval_EvalFrameEx, 0);
                     puts("ready"); fflush(0); getchar(); }"""
    run("gcc", "-pthread", "-xc", "-", "-o", tmp_path / "python2", input=source)
    with started(tmp_path / "python2") as child:
        done = pydwfl("record", "-p", child.pid, "--duration", 0.1, "--wall", "-o", os.devnull)
    assert re.search(r"missing from (\d+) of \1 samples: the Python in \S+ is older than 3.9", done.stderr)


def test_subprocesses_are_followed_through_fork_and_exec():
    successor = f"{SPIN}def grandchild(): spin()\ngrandchild()"
    script = f"""{SPIN}
def child():
    spin()
    os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-c", {successor!r}])
os.wait() if os.fork() else child()"""
    samples = samples_of("--subprocesses", "--", python("system"), "-c", script)
    children, grandchildren = (
        {s["pid"] for s in samples if has(s, f"py::{n}:")} for n in ("child", "grandchild")
    )
    assert len(grandchildren) == 1 and children - grandchildren


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_profile_and_a_terminal_shows_progress(squeezer, tmp_path, number):
    terminal, errors = pty.openpty()
    termios.tcsetwinsize(errors, (24, 80))
    with subprocess.Popen(
        [*RECORD, "-p", str(squeezer.pid), "-o", tmp_path / "a.folded"], stderr=errors
    ) as us:
        os.close(errors)
        shown = b""
        while not re.search(rb"recording: [1-9]\d* samples", shown):
            shown += os.read(terminal, 999)
        us.send_signal(number)
        with suppress(OSError):
            while os.read(terminal, 999):
                pass
    os.close(terminal)
    assert us.returncode == 0 and "py::squeeze" in (tmp_path / "a.folded").read_text()
    wait_until(lambda: set(squeezer.status("State")) == {"R", "S"})


def test_a_rate_that_cannot_be_kept_is_told(squeezer):
    done = pydwfl("record", "-p", squeezer.pid, "--rate", 100_000, "--duration", 0.4, "-o", os.devnull)
    assert re.search(r"could not keep the rate: took \d+ samples a second of the 100000", done.stderr)


def test_an_empty_profile_says_what_to_do(tmp_path):
    with started("sh", "-c", "echo ready; read line") as child:
        done = pydwfl("record", "-p", child.pid, "--duration", 0.1, "-o", tmp_path / "a.html")
    assert "no thread was caught running; --wall" in done.stderr


def test_a_refusal_to_trace_writes_nothing(tmp_path):
    with started(build("restless", tmp_path / "restless"), "traced") as child:
        done = pydwfl("record", "-p", child.pid, "--wall", "-o", tmp_path / "a.html", status=1)
    assert "already tracing it" in done.stderr and os.listdir(tmp_path) == ["restless"]


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ([], 2, "either -p PID or -- COMMAND"),
        (["-p", 1 << 30, "--", "true"], 2, "either -p PID or -- COMMAND"),
        (["--rate", "nan", "true"], 2, "--rate must be"),
        (["--duration", 0, "true"], 2, "--duration must be"),
        (["-o", "perf.data", "true"], 2, "only perf records a perf.data"),
        (["-o", "absent/a.html", "touch", "started"], 1, "cannot write absent/a.html"),
        (["--symfs", "absent", "touch", "started"], 1, "absent"),
        (["-p", 1 << 30], 1, "there is no process"),
        (["--", "./absent"], 1, "cannot run ./absent"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(tmp_path, arguments, status, complaint):
    [line] = pydwfl("record", "-o", "a.html", *arguments, status=status, cwd=tmp_path).stderr.splitlines()
    assert complaint in line and not os.listdir(tmp_path)
