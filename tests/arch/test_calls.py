"""Each CPU's decoder finds the calls that a disassembler does."""

import re

import pytest

from pydwfl.unwind.steps.code import follows_call

from support import run
from support.cfi_oracle import WITH_LIBC, place
from support.machines import MACHINES, PROGRAMS
from support.names import open_binary


@pytest.mark.parametrize("name", sorted(set(WITH_LIBC) - {"x86_64-musl"}))
def test_return_addresses_are_those_after_a_disassemblers_calls(tmp_path, name):
    machine = MACHINES[name]
    executable = machine.build(tmp_path / "program", source=PROGRAMS / "awkward.c")
    objdump = machine.compiler.split()[0].replace("gcc", "objdump")
    listing = run(
        objdump, "--disassemble=main", "--disassemble-zeroes", "-j.text", "--no-show-raw-insn", executable
    )
    if name == "ppc64":
        listing = run(objdump, "--disassemble=.main", "--no-show-raw-insn", executable)
    rows = [(int(address, 16), text) for address, text in re.findall(r"(?m)^ *(\w+):\t(.*)$", listing)]
    is_call = [
        bool(re.match(r"(call|blx?|blr|bctrl|brasl|basr|jalr?|bal)\s*(\s|$)", text)) for _, text in rows
    ]
    if name.startswith("ppc"):
        is_call = [call and not text.startswith("blr") for call, (_, text) in zip(is_call, rows, strict=True)]
    distance = 2 if name.startswith("mips") else 1
    binary = open_binary(executable)
    found = [follows_call(place(binary, address, False)) for address, _ in rows[distance:]]
    assert found == is_call[:-distance]
    assert sum(found) > 10
