"""The callback for each frame, and the shapes of the C programs that use one."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import pydwfl
from pydwfl.libdw import Dwfl, Module

from support.walks import TID, Target, pcs_of, target_through, walk_of

CHAIN = ["plain", "plain", "outermost"]
SP = 7


def test_each_frame_has_its_own_registers(loaded, odd):
    target, seen = odd.target(*CHAIN), []
    walk_of(loaded, target, on_frame=lambda f: seen.append((f.pc, f.reg(SP), f.reg(12), f.reg(999))))
    assert seen == [(pc, target.sp + 8 * i, None, None) for i, pc in enumerate(odd.pcs(*CHAIN))]


def test_a_true_result_stops_the_walk_before_the_step(loaded, odd):
    target = odd.target(*CHAIN)
    target.memory_read = lambda *_: pytest.fail("stepped")
    walk = walk_of(loaded, target, on_frame=lambda _: True)
    assert (pcs_of(walk), walk.error) == (odd.pcs("plain"), "stopped by on_frame")


@pytest.mark.parametrize("asks_first", [False, True])
def test_modules_are_reported_as_their_frames_come(dwfl, odd, asks_first):
    """perf reports a module before it asks about activation, and elfutils' backtrace-data.c after."""
    names = ["plain", "trampoline", "plain", "plain", "outermost"]
    pcs = [odd.pcs(name, bias=i + 1 << 20)[0] for i, name in enumerate(names)]
    target, seen = target_through(pcs), []
    target.sp_number, set_sp = SP, target.set_initial_registers
    # With a frame pointer, a step taken too early would be a guess.
    target.set_initial_registers = lambda thread: (set_sp(thread), thread.state_registers(6, [target.sp]))

    def on_frame(frame):
        if asks_first:
            assert frame.is_activation == (len(seen) in (0, 2))
        assert dwfl.addrmodule(frame.pc) is None
        module = dwfl.report_elf(odd.path, frame.pc >> 20 << 20)
        assert dwfl.addrmodule(frame.pc) is module
        seen.append((module.addrname(frame.pc), frame.is_activation))

    dwfl.attach_state(target, "x86_64")
    assert dwfl.getthreads() == [TID]
    walk = dwfl.getthread_frames(TID, on_frame=on_frame)
    activations = [True, True, True, False, False]
    assert seen == list(zip(names, activations, strict=True))
    assert walk == (list(zip(pcs, activations, strict=True)), None)
    assert [module.bias >> 20 for module in dwfl.getmodules()] == [1, 2, 3, 4, 5]


def test_fatal_cfi_that_on_frame_reports_is_noticed(dwfl, odd):
    dwfl.attach_state(odd.target("narrow_load", "outermost"), "x86_64")
    walk = dwfl.getthread_frames(TID, on_frame=lambda _: not dwfl.report_elf(odd.path))
    assert "cannot evaluate safely" in walk.error


@pytest.mark.parametrize("frame_pointer", [None, 0, 0x1000])
def test_a_wrong_bias_is_named_whatever_libdw_guesses(dwfl, odd, frame_pointer):
    class Guessable(Target):
        def set_initial_registers(self, thread):
            super().set_initial_registers(thread)
            if frame_pointer is not None:
                thread.state_registers(6, [frame_pointer])

    dwfl.report_elf(odd.path, 0x100000)
    [pc] = odd.pcs("plain", bias=0x200000)
    walk = walk_of(dwfl, Guessable(pc, 0x1000, bytes(8) + b"\x55" * 8))
    assert walk.error.startswith(f"no module is reported at {pc:#x}")


def test_a_kept_frame_has_its_address_and_no_registers(loaded, odd):
    kept = []

    def on_frame(frame):
        with ThreadPoolExecutor() as pool:
            assert "expired" in str(pool.submit(frame.reg, SP).exception())
        for stale in copy.copy(frame), *kept:
            with pytest.raises(pydwfl.Error, match="expired"):
                stale.reg(SP)
        kept.append(frame)

    walk = walk_of(loaded, odd.target(*CHAIN), on_frame=on_frame)
    loaded.close()
    assert [(frame.pc, frame.is_activation) for frame in kept] == walk.frames
    with pytest.raises(pydwfl.Error, match="expired"):
        kept[-1].reg(SP)


def test_a_frame_has_no_registers_while_its_greenlet_waits(loaded, odd):
    """libdw's frame points into the C stack, which then holds another greenlet."""
    greenlet = pytest.importorskip("greenlet")
    main, target, sps = greenlet.getcurrent(), odd.target(*CHAIN), []

    def on_frame(frame):
        main.switch(frame)
        sps.append(frame.reg(SP))

    walker = greenlet.greenlet(lambda: walk_of(loaded, target, on_frame=on_frame))
    for _ in CHAIN:
        with pytest.raises(pydwfl.Error, match="expired"):
            walker.switch().reg(SP)
    assert pcs_of(walker.switch()) == odd.pcs(*CHAIN)
    assert sps == [target.sp, target.sp + 8, target.sp + 16]


@pytest.mark.parametrize(
    ("misuse", "raised"),
    [
        (lambda dwfl, _: dwfl.close(), pydwfl.Error),
        (lambda dwfl, _: dwfl.getthread_frames(TID), pydwfl.Error),
        (lambda dwfl, _: dwfl.getthreads(), pydwfl.Error),
        (lambda dwfl, _: dwfl.linux_proc_report(os.getpid()), pydwfl.Error),
        (lambda _, frame: frame.reg(-1), pydwfl.Error),
        (lambda *_: 1 / 0, ZeroDivisionError),
    ],
)
def test_an_exception_comes_out_and_leaves_the_dwfl_usable(loaded, odd, misuse, raised):
    with pytest.raises(raised):
        walk_of(loaded, odd.target(*CHAIN), on_frame=lambda frame: misuse(loaded, frame))
    assert pcs_of(loaded.getthread_frames(TID)) == odd.pcs(*CHAIN)


def test_a_child_forked_in_on_frame_finishes_the_walk(loaded, odd):
    children = []
    walk = walk_of(
        loaded, odd.target(*CHAIN), on_frame=lambda _: None if children else children.append(os.fork())
    )
    if children == [0]:
        os._exit(pcs_of(walk) != odd.pcs(*CHAIN))
    assert os.waitpid(children[0], 0)[1] == 0


def test_a_module_outlives_its_dwfl_but_not_close(odd):
    [pc] = odd.pcs("plain")
    assert Dwfl().report_elf(odd.path).addrname(pc) == "plain"
    with Dwfl() as dwfl:
        module = dwfl.report_elf(odd.path)
        assert (dwfl.addrmodule(module.end), module.addrname(module.end), module.getsrc(pc)) == (None,) * 3
    with pytest.raises(pydwfl.Error, match="closed"):
        module.addrname(pc)
    for same in pickle.loads(pickle.dumps(module)), copy.deepcopy(module), Module(*module):
        assert same == module
        with pytest.raises(pydwfl.Error, match="a copy"):
            same.getsrc(pc)
