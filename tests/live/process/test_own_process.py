"""`capture` and `attach(os.getpid())`. Chains are known from the source, or are glibc's."""

import _ctypes
import ctypes
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl

from support import run
from support.pythons import python_frames, short_name
from support.targets import build, functions

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


def plugin(folder, name):
    return ctypes.CDLL(build("plugin", folder / f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}"))


def through(library, function):
    results = []
    library.enter(CALLBACK(lambda _: results.append(function())), None)
    return results[0]


def names(stack):
    return [short_name(frame) for frame in python_frames(stack)]


def test_the_callers_are_those_of_backtrace():
    addresses = (ctypes.c_void_p * 1024)()
    depth = ctypes.CDLL(None).backtrace(addresses, len(addresses))
    for cache in True, True, False:
        stack = pydwfl.capture(cache=cache)
        loop = next(
            n
            for n, frame in enumerate(f for f in stack.frames if not f.inlined)
            if frame.symbol == "_PyEval_EvalFrameDefault"
        )
        assert stack.end == "complete"
        assert stack.pcs[loop + 1 :] == addresses[depth - len(stack.pcs) + loop + 1 : depth]
        assert stack.sps == sorted(stack.sps)
        assert "_core" not in stack.frames[0].module


def test_python_frames_lie_among_the_native_ones(tmp_path):
    def inner():
        return pydwfl.capture(python=True), sys._getframe().f_lineno

    stack, line = through(plugin(tmp_path, "between"), inner)
    chain = [short_name(f) if f.via == "interpreter" else f.function for f in stack.frames]
    expected = ["inner", "<lambda>", "between", "enter", "through"]
    assert [name for name in chain if name in expected][:5] == expected
    assert (python_frames(stack)[0].file, python_frames(stack)[0].line) == (__file__, line)


def test_libraries_that_come_and_go_are_noticed(tmp_path):
    pydwfl.capture()
    for name in "early", "later":
        library = plugin(tmp_path, name)
        stack = through(library, pydwfl.capture)
        _ctypes.dlclose(library._handle)
        assert (name in functions(stack), stack.end) == (True, "complete")


def test_a_stack_larger_than_the_copy_and_the_limit_on_frames():
    def descend(depth, **options):
        return next(map(lambda _: descend(depth - 1, **options), [0])) if depth else pydwfl.capture(**options)  # noqa: C417

    stack = descend(400, max_stack=60_000, cache=False)
    assert (stack.end, len(stack.pcs) > 800) == ("complete", True)
    short = descend(10, max_stack=5)
    assert (len(short.pcs), short.end) == (5, "max-stack")
    with pytest.raises(pydwfl.Error, match="max_stack"):
        pydwfl.capture(max_stack=0)


def test_threads_capture_at_once():
    def descend(depth):
        return descend(depth - 1) if depth else pydwfl.capture(python=True)

    def check(depth):
        stacks = [descend(depth) for _ in range(50)]
        return {(stack.end, names(stack).count("descend")) for stack in stacks}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(check, range(8))) == [{("complete", depth + 1)} for depth in range(8)]


def test_a_signal_handler_may_interrupt_a_capture():
    stacks = []

    def handler(*_):
        stacks.append(pydwfl.capture(python=True))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001 * (len(stacks) < 20))

    pydwfl.capture(python=True)
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
    while len(stacks) < 20:
        assert pydwfl.capture().end == "complete"
    signal.signal(signal.SIGVTALRM, before)
    assert {(stack.end, names(stack)[0]) for stack in stacks} == {("complete", "handler")}
    assert any("capture" in names(stack) for stack in stacks)


FORKS = """
import os, threading, pydwfl
def capture_for_ever():
    with pydwfl.attach(os.getpid()) as process:
        while True:
            pydwfl.capture().frames, process.stacks(), started.set()
def in_child():
    os.closerange(3, 1000)
    stack = pydwfl.capture(python=True)
    [own] = pydwfl.attach(os.getpid()).stacks().values()
    return stack.end == own.end == "complete" and any("in_child" in (f.function or "") for f in stack.frames)
started = threading.Event()
threading.Thread(target=capture_for_ever, daemon=True).start()
started.wait()
for _ in range(3):
    if not (pid := os.fork()):
        os._exit(0 if in_child() else 1)
    print(os.waitpid(pid, 0)[1], flush=True)
os._exit(0)
"""


def test_a_forked_child_captures_and_attaches_to_itself():
    assert run(sys.executable, "-W", "ignore", "-c", FORKS, timeout=120).split() == ["0"] * 3


@pytest.mark.parametrize("python", [False, True])
def test_attaching_gives_every_thread(tmp_path, python):
    library, arrived, stop = plugin(tmp_path, "parked"), threading.Barrier(3), threading.Event()

    def sleeper():
        arrived.wait()
        stop.wait()

    def spinner():
        arrived.wait()
        while not stop.is_set():
            time.monotonic()

    threads = [
        threading.Thread(target=through, args=(library, f), name=f.__name__) for f in (sleeper, spinner)
    ]
    for thread in threads:
        thread.start()
    arrived.wait()
    try:
        with pydwfl.attach(os.getpid(), python=python) as process:
            samples, thread_names = [process.stacks() for _ in range(3)], process.thread_names()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    for stacks in samples:
        own = stacks[threading.get_native_id()]
        assert (own.end, "test_attaching_gives_every_thread" in names(own)) == ("complete", python)
        for thread in threads:
            stack = stacks[thread.native_id]
            assert (stack.end, "parked" in functions(stack)) == ("complete", True)
    for thread in threads:
        # A thread that is stopped in the middle of a call loses its Python frames.
        assert any(thread.name in names(stacks[thread.native_id]) for stacks in samples) == python
        assert (thread_names[thread.native_id] == thread.name) or not python


def test_threads_attach_at_once():
    def ends(_):
        with pydwfl.attach(os.getpid()) as process:
            return {process.stacks()[threading.get_native_id()].end for _ in range(10)}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ends, range(3))) == [{"complete"}] * 3
