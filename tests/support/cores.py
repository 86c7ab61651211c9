"""Cores written by the kernel and by qemu-user, and ways to edit their notes."""

import resource
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from pydwfl import libdw

from support import program
from support.machines import MACHINES
from support.targets import build

NT_AUXV, NT_FILE = 6, 0x46494C45


def crash(folder, *command):
    """The core that a command leaves in its working directory."""
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    subprocess.run(
        [*command, "crash"],
        cwd=folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)),
    )
    return next(folder.glob("*core*"), None) or pytest.skip("cores are turned off")


def kernel_core(executable, *launcher):
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("this kernel does not write cores to the working directory")
    return crash(executable.parent, *launcher, executable)


def qemu_core(folder, machine_name, *flags, source="threads", any_libdw=False):
    machine = MACHINES[machine_name]
    if machine_name.startswith("mips") and libdw.version() < (0, 192) and not any_libdw:
        pytest.skip("MIPS needs libdw 0.192")
    build(source, folder / source, *flags, machine=machine_name)
    # The shell keeps the kernel from dumping all of qemu as well.
    shell = ["sh", "-c", 'echo 0 > /proc/self/coredump_filter; exec "$@"', "sh"]
    crash(folder, *shell, program(machine.emulator), "-L", machine.sysroot, f"./{source}")
    return next(folder.glob("qemu_*.core"))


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
