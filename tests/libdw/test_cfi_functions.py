"""The start of the FDE that covers an address, by the linker's index and by the whole table."""

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from pydwfl.elf.file import MAGIC, Elf
from pydwfl.libdw.cfi_functions import eh_frame_search, table_search
from pydwfl.libdw.cfi_guard import eh_frame

from support.recordings import CASES


@pytest.mark.parametrize("name", ["x86_64", "aarch64", "s390x"])
def test_both_searches_agree_with_pyelftools(name):
    files = (path for path in CASES[name].sysroot.rglob("*") if path.is_file())
    path = max(
        (path for path in files if path.read_bytes().startswith(MAGIC)), key=lambda p: p.stat().st_size
    )
    with path.open("rb") as file:
        parsed = ELFFile(file)
        assert any(parsed.iter_segments("PT_GNU_EH_FRAME"))
        entries = [entry for entry in parsed.get_dwarf_info().EH_CFI_entries() if isinstance(entry, FDE)]
    extents = [range(e["initial_location"], e["initial_location"] + e["address_range"]) for e in entries]
    addresses = [edge + step for each in extents for edge in (each.start, each.stop) for step in (-1, 0)]
    expected = [next((each.start for each in extents if address in each), 0) for address in addresses]
    assert any(expected) and not all(expected)

    elf = Elf.open(str(path))
    assert eh_frame_search(elf)(addresses) == expected
    assert table_search(eh_frame(elf))(addresses) == expected
