"""An ELF file's headers, against pyelftools, for each class and byte order."""

import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from pydwfl.elf.file import Elf

from support import ROOT

SEGMENT_FIELDS = "p_flags", "p_offset", "p_vaddr", "p_filesz", "p_memsz", "p_align"
SECTION_FIELDS = "sh_flags", "sh_addr", "sh_offset", "sh_size", "sh_link", "sh_info"


@pytest.mark.parametrize("cpu", ["x86_64", "i386", "arm", "s390x"])
def test_headers_are_read_alike_from_a_file_and_from_memory(cpu):
    path = ROOT / "tests/recordings" / cpu / "sysroot/opt" / cpu
    with path.open("rb") as file:
        oracle = ELFFile(file)
        segments = [tuple(each[field] for field in SEGMENT_FIELDS) for each in oracle.iter_segments()]
        sections = [
            (each.name, *(each[field] for field in SECTION_FIELDS)) for each in oracle.iter_sections()
        ]
    image = path.read_bytes()
    borrowed = Elf.from_memory(memoryview(image), "borrowed", read_only=True)
    for elf in Elf.open(str(path)), Elf.from_bytes(image, "copy"), borrowed:
        assert (elf.arch.name, elf.entry) == (cpu, oracle["e_entry"])
        assert [each[1:] for each in elf.segments] == segments
        assert [(each.name, *each[2:8]) for each in elf.sections] == sections


def test_file_in_memory_can_be_collected_in_a_cycle():
    script = """
import gc, sys
from pydwfl.elf.file import Elf
with open(sys.executable, "rb") as file:
    cycle = [Elf.from_memory(memoryview(bytearray(file.read())), "python")]
cycle.append(cycle)
del cycle
gc.collect()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
