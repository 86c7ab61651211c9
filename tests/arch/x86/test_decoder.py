"""x86's instruction lengths, and its guesses in a vDSO whose code is missing."""

import re
import struct

import pytest

from pydwfl.arch import named
from pydwfl.arch.live_frame import LiveFrame
from pydwfl.unwind.steps.unseen_code import vdso_guesses

from support import run
from support.cfi_oracle import decoder_of
from support.machines import MACHINES
from support.names import open_binary


@pytest.mark.parametrize("name", ["x86_64", "i386"])
def test_x86_instructions_are_as_long_as_a_disassembler_says(tmp_path, name):
    executable = MACHINES[name].build(tmp_path / "program", "-static")
    listing = run("objdump", "-d", "-j.text", "--insn-width=15", executable)
    rows = re.findall(r"(?m)^ *(\w+):\t((?:\w\w )+) *\t(.*)$", listing)
    one_of_each = {(re.sub(r"0x\w+|\d+|[<#].*", "", text), len(code)): (at, code) for at, code, text in rows}
    decoder = decoder_of(open_binary(executable))
    sizes = {code: decoder.at(int(at, 16)).size for at, code in one_of_each.values()}
    # fwait and the instruction after it are one to a disassembler.
    understood = {code: size for code, size in sizes.items() if size and not code.startswith("9b")}
    assert {code: size for code, size in understood.items() if size != len(code.split())} == {}
    assert len(understood) > 0.98 * len(sizes)


def in_missing_vdso(stack, **registers):
    arch = named("i386")[0]
    values = {arch.register_names[name]: value for name, value in {"esp": 0x8000, **registers}.items()}

    def read(address, size):
        return struct.pack("<4I", *stack)[address - 0x8000 :][:size]

    return list(vdso_guesses(LiveFrame(arch, "[vdso]", 0xF7F0_0559, True, values, read, lambda _: True)))


def test_a_system_call_in_a_missing_vdso_is_known_by_its_pushes():
    (rule,) = in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=8, ecx=9)
    assert (rule.cfa.offset, rule.checked) == (16, True)
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=0xF7F0_0559, ecx=0x8000) == [rule]  # after sysexit


def test_other_code_in_a_missing_vdso_gets_no_guess():
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=7, edx=8, ecx=1) == []
    assert in_missing_vdso([7, 8, 9, 0x4000], ebp=1, edx=8, ecx=9) == []
