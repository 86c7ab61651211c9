"""A thread that is stopped anywhere never shows a chain that its source does not allow."""

import ast
import re
import time
from itertools import pairwise

import pytest

import pydwfl

from support.pythons import CHURN, VERSIONS, python, python_frames, short_name
from support.targets import started

SAMPLES = 1200  # for each version, and so over 10,000 in all
GAP = 200_000  # nanoseconds
SOURCE = CHURN.read_text()
CALLEES = {n: line.partition("  # ")[2].split() for n, line in enumerate(SOURCE.split("\n"), 1)}
LINES = {
    node.name: range(node.lineno, node.end_lineno + 1)
    for node in ast.walk(ast.parse(SOURCE))
    if isinstance(node, ast.FunctionDef)
} | {"<module>": range(len(CALLEES))}


def callees(frame):
    """What the frame may be calling. Its name, file and line must belong together."""
    if made := re.fullmatch(r"made_(\d+)", short_name(frame)):
        n = int(made[1])
        assert frame.file == f"<{n}>" and frame.line in (n + 1, n + 2)
        return ["odd" if n % 2 else "even"] if frame.line == n + 2 else []
    assert frame.file == str(CHURN) and frame.line in LINES[short_name(frame)]
    return CALLEES[frame.line]


def check(stack):
    frames = python_frames(stack)
    callees(frames[0])
    for callee, caller in pairwise(frames):
        assert re.sub(r"_\d+$", "", short_name(callee)) in callees(caller), frames
        if short_name(callee) in ("key", "__del__"):  # C calls these
            assert stack.frames.index(caller) > stack.frames.index(callee) + 2, stack.frames
    assert short_name(frames[-1]) == "<module>"
    assert stack.end != "complete" or all(frame.pc for frame in frames), stack.frames
    return set(map(short_name, frames))


@pytest.mark.parametrize("version", [*VERSIONS, "system"])
def test_no_sample_has_a_false_chain(version):
    seen, taken, lost = set(), 0, 0
    with (
        started(python(version), CHURN, states="") as child,
        pydwfl.attach(child.pid, python=True, inline=False) as process,
    ):
        while taken < SAMPLES:
            now = time.monotonic_ns()
            for _, threads in process.samples(range(now, now + 30 * GAP, GAP)):
                taken, stack = taken + 1, threads[child.pid].stack
                if process.python_problem:
                    lost += 1
                    assert not python_frames(stack)
                else:
                    seen |= check(stack)
        assert process.threads()[child.pid].running
    assert lost < SAMPLES / 10
    assert {"key", "numbers", "descend"} < seen and sum(name.startswith("made_") for name in seen) > 3
