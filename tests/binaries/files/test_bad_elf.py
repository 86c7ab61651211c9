"""Damaged files, and those that would make libdw misbehave."""

import io

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from pydwfl.binaries.files.finder import FileRequest, Finder
from pydwfl.native import ffi, lib

from support.elf_files import ID, X86_64, find, library, objcopied, problems, put


@pytest.mark.parametrize(
    ("size", "problem"),
    [
        (0, "not an ELF file"),
        (60, "not a valid ELF file"),
        (100, "headers are cut off"),
        (5000, "cut off or corrupt"),
    ],
)
def test_a_truncated_file(tmp_path, size, problem):
    lookup = find(put(tmp_path / "a", library()[:size]))
    assert (lookup.binary, lookup.mismatched) == (None, False)
    assert problem in problems(lookup)[0]


def test_a_file_that_lost_only_its_section_table_still_unwinds(tmp_path):
    assert find(put(tmp_path / "a", library()[:-500])).binary.eh_frame


@given(st.dictionaries(st.integers(-1800, 700), st.sampled_from([0, 1, 0x7F, 0xFF]), max_size=12))
def test_corrupt_headers_give_a_binary_or_a_reason(changes):
    image = bytearray(library())
    for position, value in changes.items():
        image[position] = value
    lookup = Finder().find(FileRequest("[image]", None, bytes(image)), X86_64)
    assert bool(lookup.binary) != bool(problems(lookup))


def test_a_section_that_claims_to_inflate_to_terabytes(tmp_path):
    image = bytearray(objcopied(library(), "--compress-debug-sections=zlib"))
    assert find(put(tmp_path / "good", image)).binary
    size_field = ELFFile(io.BytesIO(image)).get_section_by_name(".debug_info")["sh_offset"] + 8
    image[size_field : size_field + 8] = (1 << 42).to_bytes(8, "little")
    assert "compressed sections claim" in problems(find(put(tmp_path / "bad", image)))[0]


_GREEDY = """
asm(".cfi_sections SECTION\\n.globl before, greedy, after\\n"
    "before: .cfi_startproc; nop; .cfi_undefined 1200; .cfi_def_cfa_offset 1000000; ret; .cfi_endproc\\n"
    "greedy: .cfi_startproc; .cfi_escape INSTRUCTIONS; ret; .cfi_endproc\\n"
    "after: .cfi_startproc; .cfi_remember_state; ret; .cfi_endproc");
"""


@pytest.mark.parametrize(
    "instructions", ["0x07,0xff,0xff,0xff,0x01", ",".join(["0x0a"] * 1000)], ids=["register", "states"]
)
@pytest.mark.parametrize("form", ["eh_frame", "no sections", "debug_frame", "compressed"])
def test_a_row_that_would_eat_memory_is_lost_alone(tmp_path, instructions, form):
    table = "eh_frame" if form in ("eh_frame", "no sections") else "debug_frame"
    source = _GREEDY.replace("SECTION", f".{table}").replace("INSTRUCTIONS", instructions)
    image = library(ID, "-g0", "-gz" if form == "compressed" else "-gz=none", source=source)
    symbols = ELFFile(io.BytesIO(image)).get_section_by_name(".symtab")
    if form == "no sections":
        image = image[:40] + bytes(8) + image[48:60] + bytes(4) + image[64:]
    path = put(tmp_path / "a", image)
    binary = find(path).binary

    def has_row(name):
        address = symbols.get_symbol_by_name(name)[0]["st_value"] + (name == "before")
        return lib.dwarf_cfi_addrframe(getattr(binary, table), address, ffi.new("Dwarf_Frame **")) == 0

    assert [has_row(name) for name in ("before", "greedy", "after")] == [True, False, True]
    assert path.read_bytes() == image
