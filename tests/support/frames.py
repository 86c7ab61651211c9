"""The hand-written functions of tests/programs/frames, built and mapped, for stacks made up word by word."""

import struct

from elftools.elf.elffile import ELFFile

import pydwfl

from support import ROOT, run

SP = 0x7F_F000_0000


class Library:
    """Each label is an attribute, at its run-time address."""

    def __init__(self, cpu, folder, base=0x55_0000_0000):
        self.path = folder / f"{cpu}.so"
        self.base = base
        source = ROOT / f"tests/programs/frames/{cpu}.s"
        flags = ["-shared", "-nostdlib", "-Wl,--build-id,-e,0", f"-Wa,-I{source.parent}"]
        run(f"{cpu}-linux-gnu-gcc", *flags, source, "-o", self.path)
        with open(self.path, "rb") as file:
            elf = ELFFile(file)
            self.order = "<" if elf.little_endian else ">"
            self.labels = {s.name: s["st_value"] for s in elf.get_section_by_name(".symtab").iter_symbols()}
            self.build_id = next(elf.get_section_by_name(".note.gnu.build-id").iter_notes())["n_desc"]
        vars(self).update({label: base + address for label, address in self.labels.items()})

    def space(self, **options):
        space = pydwfl.AddressSpace()
        space.map(self.base, self.base + 0x2000, 0, self.path, **options)
        return space

    def words(self, *words):
        return struct.pack(f"{self.order}{len(words)}Q", *words)

    def stack(self, *words):
        return pydwfl.StackCopy(SP, self.words(*words))


def unwind(space, registers, memory, **options):
    """The PCs and the end, from libdw's steps alone, while confirming rules, and by replay."""
    with pydwfl.Unwinder(cache=False, **options) as plain, pydwfl.Unwinder(**options) as caching:
        stacks = [unwinder.unwind(space, registers, memory) for unwinder in (plain, caching, caching)]
    assert [(stack.pcs, stack.end) for stack in stacks] == [(stacks[0].pcs, stacks[0].end)] * 3
    return stacks[0].pcs, stacks[0].end
