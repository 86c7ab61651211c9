"""Where stacks begin in threads, which no CFI marks."""

import re

import pytest

import pydwfl

from support import run
from support.machines import MACHINES

SP = 0x7000_0000
STARTS_A_THREAD = """
#define _GNU_SOURCE
#include <sched.h>
int main(int count, char **words) { return clone(0, words, count, 0) + 1; }
"""


def address_after(executable, function, instruction):
    listing = run("llvm-objdump", "-d", "--no-show-raw-insn", f"--disassemble-symbols={function}", executable)
    return int(re.search(rf"\t{instruction}\b.*\n +(\w+):", listing)[1], 16)


@pytest.mark.parametrize(
    ("name", "call", "system_call", "result"),
    [("x86_64", "callq", "syscall", "rax"), ("aarch64", "bl", "svc", "x0")],
)
def test_the_result_of_clone_tells_parent_from_child(tmp_path, name, call, system_call, result):
    """Samples in the kernel have this PC for as long as it takes to make the thread, and to start it."""
    machine, executable = MACHINES[name], tmp_path / "cloner"
    run(machine.compiler, "-static", "-O1", "-xc", "-", "-o", executable, input=STARTS_A_THREAD)
    pc, back = address_after(executable, "clone", system_call), address_after(executable, "main", call)
    space = pydwfl.AddressSpace()
    space.map(0x40_0000, 0x80_0000, 0, executable)
    link = {machine.link_register: back} if machine.link_register else {}

    def unwind(**known):
        registers = pydwfl.Registers(name, pc=pc, sp=SP, **link, **known)
        stack = unwinder.unwind(space, registers, pydwfl.StackCopy(SP, back.to_bytes(8, "little")))
        return stack.pcs, stack.end

    with pydwfl.Unwinder() as unwinder:
        assert unwind(**{result: 1234}) == ([pc, back], "truncated")
        assert unwind(**{result: 0}) == ([pc], "complete")
        assert unwind() == ([pc], "no-unwind-info")
