"""Uses every public name, for strict mypy. It is never run; see test_public_names.py."""

import mmap
from array import array
from pathlib import Path
from typing import assert_type

import pydwfl
from pydwfl import libdw


class Pages:
    def read(self, address: int, size: int) -> bytes | None:
        return None


def own_samples(ring: mmap.mmap, folder: Path) -> pydwfl.Stack:
    space = pydwfl.AddressSpace.from_pid(1).copy()
    space.map(0x1000, 0x2000, 0, folder / "libfoo.so", build_id=b"\1", image=ring)
    space.unmap(0x1000, 0x1800)
    space.add_jit(folder / "perf-1.map")
    registers = pydwfl.Registers("aarch64", pc=1, sp=2)
    assert_type((registers.arch, registers.pc, registers.sp), tuple[str, int, int])
    copy = pydwfl.StackCopy(registers.sp, ring)
    assert_type((copy.sp, copy.data.nbytes, copy.read(0, 8)), tuple[int, int, bytes | None])
    memories: list[pydwfl.Memory] = [copy, pydwfl.StackCopy(0, array("Q")), Pages()]
    memories[0].read(0, 8)
    with pydwfl.Unwinder(symfs=folder, search=folder, kallsyms=folder / "kallsyms") as unwinder:
        assert_type(unwinder.unwind_many((space, registers, each) for each in memories), list[pydwfl.Stack])
        assert_type(unwinder.symbolize(space, range(3)), list[list[pydwfl.Frame]])
        unwinder.close()
        return unwinder.unwind(space, pydwfl.Registers.from_perf("x86_64", 0x180, array("Q")), copy)


def stacks() -> None:
    stack = pydwfl.capture(python=True, lines=True)
    assert_type((stack.pcs, stack.sps), tuple[list[int], list[int]])
    assert_type(stack.end, pydwfl.End)
    assert_type(stack.frames[0].via, pydwfl.Via)
    assert stack.end != "compelte"  # type: ignore[comparison-overlap]
    pydwfl.capture(line=True)  # type: ignore[call-arg]
    pydwfl.captrue()  # type: ignore[attr-defined]


def targets(path: Path) -> None:
    process: pydwfl.Process = pydwfl.attach(1, python=True, search=[path, "lib"]).attach(2)
    assert_type(process.threads(running_only=True), dict[int, pydwfl.Thread])
    core: pydwfl.Core
    with pydwfl.open_core(path, executable=path, search=path) as core:
        assert_type((core.signal, core.missing_bytes, core.pid), tuple[int | None, int, int])
        assert_type(core.threads(), dict[int, pydwfl.Thread])
    assert_type((process.arch, core.arch), tuple[str, str])
    for target in process, core:
        assert_type(target.stacks(), dict[int, pydwfl.Stack])
        assert_type((target.thread_names(), target.python_problem), tuple[dict[int, str], str | None])
        target.close()


def recordings(path: Path) -> pydwfl.Profile:
    try:
        recording: pydwfl.Recording = pydwfl.open(path, search=path, pid=[1, 2], time=(0, None))
    except pydwfl.Error as error:
        raise SystemExit(f"pydwfl {pydwfl.__version__}: {error}") from None
    sample: pydwfl.Sample = next(recording)
    assert_type(sample.end, pydwfl.End)
    profile = recording.profile()
    recording.close()
    assert_type(recording.summary.samples, int)
    assert_type(pydwfl.run_script(path, path, [path], lines=True).samples, int)
    profile.add_stack(sample, count=2)
    profile.merge(pydwfl.profile_files([path], jobs=2, symfs=path).profile)
    first: pydwfl.ProfileStack = next(profile.stacks())
    assert_type(
        (first.frames[0], first.end, profile.events), tuple[pydwfl.ProfileFrame, pydwfl.End, list[str]]
    )
    pydwfl.write_profile(profile, path)
    return profile


class OneThread:
    def next_thread(self, previous: int | None) -> int | None:
        return None if previous else 1

    def memory_read(self, address: int, size: int) -> bytes | None:
        return None

    def set_initial_registers(self, thread: libdw.Thread) -> None:
        thread.state_registers(0, [thread.tid])
        thread.state_register_pc(0)


def on_frame(frame: libdw.Frame) -> bool:
    assert_type((frame.pc, frame.reg(7)), tuple[int, int | None])
    return frame.is_activation


def thin_layer(path: Path) -> list[libdw.WalkFrame]:
    assert libdw.version() >= (0, 188)
    callbacks: libdw.Callbacks = OneThread()
    callbacks.next_thread(None), callbacks.memory_read(0, 8), callbacks.set_initial_registers
    with libdw.Dwfl(find_elf=lambda name, build_id: path, find_debuginfo=lambda *_: None) as dwfl:
        module = dwfl.addrmodule(1) or dwfl.report_elf(path, bias=1) or dwfl.report_offline(path)
        assert_type((module.addrname(1), module.getsrc(1)), tuple[str | None, tuple[str, int, int] | None])
        assert_type(module.getsymtab(), list[tuple[str, int, int]])
        dwfl.linux_proc_report(1)
        dwfl.linux_proc_attach(1)
        dwfl.core_file_report(path, executable=path)
        dwfl.attach_state(callbacks)
        assert_type((dwfl.core_file_attach(), dwfl.getmodules()), tuple[int, list[libdw.Module]])
        walk: libdw.Walk = dwfl.getthread_frames(dwfl.getthreads()[0], on_frame=on_frame)
        dwfl.close()
    return walk.frames
