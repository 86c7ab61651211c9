"""A file's DWARF: its dwz and split files, and the inlined calls and line at an address."""

import os
from array import array
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Final, Self, TypeAlias

from pydwfl.model import decode_text
from pydwfl.native import enough_memory, ffi, lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native import _core

Entry: TypeAlias = "_core.Dwarf_Die"
"""A debugging information entry. Its `addr` identifies it, and is null for no entry."""
SourceKey: TypeAlias = tuple[int, int, int]
"""The id of an inlined call, then the `file` and `line` of a `pd_source_line`."""


def _text(pointer: "_core.Pointer[bytes]") -> str | None:
    return (decode_text(ffi.string(pointer)) or None) if pointer else None


def path_parts(file: int) -> tuple[str | None, str | None, str | None]:
    """For the `file` of a `pd_source_line`: the compilation's directory, its own directory and its name."""
    parts = ffi.cast("pd_source_file *", file)
    return _text(parts.compilation), _text(parts.directory), _text(parts.name)


class Coverage:
    """See `pd_coverage`."""

    NO_UNIT: Final = lib.PD_NO_UNIT
    SKELETON_UNIT: Final = lib.PD_SKELETON_UNIT
    WHOLE_UNIT: Final = lib.PD_WHOLE_UNIT


class Dwarf:
    """A `Dwarf *`. If it has a `path`, libdw looks for split files beside that too."""

    def __init__(self, native: "_core.Dwarf", path: str | None = None) -> None:
        self.native, self.path = native, path
        self.folder = ffi.NULL if path is None else ffi.new("char[]", os.fsencode(os.path.dirname(path)))
        self.line_sections = ffi.new("pd_line_sections *")
        self.owners: Sequence[object] = ()
        """The objects that own the memory which libdw reads, held to keep it valid."""

    @classmethod
    def from_descriptor(cls, fd: int, path: str) -> Self | None:
        """Reads an open file, which may be closed afterwards. None if it has no DWARF."""
        native = without_gil(lib.dwarf_begin)(fd, lib.DWARF_C_READ)
        if not native:
            return None
        lib.elf_cntl(lib.dwarf_getelf(native), lib.ELF_C_FDDONE)
        return cls(ffi.gc(native, lib.dwarf_end), path)

    @property
    def is_split(self) -> bool:
        """Whether some unit keeps its entries in a .dwo or .dwp file."""
        return lib.pd_dwarf_is_split(self.native)

    def skeletons(self) -> Iterator[tuple[str, str, bool]]:
        """For each such unit, its compilation's directory, its .dwo's name and whether libdw found it."""
        skeleton = ffi.new("pd_skeleton *")
        while lib.pd_dwarf_next_skeleton(self.native, self.folder, skeleton):
            texts = skeleton.directory, skeleton.name
            directory, name = (os.fsdecode(ffi.string(text)) if text else "" for text in texts)
            yield directory, name, skeleton.is_found

    def set_dwz(self, dwz: "_core.Dwarf | None") -> None:
        """Gives libdw the dwz file. Given None, libdw does not look for one either."""
        lib.pd_dwarf_set_dwz(self.native, dwz or ffi.NULL)

    def find_line_sections(self, names: Sequence[str], *, is_big_endian: bool) -> None:
        """`names` are those of all the file's sections. libdw has expanded any that were compressed."""
        found, elf = self.line_sections, lib.dwarf_getelf(self.native)
        found.is_big_endian = is_big_endian
        wanted = {"debug_line": found.line, "debug_line_str": found.line_str, "debug_str": found.str}
        for number, name in enumerate(names):
            if (section := wanted.get(name.lstrip(".z"))) and not section.size:
                data = lib.elf_getdata(lib.elf_getscn(elf, number), ffi.NULL)
                if data and data.d_buf:
                    section.bytes, section.size = ffi.cast("uint8_t *", data.d_buf), data.d_size

    def source_name(self, address: int) -> str | None:
        """The name of the function, outside any namespace, that holds an address."""
        name = lib.pd_source_name(self.native, address)
        return decode_text(ffi.string(name)) if name else None


class DwarfIndex:
    """A `pd_source_index` and a `pd_scope_index`, which look up only what the flags ask for."""

    def __init__(self, dwarf: Dwarf, *, inline: bool, lines: bool) -> None:
        self._dwarf = dwarf
        self._inline = inline
        self._lines = lines
        index = without_gil(lib.pd_source_create)(dwarf.native, dwarf.folder, dwarf.line_sections[0])
        self._index = ffi.gc(enough_memory(index), lib.pd_source_destroy)
        self._scopes = ffi.gc(enough_memory(lib.pd_scopes_create()), lib.pd_scopes_destroy)

    def find(self, addresses: Sequence[int], is_code: bytes) -> list[SourceKey]:
        """The innermost inlined call and the line at each address. Zero stands for none."""
        count = len(addresses)
        call_ids = ffi.new("uint32_t[]", count)
        rows = ffi.new("pd_source_line[]", count) if self._lines else ffi.NULL
        packed = ffi.from_buffer("uint64_t[]", array("Q", addresses))
        flags = ffi.from_buffer("uint8_t[]", is_code)
        without_gil(lib.pd_source_find)(
            self._index, packed, flags, count, call_ids if self._inline else ffi.NULL, rows
        )
        words = iter(ffi.unpack(ffi.cast("uintptr_t *", rows), 2 * count)) if self._lines else repeat(0)
        return list(zip(ffi.unpack(call_ids, count), words, words, strict=False))

    def host(self, address: int) -> Entry:
        """The function at an address, if `find` has anything to say of it."""
        return lib.pd_source_host(self._index, address, not self._lines)

    def coverage(self, address: int) -> int:
        return lib.pd_source_coverage(self._index, address)

    def call(self, call_id: int) -> "_core.pd_inlined_call":
        """An inlined call that `find` gave, or the caller of one. Its `site` is zero without `lines`."""
        return lib.pd_source_call(self._index, call_id, self._lines)

    def declaration(self, entry: Entry) -> "tuple[str | None, str | None, _core.pd_declaration]":
        """An entry's linkage name, its plain name, and the rest of its declaration."""
        found = lib.pd_scopes_declaration(self._scopes, entry)
        return _text(found.linkage_name), _text(found.name), found
