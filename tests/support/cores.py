"""Cores of programs that crash by themselves."""

import resource
import subprocess
from pathlib import Path

import pytest

from support import program
from support.machines import MACHINES, need_libdw_for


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
