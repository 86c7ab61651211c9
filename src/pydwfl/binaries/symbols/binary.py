"""One ELF file, opened once and shared by every process that maps it."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from pydwfl.binaries.symbols.index import SymbolIndex
from pydwfl.elf.file import PF_X, Elf
from pydwfl.libdw import cfi_guard
from pydwfl.libdw.session import Session
from pydwfl.native.untyped import CData, ffi, lib

RelatedFile: TypeAlias = "Callable[[Binary], Binary | None]"


class Binary:
    """A file and its Dwfl, in which it lies at bias 0. Unwinding, names and lines all use that Dwfl.

    A separate debug file and a dwz file are Binaries of their own.
    """

    def __init__(self, elf: Elf, find_debug_file: RelatedFile, find_dwz_file: RelatedFile) -> None:
        self.elf = elf
        elf.list_cfi_index_first()
        self.session = Session(system_debug_files=False)
        self.module = self.session.report(elf)
        self._find_debug_file = find_debug_file
        self._find_dwz_file = find_dwz_file

    @cached_property
    def debug_file(self) -> "Binary | None":
        return self._find_debug_file(self)

    @cached_property
    def dwz_file(self) -> "Binary | None":
        """The file that this one's `.gnu_debugaltlink` names."""
        return self._find_dwz_file(self)

    def holder_of(self, section: str) -> "Binary | None":
        """This file if it has the section, else its debug file if that does."""
        if self.elf.has_section(section):
            return self
        debug_file = self.debug_file
        return debug_file if debug_file and debug_file.elf.has_section(section) else None

    @cached_property
    def symbols(self) -> SymbolIndex:
        return SymbolIndex(self)

    @cached_property
    def eh_frame(self) -> CData:
        """The `Dwarf_CFI *`, which may be null."""
        cfi_guard.defuse_eh_frame(self.elf)
        return lib.dwfl_module_eh_cfi(self.module, ffi.new("Dwarf_Addr *"))

    @cached_property
    def debug_frame(self) -> CData:
        """The `Dwarf_CFI *` of this very file, which may be null."""
        table = lib.dwfl_module_dwarf_cfi(self.module, ffi.new("Dwarf_Addr *"))
        if table:
            cfi_guard.defuse_debug_frame(self.elf)
        return table

    def load_bias(self, start: int, end: int, offset: int) -> int | None:
        """Run-time address minus ELF address, for a mapping of this file's code.

        Linkers differ in where code starts, and lld lets segments share a page of the file, so
        the executable segment that the mapping covers most decides.
        """
        overlaps = [
            (min(s.offset + s.file_size, offset + end - start) - max(s.offset, offset), s)
            for s in self.elf.loads
            if s.flags & PF_X
        ]
        overlap, segment = max(overlaps, default=(0, None))
        if segment is None or overlap <= 0:
            return None
        return start - offset + segment.offset - segment.address
