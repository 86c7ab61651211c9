"""The examples run, and give the chains known from their programs' sources."""

import re
import sys

from support import ROOT, run
from support.jit import CALLERS, python_callers, python_command, remove_files
from support.native_perf import recorder

EXAMPLES = ROOT / "examples"
DEMO_CHAIN = [
    "find_nearest",
    "in_shadow",
    "shade",
    "trace_ray",
    "render_row",
    "render_image",
    "main",
    "_start",
]

BUSY = """
import time
def inner():
    while time.process_time() < 1:
        sum(range(100_000))
def middle(): inner()
def outer(): middle()
outer()
"""


def test_libdw_walk():
    *frames, end = run(sys.executable, EXAMPLES / "libdw_walk.py").splitlines()
    addresses = [frame.partition("+")[2] for frame in frames]
    symbols = run("eu-addr2line", "-S", "-e", EXAMPLES / "demo/sysroot/opt/raytracer", *addresses)
    assert re.findall(r"^(\w+)\+0x", symbols, re.MULTILINE) == DEMO_CHAIN
    assert end == "reached the outermost frame"


def test_own_samples():
    *frames, end = run(sys.executable, EXAMPLES / "own_samples.py").splitlines()
    assert [frame.split()[1] for frame in frames if "(inlined)" not in frame] == DEMO_CHAIN
    assert re.search(r"raytracer\.c:\d+$", frames[0])
    assert "None" not in frames[-1]
    assert end == "complete"


def test_sampler(threads, tmp_path):
    command = [sys.executable, EXAMPLES / "sampler.py"]
    run(*command, tmp_path / "profile.folded", threads, "leave")
    folded = (tmp_path / "profile.folded").read_text()
    assert re.search(r"^sleeper;.*;sleeper;nap;park;.* \d+$", folded, re.MULTILINE)
    run(*command, tmp_path / "profile.html", threads, "leave")
    assert (tmp_path / "profile.html").read_text().lower().startswith("<!doctype html>")


def test_perf_ring(tmp_path):
    recorder()
    command = [*python_command("perf", tmp_path)[:5], "-c", BUSY]
    said = run(sys.executable, EXAMPLES / "perf_ring.py", tmp_path / "profile.folded", *command)
    remove_files(re.findall(r"process (\d+)", said))
    stacks = [line.split(";") for line in (tmp_path / "profile.folded").read_text().splitlines()]
    burning = [stack for stack in stacks if "inner" in python_callers(stack)]
    assert burning
    for stack in burning:
        assert ("_start" in stack[:2], python_callers(reversed(stack))) == (True, CALLERS)
