"""Cores of programs that crash by themselves."""

import resource
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import pydwfl

from support import program
from support.machines import MACHINES, need_libdw_for
from support.stepper import at_fault
from support.targets import build

NT_AUXV, NT_FILE = 6, 0x46494C45


def core_of(executable, argument="crash", machine_name="x86_64", *, launcher=(), any_libdw=False):
    """Written beside the program, by the kernel or by qemu-user."""
    machine, folder = MACHINES[machine_name], executable.parent
    if not any_libdw:
        need_libdw_for(machine.arch)
    if machine.emulator:
        # The shell keeps the kernel from dumping all of qemu as well.
        shell = ["sh", "-c", 'echo 0 > /proc/self/coredump_filter; exec "$@"', "sh"]
        command = [*shell, program(machine.emulator), "-L", machine.sysroot, f"./{executable.name}"]
    elif Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        command = [*launcher, executable]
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


def kernel_core(executable, *launcher):
    return core_of(executable, launcher=launcher)


def qemu_core(folder, machine_name, *flags, source="threads", any_libdw=False):
    executable = build(source, folder / source, *flags, machine=machine_name)
    return core_of(executable, machine_name=machine_name, any_libdw=any_libdw)


def replace_notes(path, bodies):
    """Gives a core other notes of those kinds, or none where the body is None."""
    with open(path, "r+b") as file:
        elf = ELFFile(file)
        index, segment = next((i, s) for i, s in enumerate(elf.iter_segments()) if s["p_type"] == "PT_NOTE")
        header, old, kept = struct.Struct("<III" if elf.little_endian else ">III"), segment.data(), b""
        while old:
            name_size, size, kind = header.unpack_from(old)
            length = header.size + (name_size + 3 & -4) + (size + 3 & -4)
            kept, old = kept + (b"" if kind in bodies else old[:length]), old[length:]
        for kind, body in bodies.items():
            if body is not None:
                kept += header.pack(5, len(body), kind) + b"CORE\0\0\0\0" + body + bytes(-len(body) % 4)
        segment.header.update(p_offset=file.seek(0, 2), p_filesz=len(kept))
        file.write(kept)
        file.seek(elf["e_phoff"] + index * elf["e_phentsize"])
        file.write(elf.structs.Elf_Phdr.build(segment.header))
