"""Opens a binary's DWARF, joined to its dwz file and able to find its split files."""

import os
from collections.abc import Iterator
from functools import partial

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf, open_regular_file
from pydwfl.elf.packed_sections import with_sections_expanded
from pydwfl.errors import InputError
from pydwfl.native.symbols.dwarf import Dwarf


def open_dwarf(binary: Binary, recorded_path: str, lines: bool = True) -> Dwarf | None:
    holder = binary.holder_of(".debug_info")
    if holder is None:
        return None
    files = tuple(_readable(file, lines) for file in (holder, holder.dwz_file) if file)
    if not (native := files[0].module.dwarf()):
        return None
    dwarf = Dwarf(native)
    dwz = files[1].module.dwarf() if files[1:] else None
    dwarf.set_dwz(dwz)
    if dwarf.is_split:
        for copy in filter(None, map(partial(_reopen, holder.elf), _paths_on_disk(holder, recorded_path))):
            copy.set_dwz(dwz)
            if any(is_found for *_, is_found in copy.skeletons()):
                dwarf = copy
                break
    if lines:
        names = [section.name for section in holder.elf.sections]
        dwarf.find_line_sections(names, is_big_endian=holder.elf.byte_order == "big")
    dwarf.owners = files
    return dwarf


def split_files(binary: Binary, recorded_path: str) -> dict[str, str]:
    """The path of each .dwo file that libdw finds, by its name in DWARF, and under ".dwp" the package's."""
    dwarf = open_dwarf(binary, recorded_path, lines=False)
    if not (dwarf and dwarf.path):
        return {}
    places = [(".dwp", f"{dwarf.path}.dwp")]
    for directory, name, is_found in dwarf.skeletons():
        for folder in (directory, "") if is_found else ():  # the last is the first that libdw tries
            places.append((name, os.path.join(os.path.dirname(dwarf.path), folder, name)))
    return {name: path for name, path in places if os.path.isfile(path)}


def _readable(binary: Binary, lines: bool) -> Binary:
    expanded = with_sections_expanded(binary.elf, lines)
    return Binary(expanded, lambda _: None, lambda _: None) if expanded else binary


def _paths_on_disk(binary: Binary, recorded_path: str) -> Iterator[str]:
    """Paths of this file that may have its split files beside them. One in a build-id cache has none."""
    elf = binary.elf
    paths = [elf.name] if elf.status else []
    if elf.build_id and recorded_path.startswith("/") and "\0" not in recorded_path:
        is_renamed = os.path.basename(elf.name) != os.path.basename(recorded_path)
        paths.insert(0 if is_renamed else 1, recorded_path)
    yield from paths
    yield from binary.other_copies()


def _reopen(elf: Elf, path: str) -> Dwarf | None:
    """Opens the file again by path: libdw needs a descriptor to find the split files beside it."""
    path = os.path.realpath(path)
    package = f"{path}.dwp"
    if os.path.exists(package) and not os.path.isfile(package):
        return None
    try:
        again = Elf.open(path)
        if (again.build_id, len(again.data)) != (elf.build_id, len(elf.data)):
            return None
        fd = open_regular_file(path)
    except InputError:
        return None
    try:
        return Dwarf.from_descriptor(fd, path)
    finally:
        os.close(fd)
