"""Records a program for another CPU, by stopping it under qemu-user again and again."""

import random
import signal
from contextlib import closing
from threading import Timer

from elftools.elf.elffile import ELFFile

from support.perf_writer import DWARF_FIELDS, PerfData
from support.tracees import Emulated

_PID, _STACK_BYTES = 100, 8192
_INTERVAL = 0.0005  # seconds
_MOST_STEPS = 8


def record(machine, executable, stdin, samples, path):
    """`executable` must be static and not position-independent, and `machine` arm or aarch64."""
    with open(executable, "rb") as file:
        elf = ELFFile(file)
        code = next(segment.header for segment in elf.iter_segments("PT_LOAD") if segment["p_flags"] & 1)
    data, steps = PerfData(machine="aarch64"), random.Random(0)
    data.event("cpu-clock", DWARF_FIELDS, user_register_mask=(1 << len(machine.names)) - 1)
    data.comm(_PID, executable.name)
    data.mmap(_PID, code.p_vaddr, code.p_filesz, f"/{executable.name}", code.p_offset)
    word_size = elf.elfclass // 8
    with closing(Emulated(executable, machine.emulator, machine.sysroot, word_size, stdin=stdin)) as tracee:
        for _ in range(samples):
            Timer(_INTERVAL, tracee.process.send_signal, [signal.SIGALRM]).start()
            tracee.run_to_signal()
            for _ in range(steps.randrange(_MOST_STEPS)):  # qemu takes signals only after a branch
                tracee.step()
            values = machine.registers(tracee.register_bytes())
            stack = tracee.read(values["sp"], _STACK_BYTES)
            registers = list(values.values())
            data.sample(_PID, ip=values["pc"], registers=registers, abi=word_size // 4, stack=stack)
    data.write(path)
