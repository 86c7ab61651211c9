"""Opens a binary's DWARF, joined to its dwz file and able to find its split files."""

import os
from typing import NamedTuple

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf, open_regular_file
from pydwfl.elf.packed_sections import with_sections_expanded
from pydwfl.errors import InputError
from pydwfl.native.untyped import CData, ffi, lib


class Dwarf(NamedTuple):
    handle: CData
    """A `Dwarf *`, valid while this tuple and the binary live."""
    folder: CData = ffi.NULL
    """Where libdw looks for split files, beside the directory of each compilation."""
    files: tuple[Binary, ...] = ()
    """Those that it reads."""


def open_dwarf(binary: Binary, recorded_path: str) -> Dwarf | None:
    holder = binary.holder_of(".debug_info")
    if holder is None:
        return None
    files = tuple(map(_readable, filter(None, (holder, holder.dwz_file))))
    if not (handle := _dwarf_of(files[0])):
        return None
    dwarf = Dwarf(handle)
    if lib.pd_dwarf_is_split(handle):
        reopened = (_reopen(holder.elf, path) for path in _homes(holder.elf, recorded_path))
        dwarf = next(filter(None, reopened), dwarf)
    lib.pd_dwarf_set_dwz(dwarf.handle, _dwarf_of(files[1]) if files[1:] else ffi.NULL)
    return dwarf._replace(files=files)


def _readable(binary: Binary) -> Binary:
    expanded = with_sections_expanded(binary.elf)
    return Binary(expanded, lambda _: None, lambda _: None) if expanded else binary


def _dwarf_of(binary: Binary) -> CData:
    return binary.module.dwarf()


def _homes(elf: Elf, recorded_path: str) -> list[str]:
    """Paths of this file that may have its split files beside them. One in a build-id cache has none."""
    paths = [elf.name] if elf.status else []
    if elf.build_id and recorded_path.startswith("/") and "\0" not in recorded_path:
        is_renamed = os.path.basename(elf.name) != os.path.basename(recorded_path)
        paths.insert(0 if is_renamed else 1, recorded_path)
    return paths


def _reopen(elf: Elf, path: str) -> Dwarf | None:
    """libdw learns where a file lies only from a descriptor, which the Dwfl was never given."""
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
        handle = lib.dwarf_begin(fd, lib.DWARF_C_READ)
        if not handle:
            return None
        lib.elf_cntl(lib.dwarf_getelf(handle), lib.ELF_C_FDDONE)
    finally:
        os.close(fd)
    return Dwarf(ffi.gc(handle, lib.dwarf_end), ffi.new("char[]", os.fsencode(os.path.dirname(path))))
