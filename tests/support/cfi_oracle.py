"""Compares the rules read off a file's instructions with its CFI, which pyelftools decodes."""

import random
from collections import Counter

from elftools.dwarf.callframe import FDE, RegisterRule
from elftools.elf.elffile import ELFFile

from pydwfl.arch.decoder import decoder_class
from pydwfl.arch.instruction import Flow
from pydwfl.arch.rule import CFA, Value
from pydwfl.unwind.steps.code import rule_without_cfi
from pydwfl.unwind.steps.code_image import CodeImage
from pydwfl.unwind.steps.code_point import CodePoint

from support import run

_NO_RULE = (0x2D, 0x2E)  # pointer signing and the size of arguments, which pyelftools cannot run

WITH_LIBC = [
    "x86_64",
    "x86_64-musl",
    "i386",
    "aarch64",
    "arm",
    "ppc64le",
    "ppc64",
    "s390x",
    "riscv64",
    "mips64el",
]


def without_symbols(machine, path):
    compiler = machine.compiler.split()[0].removeprefix("musl-")
    run(compiler.replace("gcc", "strip"), "-o", path.with_suffix(".stripped"), path)
    return path.with_suffix(".stripped")


def place(binary, pc, is_activation=True):
    return CodePoint(binary.elf.arch, binary, pc, is_activation)


def cfi_tables(path, count, longest=1000):
    """The end address and rows of a seeded choice of functions."""
    with open(path, "rb") as file:
        dwarf = ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        entries = dwarf.CFI_entries() if dwarf.has_CFI() else dwarf.EH_CFI_entries()
        functions = [entry for entry in entries if isinstance(entry, FDE) and entry["initial_location"]]
        functions = [entry for entry in functions if b"S" not in entry.cie["augmentation"]]
        functions = [function for function in functions if function["address_range"] < longest]
        functions = random.Random(1).sample(functions, min(count, len(functions)))
        for function in functions:
            function.instructions = [each for each in function.instructions if each.opcode not in _NO_RULE]
        return [(f["initial_location"] + f["address_range"], f.get_decoded().table) for f in functions]


def compare(binary, tables):
    """Counts the places by verdict, and lists those that differ."""
    verdicts, differences = Counter(), []
    for at, row in _places(binary, tables):
        rule = rule_without_cfi(at)
        verdict = "no rule" if rule is None else "agrees" if _agrees(at, rule, row) else "differs"
        verdicts[verdict] += 1
        if verdict == "differs":
            differences.append((at, rule, row))
    return verdicts, differences


def decoder_of(binary):
    arch = binary.elf.arch
    return decoder_class(arch)(arch, CodeImage(binary))


def _places(binary, tables):
    """Each instruction and return address with its row, but for padding that never runs."""
    decoder = decoder_of(binary)
    for end, rows in tables:
        if len(rows) < 2:  # assembly code often has an entry with nothing in it, true or not
            continue
        pc, is_reached = rows[0]["pc"], True
        while pc < end and (instruction := decoder.at(pc)).size:
            following, row = pc + instruction.size, _row_at(rows, pc)
            is_reached = is_reached or not _is_padding(instruction)
            if is_reached and row["cfa"].reg is not None:
                yield place(binary, pc), row
                if instruction.flow is Flow.CALL:
                    yield place(binary, following, False), _row_at(rows, following - 1)
            goes_on = instruction.flow in (Flow.NEXT, Flow.SYSCALL) or instruction.conditional
            pc, is_reached = following, is_reached and goes_on


def _is_padding(instruction):
    return instruction.flow is Flow.NEXT and all(
        e.base == e.register and not e.operand for e in instruction.effects
    )


def _row_at(rows, pc):
    return next(row for row in reversed(rows) if row["pc"] <= pc)


def _agrees(at, rule, row):
    """A register that the CFI has on the stack may still be in place too, except during a call."""
    arch = at.arch
    is_comparable = rule.cfa.base == row["cfa"].reg and not rule.cfa.load
    if is_comparable and rule.cfa.offset + arch.cfa_above_sp != row["cfa"].offset:
        return False
    column = arch.pc if arch.lr is None else arch.lr
    values = {register: Value(register) for register in arch.callee_saved - rule.clobbered}
    for register, value in (values | dict(rule.restored) | {column: rule.return_address}).items():
        saved = row.get(register)
        if saved and saved.type == RegisterRule.OFFSET:
            is_slot = value.load and value.base == CFA
            if is_slot and value.offset - arch.cfa_above_sp != saved.arg:
                return False
            if register == column and not value.load and not at.is_activation:
                return False
        elif register == column and not saved and value.load and not at.is_activation:
            return False
    return True
