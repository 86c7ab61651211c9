"""A child that is forked while another thread is inside a call."""

import io
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import pydwfl
from pydwfl import libdw, locks
from pydwfl.tables import cached_property

from support.frames import SP
from support.perf_writer import PerfData
from support.recordings import DEMO
from support.walks import TID, target_through

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
CHAIN = ["leaf", "middle", "outermost"]


@pytest.fixture(scope="module")
def sample(x86):
    registers = pydwfl.Registers("x86_64", pc=x86.leaf, sp=SP)
    return x86.space(), registers, x86.stack(x86.middle_back, 0, x86.outermost_back)


def functions(stack):
    return [frame.function for frame in stack.frames]


def in_child(call):
    """What `call` returns in a forked child, or the text of its error."""
    read_end, write_end = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            try:
                result = call()
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
            os.write(write_end, pickle.dumps(result))
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        assert os.waitpid(pid, 0)[1] == 0, "the child hung or crashed"
        return pickle.load(pipe)


def refusal(name):
    return f"UsageError: another thread was using this {name} when the process forked"


@pytest.fixture
def blocked(monkeypatch):
    """Runs `call(block)` in a thread, and keeps it inside `block` while the `with` lasts."""
    monkeypatch.setattr(locks, "_PATIENCE", 0.05)

    @contextmanager
    def blocked(call):
        entered, released = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(call, lambda: (entered.set(), released.wait()))
            try:
                assert entered.wait(30), future.exception(0)
                yield future
            finally:
                released.set()

    return blocked


def test_a_fork_waits_for_busy_threads_and_the_child_can_use_everything(sample, monkeypatch):
    monkeypatch.setattr(locks, "_PATIENCE", 30)
    unwinder, profile, stop = pydwfl.Unwinder(), pydwfl.Profile(), threading.Event()
    space = sample[0]

    def use():
        space.map(0x1000, 0x2000, 0, "/absent")
        profile.add_stack(unwinder.unwind(space.copy(), *sample[1:]))
        return [functions(stack) for stack in profile.stacks()]

    def keep_using():
        while not stop.is_set():
            assert use() == [CHAIN]

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_using)
        try:
            assert [in_child(use) for _ in range(10)] == [[CHAIN]] * 10
        finally:
            stop.set()
    busy.result()


def test_an_unwinder_and_its_space_start_afresh_if_a_thread_is_stuck_in_a_read(sample, blocked):
    space, registers, copy = sample
    unwinder = pydwfl.Unwinder()
    unnamed = unwinder.unwind(*sample)

    class Memory:
        def __init__(self, block):
            self.read = lambda address, size: block() and copy.read(address, size)

    with blocked(lambda block: unwinder.unwind(space, registers, Memory(block))) as stuck:
        assert in_child(lambda: functions(unwinder.unwind(*sample))) == CHAIN
        assert in_child(lambda: space.unmap(1, 2)) is None
        assert in_child(lambda: unnamed.frames).startswith(refusal("Unwinder"))
    assert functions(stuck.result()) == functions(unnamed) == CHAIN


def test_a_recording_that_waits_for_input_is_refused_and_delays_only_one_fork(blocked, monkeypatch):
    class Stalling(io.BytesIO):
        block = None

        def read1(self, size):
            if self.block:
                self.block()
            return super().read1(size)

    data = PerfData()
    data.event()
    data.sample()
    recording = pydwfl.open(source := Stalling(data.to_bytes(pipe=True)), symfs=DEMO.sysroot)

    def read(block):
        source.block = block
        return len(list(recording))

    with blocked(read) as stuck:
        assert in_child(lambda: next(recording)).startswith(refusal("Recording"))
        monkeypatch.setattr(locks, "_PATIENCE", 3600)
        assert in_child(lambda: len(list(pydwfl.open(DEMO.perf_data, symfs=DEMO.sysroot)))) == 189
    assert stuck.result() == 1


def test_a_dwfl_inside_a_callback_is_refused(sample, blocked):
    dwfl, target = libdw.Dwfl(), target_through([0x1000, 0x2000])

    def walk(block):
        target.set_initial_registers = lambda thread: block()
        dwfl.attach_state(target, "x86_64")
        return dwfl.getthread_frames(TID)

    with blocked(walk):
        assert in_child(lambda: dwfl.getthread_frames(TID)).startswith(refusal("Dwfl"))


def test_a_child_runs_a_script_though_a_thread_was_running_one(blocked, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import threading\ndef trace_begin(): threading.current_thread().on_begin()"
    )

    def run(on_begin):
        threading.current_thread().on_begin = on_begin
        return pydwfl.run_script(script, DEMO.perf_data, symfs=DEMO.sysroot).samples

    with blocked(run) as stuck:
        assert in_child(lambda: run(lambda: None)) == 189
    assert stuck.result() == 189


def test_a_thread_may_fork_inside_its_own_call(sample):
    space, registers, copy = sample
    answers = []

    class Memory:
        def read(self, address, size):
            answers.append(in_child(lambda: type(space.copy()).__name__))
            return copy.read(address, size)

    assert functions(pydwfl.Unwinder().unwind(space, registers, Memory())) == CHAIN
    assert set(answers) == {"AddressSpace"}


def test_a_cached_property_of_one_object_does_not_hold_up_another(blocked):
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        @cached_property
        def value(self):
            return self.compute()

    with blocked(lambda block: Lazy(block).value):
        assert in_child(lambda: Lazy(lambda: 7).value) == 7


def test_a_fork_waits_for_one_of_our_imports(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text("import sys, time\nsys.began.set()\ntime.sleep(0.2)\nVALUE = 7")
    monkeypatch.setattr(pydwfl, "__path__", [*pydwfl.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "began", threading.Event(), raising=False)
    monkeypatch.setattr(locks, "_PATIENCE", 30)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(__import__, "pydwfl.slow")
        assert sys.began.wait(30)
        assert in_child(lambda: __import__("pydwfl.slow").slow.VALUE) == 7
    del sys.modules["pydwfl.slow"], pydwfl.slow
