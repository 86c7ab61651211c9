"""Corrupts the ELF files under a recording, and checks that `unwind --lines` survives with every sample.

    python tests/fuzz/mutate_elf.py --seconds 600 --keep failures tests/recordings/*/

Each folder holds perf.data and sysroot/. A failure is kept as such a folder, named after its seed.
"""

import argparse
import gc
import io
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from pydwfl import cli

MOST_ADDRESS_SPACE = 3 << 30
MOST_RESIDENT_KB = 400 << 10
MOST_CPU_SECONDS = 10
MOST_SECONDS = 120
SEEDS_PER_CHILD = 25
TELLING_VALUES = [0, 1, 2, 8, 0x7F, 0x80, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
# Imported before forking, once for all the children.
PRELOADED = [
    "pydwfl.cli.unwind",
    "pydwfl.unwind.planning",
    "json",
    "multi_demangle",
    "pycxxfilt",
]
NEVER_READ = (
    ".comment",
    ".data",
    ".rodata",
    ".interp",
    ".init_array",
    ".fini_array",
    ".debug_loc",
    ".note.ABI",
)


class Mutation(NamedTuple):
    file: str
    damage: str
    options: list[str]


class Target:
    """One ELF file, and the parts of it that are worth corrupting."""

    def __init__(self, path):
        self.path = path
        self.image = path.read_bytes()
        elf = ELFFile(io.BytesIO(self.image))
        self.byte_order = "little" if elf.little_endian else "big"
        tables = {
            "header": (0, elf["e_ehsize"]),
            "segment table": (elf["e_phoff"], elf["e_phnum"] * elf["e_phentsize"]),
            "section table": (elf["e_shoff"], elf["e_shnum"] * elf["e_shentsize"]),
        }
        sections = {
            section.name: (section["sh_offset"], section["sh_size"])
            for section in elf.iter_sections()
            if section["sh_type"] != "SHT_NOBITS" and not section.name.startswith(NEVER_READ)
        }
        # The tables steer every reader, so they come up more often than any one section.
        self.parts = [
            (name, extent) for name, extent in [*tables.items()] * 2 + [*sections.items()] if extent[1]
        ]

    def mutated(self, chance):
        """A corrupt copy, and where the damage is."""
        if chance.random() < 0.03:
            return self.image[: chance.randrange(len(self.image))], "truncated"
        image = bytearray(self.image)
        parts = chance.choices(self.parts, k=chance.choice([1, 2, 3, 4]))
        for _, (offset, size) in parts:
            for _ in range(chance.choice([1, 2, 4, 1 + size // 200, 1 + size // 30])):
                width = min(chance.choice([1, 1, 1, 2, 4, 8]), size)
                start = offset + chance.randrange(size - width + 1) // width * width
                old = int.from_bytes(image[start : start + width], self.byte_order)
                flipped, nudged = old ^ 1 << chance.randrange(8 * width), old + chance.randint(-16, 16)
                new = chance.choice([flipped, nudged, chance.getrandbits(64), chance.choice(TELLING_VALUES)])
                image[start : start + width] = (new % (1 << 8 * width)).to_bytes(width, self.byte_order)
        return bytes(image), ", ".join(name for name, _ in parts)


class Case:
    """A scratch copy of a recording's folder."""

    def __init__(self, source, scratch):
        self.name = source.name
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        shutil.copy(source / "perf.data", self.folder)
        shutil.copytree(source / "sysroot", self.folder / "sysroot", copy_function=shutil.copyfile)
        self.targets = [Target(path) for path in sorted(self.folder.glob("sysroot/**/*")) if path.is_file()]

    def failures(self, seeds, keep):
        """Seeds share a child, since starting one takes longer than a run. If it fails, each gets its own."""
        failure = self._failure(seeds)
        if failure is None:
            return []
        if len(seeds) > 1:
            alone = [line for seed in seeds for line in self.failures([seed], keep)]
            return alone or [f"{self.name}, seeds {seeds[0]} to {seeds[-1]} in one process: {failure}"]
        name, mutation = f"{self.name}-{seeds[0]}", self._apply(seeds[0])
        if keep:
            shutil.copytree(self.folder, keep / name, dirs_exist_ok=True)
        return [f"{name} {mutation}: {failure}"]

    def _apply(self, seed):
        """Leaves one file corrupt, or none if `seed` is None."""
        chance = random.Random(f"{self.name} {seed}")
        victim = chance.choice(self.targets)
        image, damage = (victim.image, "nothing") if seed is None else victim.mutated(chance)
        for target in self.targets:
            target.path.unlink()  # an earlier run may still have it mapped
            target.path.write_bytes(image if target is victim else target.image)
        return Mutation(victim.path.name, damage, ["--no-cache"] if chance.random() < 0.15 else [])

    def _failure(self, seeds):
        child = os.fork()
        if child == 0:
            try:
                self._confine()
                expected = self._count_samples(None)
                for seed in seeds:
                    assert self._count_samples(seed) == expected, "samples were lost"
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        _, status, usage = os.wait4(child, 0)
        if os.WIFSIGNALED(status):
            return f"killed by {signal.Signals(os.WTERMSIG(status)).name}"
        if status:
            return " | ".join((self.folder / "stderr").read_text(errors="replace").splitlines()[-6:])
        return f"used {usage.ru_maxrss >> 10} MB" if usage.ru_maxrss > MOST_RESIDENT_KB else None

    def _confine(self):
        os.chdir(self.folder)
        os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
        resource.setrlimit(resource.RLIMIT_AS, (MOST_ADDRESS_SPACE, MOST_ADDRESS_SPACE))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def _count_samples(self, seed):
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        signal.alarm(MOST_SECONDS)
        # The empty cache keeps an intact copy in ~/.debug from standing in.
        places = ["--symfs", "sysroot", "--buildid-dir", ".", "--no-debuginfod"]
        sys.argv[1:] = ["unwind", "--lines", "-o", "stacks.jsonl", *places, *self._apply(seed).options]
        try:
            cli.main()
        except SystemExit as stop:
            if stop.code:
                raise
        gc.unfreeze()  # the command line expects to exit now
        gc.collect()
        return Path("stacks.jsonl").read_bytes().count(b"\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="where to keep the failures")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seeds", type=int, help="how many mutations to try on each folder")
    length.add_argument("--seconds", type=float)
    arguments = parser.parse_args()
    for module in PRELOADED:
        import_module(module)

    seeds = itertools.islice(itertools.count(arguments.first_seed), arguments.seeds)
    deadline = time.monotonic() + (arguments.seconds or float("inf"))
    runs = failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        cases = [Case(folder, scratch) for folder in arguments.folders if (folder / "perf.data").exists()]
        while time.monotonic() < deadline and (batch := list(itertools.islice(seeds, SEEDS_PER_CHILD))):
            for case in cases:
                runs += len(batch)
                for line in case.failures(batch, arguments.keep):
                    failures += 1
                    print(line, flush=True)
    print(f"{runs} runs, {failures} failures")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
