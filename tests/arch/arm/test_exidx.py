"""ARM's unwind tables, against binutils' reading of them."""

import re

import pytest

from pydwfl.arch.arm.exidx import ExceptionIndex
from pydwfl.arch.rule import CFA, Value
from pydwfl.unwind.steps.code import rule_without_cfi
from pydwfl.unwind.steps.code_image import CodeImage

from support import run
from support.cfi_oracle import place
from support.names import open_binary

SP, LR, PC = 13, 14, 15
RARE_OPCODES = [
    "0xb2, 0x81, 0x02, 0xa8",
    "0x97, 0x41, 0x84, 0x08",
    "0xb1, 0x0c, 0xb3, 0x12, 0xb9, 0xc8, 0x03, 0xc9, 0x81, 0xd2, 0xab",
    "0xc1, 0xc6, 0x12, 0xc7, 0x05, 0xa9",
    "0x88, 0x01, 0x03",
    "0x80, 0x00",  # refuses to unwind
    "0x9d",  # reserved
]


def link(tmp_path, name, text, *flags):
    (tmp_path / name).write_text(text)
    run("arm-linux-gnueabihf-g++", "-O2", *flags, "-o", tmp_path / "linked", tmp_path / name)
    return tmp_path / "linked"


def readelf_entries(path):
    for start, body in re.findall(
        r"(?m)^0x(\w+)(.*\n(?:  .*\n)*)", run("arm-linux-gnueabihf-readelf", "-u", path)
    ):
        yield int(start, 16), body, re.findall(r"(?m)^  (?:0x\w\w ?)+ +(.*)$", body)


def run_operations(operations):
    """The CFA, and each popped register's distance from it."""
    base, offset, popped = SP, 0, {}
    for operation in operations:
        if match := re.fullmatch(r"vsp = vsp ([-+] \d+)", operation):
            offset += int(match[1].replace(" ", ""))
        elif match := re.fullmatch(r"vsp = r(\d+)", operation):
            base, offset = int(match[1]), 0
        elif match := re.fullmatch(r"pop \{(?:D|wR)(\d+)(?:-(?:D|wR)(\d+))?\}", operation):
            offset += 8 * (int(match[2] or match[1]) - int(match[1]) + 1)
        elif operation.startswith("pop"):
            for register in re.findall(r"\w+\d", operation):
                popped[register], offset = offset, offset + 4
        elif operation != "finish":
            return None
    return Value(base, offset), {name: Value(CFA, at - offset, load=True) for name, at in popped.items()}


def assert_same_as_readelf(path):
    binary = open_binary(path)
    index, bodies = ExceptionIndex(binary.elf.arch, CodeImage(binary)), []
    for start, body, operations in readelf_entries(path):
        expected = None if "cantunwind" in body else run_operations(operations)
        if expected is None:
            assert index.lookup(start) is None, body
        elif operations and "r13" not in body:
            (cfa, popped), (rule, found_start) = expected, index.lookup(start + 1)
            # readelf does not show the word that follows registers saved as by FSTMX.
            format_words = 4 * len(re.findall(r"(?m)^  0xb[389a-f] ", body))
            assert (found_start, rule.cfa) == (start, cfa._replace(offset=cfa.offset + format_words)), body
            assert rule.return_address == popped.get(f"r{PC}", popped.get(f"r{LR}", Value(LR))), body
            assert dict(rule.restored) == {n: popped[f"r{n}"] for n in range(4, 12) if f"r{n}" in popped}, (
                body
            )
            bodies.append(body)
    return bodies


def test_a_static_cxx_program(tmp_path):
    program = "#include <iostream>\nint main() { std::cout << 1.5; }\n"
    bodies = assert_same_as_readelf(link(tmp_path, "program.cc", program, "-static"))
    for kind in ("Compact model index: 0", "Compact model index: 1", "__gxx_personality_v0"):
        assert sum(kind in body for body in bodies) > 20, kind


@pytest.mark.parametrize("byte_order", ["-mlittle-endian", "-mbig-endian"])
def test_rare_opcodes(tmp_path, byte_order):
    text = "".join(f".fnstart\n.unwind_raw 0, {opcodes}\nnop\n.fnend\n" for opcodes in RARE_OPCODES)
    assert (
        len(assert_same_as_readelf(link(tmp_path, "rare.s", text, byte_order, "-nostdlib", "-shared"))) == 5
    )


def test_an_entry_is_not_believed_for_code_that_it_runs_on_over(tmp_path):
    text = """
        .arm
        described: .fnstart; .save {r4, lr}; push {r4, lr}; blx r0; pop {r4, pc}; .fnend
        .type bare, %function
        bare: push {r4-r6, lr}; blx r0; pop {r4-r6, pc}
        .size bare, 12
        .fnstart; .cantunwind; bx lr; .fnend
    """
    path = link(tmp_path, "two.s", text, "-nostdlib", "-shared")
    binary = open_binary(path)
    start = binary.elf.section(".text").address
    described, bare = (rule_without_cfi(place(binary, start + at, False)) for at in (8, 20))
    assert (described.cfa, described.checked) == (Value(SP, 8), False)
    assert (bare.cfa, bare.checked) == (Value(SP, 16), True)
