"""Asks for rules in corrupt code and corrupt EXIDX tables, for every CPU. Any exception is a failure.

    python tests/fuzz/fuzz_code.py --seconds 300

Seeds are the programs under tests/recordings. A failure prints its seed, for `--first-seed SEED --seeds 1`.
"""

import argparse
import itertools
import random
import struct
import sys
import time
import traceback
from pathlib import Path

from pydwfl.arch import every
from pydwfl.arch.compiled import compiled
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf
from pydwfl.errors import InputError
from pydwfl.unwind.steps.code import follows_call, is_outermost, rule_without_cfi
from pydwfl.unwind.steps.code_point import CodePoint

RECORDINGS = Path(__file__).resolve().parents[1] / "recordings"
PT_ARM_EXIDX = 0x7000_0001
MOST_CPU_SECONDS = 5
PLACES = 24


def programs():
    paths = sorted(path for path in RECORDINGS.glob("*/sysroot/**/*") if path.is_file())
    return [Elf.open(str(path)) for path in paths if path.read_bytes().startswith(b"\x7fELF")]


def corrupt(data, section, chance):
    for _ in range(chance.choice([1, 4, 32, section.size])):
        at = section.offset + chance.randrange(section.size)
        source = section.offset + chance.randrange(section.size)
        data[at] = chance.choice([chance.randrange(256), data[at] ^ 1 << chance.randrange(8), data[source]])


def mutant(elf, chance):
    """The file with damaged sections, and now and then claiming to be for another CPU."""
    data = bytearray(elf.data)
    names = (".text", ".plt", ".ARM.exidx", ".ARM.extab", ".symtab", ".dynamic")
    for section in filter(None, map(elf.section, names)):
        if section.size and chance.random() < 0.6:
            corrupt(data, section, chance)
    if chance.random() < 0.2:
        data[chance.randrange(24, 256)] = chance.randrange(256)  # the entry point or a program header
    if chance.random() < 0.3:
        alike = [a for a in every() if (a.address_size, a.byte_order) == (elf.address_size, elf.byte_order)]
        arch = chance.choice(alike)
        elf.layout("H").pack_into(data, 18, arch.elf_machine)
        elf.layout("I").pack_into(data, 24 + 3 * elf.address_size, arch.elf_flags)
    if chance.random() < 0.3:
        struct.pack_into(f"{elf.address_size}x", data, 24 + 2 * elf.address_size)  # no sections
    return bytes(data)


def try_seed(seed, originals):
    """The number of rules that the mutant gave."""
    chance = random.Random(seed)
    with_tables = [elf for elf in originals if any(s.type == PT_ARM_EXIDX for s in elf.segments)]
    original = chance.choice(with_tables if seed % 2 else originals)
    try:
        elf = Elf.from_bytes(mutant(original, chance), "mutant")
        binary = Binary(elf, lambda _: None, lambda _: None)
    except InputError:
        return 0
    text, rules = original.section(".text"), 0
    for _ in range(PLACES if elf.arch else 0):
        pc = max(text.address + chance.randrange(-64, text.size + 64), 0) & elf.arch.pc_mask
        point = CodePoint(elf.arch, binary, pc, chance.random() < 0.5)
        started = time.process_time()
        is_outermost(point)
        follows_call(point)
        if rule := rule_without_cfi(point):
            compiled(elf.arch).rule(rule)
            rules += 1
        assert time.process_time() - started < MOST_CPU_SECONDS
    return rules


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    originals, deadline = programs(), time.monotonic() + options.seconds
    runs = rules = failures = 0
    for seed in itertools.islice(itertools.count(options.first_seed), options.seeds):
        if time.monotonic() > deadline:
            break
        runs += 1
        try:
            rules += try_seed(seed, originals)
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc()}", file=sys.stderr)
    print(f"{runs} runs, {rules} rules, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
