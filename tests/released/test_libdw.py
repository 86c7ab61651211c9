"""docs/libdw.md as released."""

import pytest

import pydwfl
from pydwfl.libdw import Callbacks, Dwfl, Module, Thread, Walk, WalkFrame, version

from support.recordings import DEMO

PROGRAM = DEMO.sysroot / "opt/raytracer"
TID = 120


class OneThread(Callbacks):
    def __init__(self, sample):
        self.sample = sample

    def next_thread(self, previous):
        return TID if previous is None else None

    def set_initial_registers(self, thread):
        assert isinstance(thread, Thread)
        assert thread.tid == TID
        thread.state_registers(first=30, values=[self.sample.x30, self.sample.sp])
        thread.state_register_pc(pc=self.sample.pc)

    def memory_read(self, address, size):
        offset, stack = address - self.sample.sp, self.sample.stack
        return stack[offset : offset + size] if 0 <= offset <= len(stack) - size else None


def test_version():
    assert version() >= (0, 188)


def test_modules(sample):
    bias, dwfl = sample.mapping[0], Dwfl()
    module = dwfl.report_elf(path=PROGRAM, bias=bias)
    assert isinstance(module, Module)
    assert (module.path, module.bias, module.build_id) == (str(PROGRAM), bias, sample.build_id)
    assert module.start <= sample.pc < module.end
    assert dwfl.report_elf(PROGRAM, bias) == module
    assert dwfl.report_offline(path=PROGRAM).start != module.start
    dwfl.close()
    with pytest.raises(pydwfl.Error):
        dwfl.report_elf(PROGRAM)


@pytest.mark.parametrize("arch", [None, "aarch64"])
def test_a_walk(sample, arch):
    with Dwfl() as dwfl:
        dwfl.report_elf(PROGRAM, bias=sample.mapping[0])
        dwfl.attach_state(callbacks=OneThread(sample), arch=arch)
        walk, short = dwfl.getthread_frames(TID), dwfl.getthread_frames(tid=TID, max_frames=2)
    assert isinstance(walk, Walk)
    assert walk.error is None
    first, *callers = walk.frames
    assert isinstance(first, WalkFrame)
    assert (first.pc, first.is_activation) == (sample.pc, True)
    assert len(callers) >= 5  # trace_ray and its four callers, at least
    assert not any(frame.is_activation for frame in callers)
    assert short.frames == walk.frames[:2]
    assert short.error


def test_a_callback_that_raises(sample):
    callbacks = OneThread(sample)
    with Dwfl() as dwfl:
        dwfl.report_elf(PROGRAM, bias=sample.mapping[0])
        dwfl.attach_state(callbacks)
        callbacks.sample = None
        with pytest.raises(AttributeError):
            dwfl.getthread_frames(TID)
        callbacks.sample = sample
        assert dwfl.getthread_frames(TID).error is None
