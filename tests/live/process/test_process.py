"""A running process gives its true stacks, and carries on as if nothing had happened."""

import gc
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl
from pydwfl.live.process.permission import Privileges

from support.targets import PARKED_CHAINS, build, eu_stack, functions, own_chains, started, wait_until


@pytest.fixture(autouse=True, params=["tracer process", "tracer thread"])
def tracer(request, monkeypatch):
    """Everything is tested both ways, whichever Yama's setting on this machine calls for."""
    if request.param == "tracer thread":
        monkeypatch.setattr(Privileges, "traces_only_descendants", True)
    elif Privileges.current().traces_only_descendants:
        pytest.skip("Yama lets only our own threads trace our children")
    return request.param


def is_untouched(child):
    child.settle()
    return set(child.status("TracerPid")) == {"0"}


@pytest.mark.parametrize("machine", ["x86_64", "i386"])
def test_stacks_match_the_source_and_eu_stack(tmp_path, machine):
    with started(build("threads", tmp_path / "threads", machine=machine)) as child:
        with pydwfl.attach(child.pid) as process:
            stacks = process.stacks()
        assert is_untouched(child)
        if machine == "x86_64":  # eu-stack loses its way in a 32-bit process
            assert {tid: stack.pcs for tid, stack in stacks.items()} == eu_stack("-p", child.pid)
    assert own_chains(stacks) == PARKED_CHAINS
    assert {stack.end for stack in stacks.values()} == {"complete"}


def test_repeated_sampling_is_steady_and_leaks_no_descriptor(threads):
    with started(threads) as child:
        gc.collect()
        before = os.listdir("/proc/self/fd")
        with pydwfl.attach(child.pid) as process:
            assert all(own_chains(process.stacks()) == PARKED_CHAINS for _ in range(30))
        assert os.listdir("/proc/self/fd") == before
        with pytest.raises(pydwfl.Error, match="closed"):
            process.stacks()


def test_any_thread_id_stands_for_its_process(threads):
    with started(threads) as child, pydwfl.attach(child.pid) as process:
        [diver] = [tid for tid, name in process.thread_names().items() if name == "diver"]
        with pydwfl.attach(diver, max_stack=3) as by_thread:
            assert by_thread.pid == child.pid
            assert by_thread.stacks()[diver].end == "max-stack"


def test_python_threads_may_share_a_process_or_each_attach_to_it(threads):
    with started(threads) as child, pydwfl.attach(child.pid) as shared, ThreadPoolExecutor(4) as pool:

        def sample(_):
            with pydwfl.attach(child.pid) as own:
                return [own_chains(process.stacks()) for process in (shared, own, shared, own)]

        assert list(pool.map(sample, range(4))) == [[PARKED_CHAINS] * 4] * 4
        assert is_untouched(child)


def test_the_target_is_resumed_whenever_ctrl_c_strikes(threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    with started(threads) as child, pydwfl.attach(child.pid) as process:
        process.stacks()
        gc.collect()  # an exception in an earlier test's finaliser would be dropped
        previous = signal.signal(signal.SIGPROF, interrupt)
        try:
            for _ in range(30):
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.05)
                    while True:
                        process.stacks()
                signal.setitimer(signal.ITIMER_PROF, 0)
                assert is_untouched(child)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
        assert own_chains(process.stacks()) == PARKED_CHAINS


def test_no_signal_is_lost(restless):
    with started(restless, "signals", states=None) as child, pydwfl.attach(child.pid) as process:
        assert all("signals" in functions(process.stacks()[child.pid]) for _ in range(200))
        assert child.poll() is None


def test_a_stopped_process_stays_stopped(threads):
    with started(threads) as child, pydwfl.attach(child.pid) as process:
        child.send_signal(signal.SIGSTOP)
        child.settle("T")
        assert [own_chains(process.stacks()) for _ in range(2)] == [PARKED_CHAINS] * 2
        child.settle("T")
        child.send_signal(signal.SIGCONT)
        assert is_untouched(child)


def test_threads_may_come_and_go(restless):
    with started(restless, "churn", states=None) as child, pydwfl.attach(child.pid) as process:
        samples = [process.stacks() for _ in range(100)]
    assert all(child.pid in stacks for stacks in samples)
    assert len({tid for stacks in samples for tid in stacks}) > 2


def test_the_first_thread_may_have_ended(restless):
    with started(restless, "headless", states="SZ") as child, pydwfl.attach(child.pid) as process:
        [(tid, stack)] = process.stacks().items()
    assert tid != child.pid
    assert ("wait_for_input" in functions(stack), stack.end) == (True, "complete")


def test_a_thread_in_uninterruptible_sleep_is_shown_and_not_left_traced(restless):
    with started(restless, "stuck", states="SD") as child, pydwfl.attach(child.pid) as process:
        stacks = process.stacks()
        assert len(stacks) == 2
        assert functions(stacks[child.pid])[:2] == ["syscall", "stuck"]
        child.tell("go on")
        assert child.wait(60) == 7


def test_an_exit_is_an_error_and_the_parent_still_gets_the_status(restless):
    with started(restless, "wait") as child, pydwfl.attach(child.pid) as process:
        process.stacks()
        child.tell("exit")
        with pytest.raises(pydwfl.Error, match=f"process {child.pid} has exited"):
            while True:
                process.stacks()
        assert child.wait() == 42
        with pytest.raises(pydwfl.Error, match="has exited"):
            process.stacks()
        with pytest.raises(pydwfl.Error, match="there is no process"):
            pydwfl.attach(child.pid)


def test_a_thread_that_waits_for_the_target_sees_only_its_exit(restless, tracer):
    if tracer == "tracer thread":
        pytest.skip("the kernel reports a tracee's stops to all the tracer's threads")
    with (
        ThreadPoolExecutor(1) as pool,
        started(restless, "wait") as child,
        pydwfl.attach(child.pid) as process,
    ):
        status = pool.submit(child.wait)
        for _ in range(20):
            process.stacks()
            time.sleep(0.001)
        child.tell("exit")
        assert status.result() == 42


def test_an_exec_to_another_word_size_is_followed(restless, tmp_path):
    successor = build("threads", tmp_path / "threads", machine="i386")
    with started(restless, "obey") as child, pydwfl.attach(child.pid) as process:
        assert "obey" in functions(process.stacks()[child.pid])
        child.obey(f"!{successor}")
        assert own_chains(process.stacks()) == PARKED_CHAINS


def test_a_thread_may_call_exec_at_any_moment(restless):
    with started(restless, "exec-loop", states=None) as child, pydwfl.attach(child.pid) as process:
        assert all(process.stacks() for _ in range(25))
        assert child.poll() is None


def test_the_vdso_is_read_from_the_target(restless):
    with started(restless, "clock", states=None) as child, pydwfl.attach(child.pid) as process:

        def is_caught_in_vdso():
            stack = process.stacks()[child.pid]
            assert ("clock_loop" in functions(stack), stack.end) == (True, "complete")
            return stack.frames[0].module == "[vdso]"

        wait_until(is_caught_in_vdso)


def test_generated_code_is_anonymous(restless):
    with started(restless, "generated", states=None) as child, pydwfl.attach(child.pid) as process:
        wait_until(lambda: process.stacks()[child.pid].frames[0].module == "//anon")


@pytest.mark.parametrize("pid", [0, -1, "1", None, 1 << 40])
def test_what_is_no_process_is_refused(pid):
    with pytest.raises(pydwfl.Error, match="process"):
        pydwfl.attach(pid)
