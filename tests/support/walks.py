"""Targets for libdw's own walk: real programs' stacks, and stacks made by hand."""

import json
import struct

from support import run
from support.machines import MACHINES, PROGRAMS
from support.names import symbol_values

TID = 7
DWARF_SP = {
    "x86_64": 7,
    "i386": 4,
    "aarch64": 31,
    "arm": 13,
    "ppc64le": 1,
    "ppc64": 1,
    "s390x": 15,
    "riscv64": 2,
}


class Target:
    """The callbacks for one thread."""

    def __init__(self, pc, sp, stack, sp_number=DWARF_SP["x86_64"]):
        self.pc, self.sp, self.stack, self.sp_number = pc, sp, stack, sp_number

    def next_thread(self, previous):
        return TID if previous is None else None

    def set_initial_registers(self, thread):
        thread.state_registers(self.sp_number, [self.sp])
        thread.state_register_pc(self.pc)

    def memory_read(self, address, size):
        offset = address - self.sp
        return self.stack[offset : offset + size] if 0 <= offset <= len(self.stack) - size else None


def self_portrait(machine_name, output, *flags):
    """Builds and runs a program. Gives its stack as a target, its bias, and its true return addresses."""
    machine = MACHINES[machine_name]
    machine.build(output, "-g", "-fomit-frame-pointer", *flags, source="self_portrait.c")
    emulator = [machine.emulator, "-L", machine.sysroot] if machine.emulator else []
    if machine.arch == "aarch64":
        emulator += ["-cpu", "cortex-a57"]  # or a libc may sign return addresses, and libdw leaves them so
    portrait = json.loads(run(*emulator, output))
    returns = [address & ~machine.mode_bits for address in portrait["returns"]]
    stack = bytes.fromhex(portrait["stack"])
    return Target(returns[0], portrait["sp"], stack, DWARF_SP[machine.arch]), portrait["bias"], returns


class OddLibrary:
    """odd_cfi.s, built in a folder."""

    def __init__(self, folder):
        self.path = folder / "libodd.so"
        run("gcc", "-shared", "-nostdlib", "-Wl,--build-id", "-o", self.path, PROGRAMS / "odd_cfi.s")
        self.addresses = symbol_values(self.path)

    def pcs(self, *functions, bias=0):
        return [bias + self.addresses[function] + 8 for function in functions]

    def target(self, *functions, bias=0):
        """A thread in the first function, called from the second, and so on."""
        return target_through(self.pcs(*functions, bias=bias))


def target_through(pcs):
    return Target(pcs[0], 0x7FFF_0000_0000, struct.pack(f"<{len(pcs) - 1}Q", *pcs[1:]))


def walk_of(dwfl, target, **options):
    dwfl.attach_state(target)
    return dwfl.getthread_frames(TID, **options)


def pcs_of(walk):
    return [frame.pc for frame in walk.frames]
