"""Cores of programs that crash by themselves."""

import resource
import subprocess
from pathlib import Path

import pytest

import pydwfl

from support import program
from support.machines import MACHINES, need_libdw_for
from support.stepper import at_fault


def core_of(executable, argument="crash", machine_name="x86_64"):
    """Written beside the program, by the kernel or by qemu-user."""
    machine, folder = MACHINES[machine_name], executable.parent
    need_libdw_for(machine.arch)
    if machine.emulator:
        # The shell keeps the kernel from dumping all of qemu as well.
        shell = ["sh", "-c", 'echo 0 > /proc/self/coredump_filter; exec "$@"', "sh"]
        command = [*shell, program(machine.emulator), "-L", machine.sysroot, f"./{executable.name}"]
    elif Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        command = [executable]
    else:
        pytest.skip("this kernel does not write cores to the working directory")
    limit, earlier = resource.getrlimit(resource.RLIMIT_CORE)[1], set(folder.iterdir())
    subprocess.run(
        [*command, argument],
        cwd=folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)),
    )
    cores = set(folder.glob("qemu_*.core" if machine.emulator else "core*")) - earlier
    return cores.pop() if cores else pytest.skip("cores are turned off")


def crashed_stack(executable, argument, machine_name="x86_64"):
    machine = MACHINES[machine_name]
    path = core_of(executable, argument, machine_name)
    with pydwfl.open_core(path, executable=executable, symfs=machine.emulator and machine.sysroot) as core:
        stack = next(iter(core.stacks().values()))
    path.unlink()
    return stack


def stack_at_fault(executable, machine_name):
    """For the CPUs whose cores qemu cannot write."""
    need_libdw_for(MACHINES[machine_name].arch)
    return pydwfl.Unwinder().unwind(*at_fault(MACHINES[machine_name], executable))
