"""CPython and node, recorded by the real perf or attached to."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import pydwfl

import support
from support import program, pythons, run, unwind_json
from support.jit import CALLERS, CALLERS_IN_CHILD, PROGRAMS, python_callers, python_command, remove_files
from support.native_perf import record
from support.targets import functions, only_child, started, wait_until

FLAGS = "-k", "mono", "--call-graph", "dwarf,32768"
OPTIONS = "perf", "perf_jit"


def names(sample):
    return [frame["function"] for frame in sample["frames"]]


@pytest.fixture
def recorded(tmp_path):
    """Records a command, and removes what it left in /tmp afterwards."""
    path = tmp_path / "perf.data"
    yield lambda *command: record(path, *command, flags=FLAGS)
    if path.exists():
        with pydwfl.open(path) as recording:
            remove_files({sample.pid for sample in recording})


def check_callers(samples, callers):
    inside = [sample for sample in samples if names(sample)[:1] == ["burn"]]
    right = [s for s in inside if s["end"] == "complete" and python_callers(names(s)) == callers]
    assert len(right) >= 0.95 * len(inside) > 0


def python_in_container(folder, mode):
    """It is process 1, and has `folder` for its /tmp."""
    unshare = [program("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    *python, script, extension = python_command("perf", folder)
    if python[0].startswith("/tmp/"):
        pytest.skip("the container's own /tmp would hide this Python")
    shutil.copy(script, folder)
    shell = "sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', folder
    return [*unshare, *shell, *python, f"/tmp/{script.name}", f"/tmp/{extension.name}", mode]


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(("mode", "callers"), [("alone", CALLERS), ("fork", CALLERS_IN_CHILD)])
def test_python_callers_of_an_extension(tmp_path, recorded, option, mode, callers):
    path = recorded(*python_command(option, tmp_path, mode))
    samples = unwind_json(path)
    check_callers(samples, callers)
    assert unwind_json(path, "--no-cache") == samples


def test_python_in_a_pid_namespace(tmp_path, recorded):
    path = recorded(*python_in_container(tmp_path, "alone"))
    check_callers(unwind_json(path, "--search", tmp_path), CALLERS)
    assert "was matched by its addresses" in support.pydwfl("unwind", path, "--search", tmp_path).stderr


def injected_samples(perf, path):
    environment = os.environ | {"HOME": str(path.parent)}
    run(perf, "inject", "--jit", "-i", path, "-o", path.parent / "injected.data", env=environment)
    samples = unwind_json(path.parent / "injected.data")
    for injected in Path("/tmp").glob(f"jitted-{samples[0]['pid']}-*.so"):
        injected.unlink()
    return samples


@pytest.mark.parametrize("perf", ["perf", "perf-7"])
def test_files_of_perf_inject(tmp_path, recorded, perf):
    samples = injected_samples(perf, recorded(*python_command("perf_jit", tmp_path)))
    check_callers(samples, CALLERS)
    assert any("/jitted-" in frame["module"] for sample in samples for frame in sample["frames"])


def test_python_3_15_which_marks_its_dumped_code(tmp_path, recorded):
    _, *arguments = python_command("perf_jit", tmp_path)
    path = recorded(pythons.python("3.15"), *arguments)
    check_callers(unwind_json(path), CALLERS)
    check_callers(injected_samples("perf-7", path), CALLERS)


def in_javascript(recorded, tmp_path, *flags):
    quiet = "--no-turbo-inlining", f"--logfile={tmp_path}/v8.log", "--no-logfile-per-isolate"
    path = recorded("env", "-C", tmp_path, program("node"), *quiet, *flags, PROGRAMS / "callers.js")
    samples = [s for s in unwind_json(path, "--no-inline") if "*inner " in (names(s)[0] or "")]
    assert len(samples) > 10
    return samples


def test_nodes_dump_unwinds(tmp_path, recorded):
    samples = in_javascript(recorded, tmp_path, "--perf-prof", "--perf-prof-unwinding-info")
    assert sum(sample["end"] == "complete" for sample in samples) >= 0.9 * len(samples)
    # Until they are compiled, the callers show as the interpreter, which has no name in a stripped libnode.
    for position, caller in (1, "middle "), (2, "outer "):
        found = [sample["frames"][position] for sample in samples if sample["end"] == "complete"]
        named = [f["function"] for f in found if f["function"] or "libnode" not in f["module"]]
        assert all(caller in name or name.startswith("Builtin") for name in named)


def test_nodes_frame_pointers_lead_through_code_that_its_map_names(tmp_path, recorded):
    samples = in_javascript(recorded, tmp_path, "--perf-basic-prof")
    whole = [sample for sample in samples if sample["end"] == "complete"]
    assert len(whole) >= 0.9 * len(samples)
    assert {sample["frames"][1]["via"] for sample in whole} == {"frame-pointer"}


def callers_in_extension(process):
    stacks = []

    def is_in_extension():
        stacks[:] = process.stacks().values()
        return functions(stacks[0])[0] == "burn"

    wait_until(is_in_extension)
    assert stacks[0].end == "complete"
    return python_callers(functions(stacks[0]))


def test_attach_and_the_stack_command(tmp_path):
    with started(*python_command("perf", tmp_path, "forever"), states="") as child:
        with pydwfl.attach(child.pid) as process:
            assert callers_in_extension(process) == CALLERS
        assert "py::middle:" in support.pydwfl("stack", child.pid).stdout
    remove_files([child.pid])


def test_attach_to_a_forked_worker(tmp_path):
    with started(*python_command("perf", tmp_path, "fork", "forever"), states="") as parent:
        worker = only_child(parent.pid)
        try:
            with pydwfl.attach(worker) as process:
                assert callers_in_extension(process) == CALLERS
        finally:
            os.kill(worker, signal.SIGKILL)
    remove_files([parent.pid, worker])


def test_attach_into_a_container(tmp_path):
    command = python_in_container(tmp_path, "forever")
    with started(*command, states="") as outside, pydwfl.attach(only_child(outside.pid)) as process:
        assert callers_in_extension(process) == CALLERS


def test_core_with_its_map_beside_it(tmp_path):
    with started(*python_command("perf", tmp_path, "forever"), states="") as child:
        run("gcore", "-o", tmp_path / "core", child.pid)
    shutil.move(f"/tmp/perf-{child.pid}.map", tmp_path)
    with pydwfl.open_core(tmp_path / f"core.{child.pid}") as core:
        (stack,) = core.stacks().values()
    assert (python_callers(functions(stack))[-3:], stack.end) == (CALLERS[1:], "complete")
