"""The general register set of cores and of ptrace, against what a debugger sees in the same thread."""

import resource
import signal
import struct
from contextlib import closing

import pytest

from pydwfl.elf.file import PT_NOTE, Elf

from support.machines import MACHINES
from support.tracees import Emulated, Native

NT_PRSTATUS = 1
DUMPED_BY_QEMU = ["aarch64_be", "armeb", "ppc", "ppc64le", "s390x", "mips", "mipsel", "mips64"]


def assert_same_registers(machine, tracee_registers, data):
    cpu = machine.descriptor
    words = struct.unpack_from(f"{machine.layout[0]}{len(cpu.status_registers)}{machine.layout[-1]}", data)
    found = {
        number: word for number, word in zip(cpu.status_registers, words, strict=True) if number is not None
    }
    assert words[cpu.status_pc] == tracee_registers["pc"]
    assert found == machine.by_number(tracee_registers)


def stir(machine, tracee):
    """Runs until the registers hold an assortment of values."""
    for _ in range(60):
        tracee.step()
    return machine.registers(tracee.register_bytes())


@pytest.mark.parametrize("name", ["x86_64", "i386"])
def test_ptrace(name, tmp_path):
    machine = MACHINES[name]
    with closing(Native(machine.build(tmp_path / "program"))) as tracee:
        assert_same_registers(machine, stir(machine, tracee), tracee.register_bytes())


@pytest.mark.parametrize("name", DUMPED_BY_QEMU)
def test_core(name, tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))

    machine, (_, most) = MACHINES[name], resource.getrlimit(resource.RLIMIT_CORE)
    if most != resource.RLIM_INFINITY:
        pytest.skip("core files are limited here")
    executable, size = machine.build(tmp_path / "program"), machine.descriptor.address_size
    tracee = Emulated(
        executable, machine.emulator, machine.sysroot, size, cwd=tmp_path, preexec_fn=allow_cores
    )
    with closing(tracee):
        registers = stir(machine, tracee)
        tracee.step(signal.SIGABRT)  # not SIGQUIT, which a background job inherits as ignored
        tracee.process.wait(timeout=10)
    (path,) = tmp_path.glob("qemu_*.core")
    core = Elf.open(str(path))
    path.unlink()
    area = next(segment for segment in core.segments if segment.type == PT_NOTE)
    status = next(body for _, kind, body in core.notes(area.offset, area.file_size, 4) if kind == NT_PRSTATUS)
    assert_same_registers(machine, registers, status[machine.descriptor.status_offset :])
