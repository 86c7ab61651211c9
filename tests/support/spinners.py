"""Builds of one small program that differ only in a function's name, and recordings made up for them."""

import os
import platform
import re
import struct
from functools import cache
from io import BytesIO

from elftools.elf.elffile import ELFFile

import pydwfl

from support import run
from support.elf_files import ID, library
from support.perf_writer import PLAIN_FIELDS, PerfData

BASE = 0x55_0000_0000
PAGE = 0x1000


@cache
def build(name, build_id=ID, *flags):
    """A library whose two pages of code are the one function `name`."""
    source = f'void {name}(void) {{ __asm__(".fill 6000, 1, 0x90"); }}'
    return library(build_id, "-Wl,-z,separate-code,-z,max-page-size=4096", *flags, source=source)


def code_of(image):
    """The address, size and offset that a loader maps, at bias 0."""
    [code] = [load for load in ELFFile(BytesIO(image)).iter_segments("PT_LOAD") if load["p_flags"] & 1]
    return code["p_vaddr"], -(-code["p_filesz"] // PAGE) * PAGE, code["p_offset"]


def identity(path):
    """What the kernel records of a file, as keywords of `PerfData.mmap`. `lsattr` gives the generation."""
    generation = int(re.match(r"\d+", run("lsattr", "-v", path))[0])
    return {"node": (os.stat(path).st_dev, os.stat(path).st_ino), "generation": generation}


def local_recording():
    data = PerfData()
    data.features[3] = data.string(platform.node())
    data.event("cycles", PLAIN_FIELDS)
    return data


def run_in(data, pid, path, image, bias=BASE, file_start=0, **keywords):
    """Adds a process that maps the code of `image` from `path`, and a sample in it."""
    address, size, offset = code_of(image)
    data.mmap(pid, bias + address, size, str(path), file_start + offset, **keywords)
    data.sample(pid, ip=bias + address + 64)


def leaves(path, **options):
    """The function of each sample, and the summary."""
    with pydwfl.open(path, **options) as recording:
        return [sample.frames[0].function for sample in recording], recording.summary


def moved_by_a_page(image):
    """The same build, with all but its first page lying a page later in the file."""
    elf, moved = ELFFile(BytesIO(image)), bytearray(image)
    fields = [elf["e_phoff"] + 56 * n + 8 for n in range(elf["e_phnum"])]
    fields += [elf["e_shoff"] + 64 * n + 24 for n in range(elf["e_shnum"])]
    for at in (*fields, 40):  # each p_offset and sh_offset, then e_shoff
        (offset,) = struct.unpack_from("<Q", moved, at)
        struct.pack_into("<Q", moved, at, offset + PAGE * (offset >= PAGE))
    return bytes(moved[:PAGE] + bytes(PAGE) + moved[PAGE:])
