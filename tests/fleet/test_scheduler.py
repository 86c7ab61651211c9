"""`pydwfl unwind --scheduler`, on real Dask processes that listen on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest

from support.fleet import COMMAND, PATHS, SEARCH, endless_file, holder_of, unwind
from support.recordings import PROJECT
from support.targets import wait_until

distributed = pytest.importorskip("distributed")

IMPATIENT = {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}


@contextmanager
def dask_cluster(folder, size):
    """Its processes work in `folder`, where the tests' relative paths lead nowhere."""

    def start(role, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host=127.0.0.1", *arguments]
        flags = ["--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=scheduler.json"]
        process = processes.enter_context(subprocess.Popen(command + flags, cwd=folder))
        processes.callback(process.kill)
        return process

    def address():
        with suppress(OSError, ValueError):
            return json.loads((folder / "scheduler.json").read_text())["address"]

    with ExitStack() as processes:
        scheduler = start("scheduler", "--port=0")
        workers = [start("worker", "--no-nanny", "--nthreads=1", "--local-directory=.") for _ in range(size)]
        with distributed.Client(wait_until(address), set_as_default=False) as client:
            client.wait_for_workers(size)
        yield SimpleNamespace(address=address(), scheduler=scheduler, workers=workers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster:
        yield cluster


@contextmanager
def held_run(cluster, folder):
    """A run whose last file never ends. Yields its process, that file, and the worker that waits in it."""
    workers = {worker.pid: worker for worker in cluster.workers}
    with endless_file(folder) as endless:
        command = [*COMMAND, *SEARCH, *PATHS, endless, "--format=folded", "--scheduler", cluster.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=PROJECT, env=IMPATIENT, text=True, **pipes) as run:
            try:
                yield run, endless, workers[holder_of(endless, lambda: workers)]
            finally:
                run.kill()


@pytest.mark.parametrize("format", ["folded", "flamegraph", "pprof"])
def test_output_and_messages_equal_the_serial_ones(cluster, format):
    arguments = *PATHS[:2], "README.md", *PATHS[2:], "--format", format
    serial = unwind(*arguments, text=False, status=1)
    spread = unwind(*arguments, "--scheduler", cluster.address, text=False, status=1)
    assert (spread.stdout, spread.stderr) == (serial.stdout, serial.stderr)


def test_a_dead_workers_files_go_to_the_other(tmp_path):
    with dask_cluster(tmp_path, 2) as cluster, held_run(cluster, tmp_path) as (run, endless, worker):
        endless.unlink()
        endless.symlink_to(PROJECT / PATHS[0])
        worker.kill()
        output, messages = run.communicate()
    assert run.returncode == 0
    assert "warning: the Dask worker" in messages
    assert output == unwind(*PATHS, PATHS[0], "--format=folded").stdout


def test_a_file_that_dask_gives_up_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with dask_cluster(tmp_path, 2) as cluster, held_run(cluster, tmp_path) as (run, _, worker):
        worker.kill()
        output, messages = run.communicate()
    assert run.returncode == 1
    assert "endless.data: each worker that read it died" in messages
    assert output == unwind(*PATHS, "--format=folded").stdout


@pytest.mark.parametrize(("victim", "reason"), [("worker", "had no worker"), ("scheduler", "went away")])
def test_a_dead_cluster_is_not_waited_for(tmp_path, victim, reason):
    with dask_cluster(tmp_path, 1) as cluster, held_run(cluster, tmp_path) as (run, _, worker):
        (worker if victim == "worker" else cluster.scheduler).kill()
        messages = run.communicate()[1]
    assert run.returncode == 1
    assert any("endless.data" in line and reason in line for line in messages.splitlines())
    assert "Traceback" not in messages


def test_ctrl_c_ends_the_run_quietly(cluster, tmp_path):
    with held_run(cluster, tmp_path) as (run, _, _):
        run.send_signal(signal.SIGINT)
        assert run.communicate() == ("", "")
    assert run.returncode == 128 + signal.SIGINT


def test_an_unreachable_scheduler():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        done = unwind(*PATHS, "--format=folded", "--scheduler", address, env=IMPATIENT, status=1)
    assert done.stderr.startswith(f"pydwfl: cannot reach the Dask scheduler at {address}")


def test_without_the_extra(tmp_path):
    (tmp_path / "distributed.py").write_text("raise ModuleNotFoundError")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = unwind(*PATHS, "--format=folded", "--scheduler=127.0.0.1:1", env=env, status=1)
    assert "pydwfl[dask]" in done.stderr
