"""One ELF file, opened once and shared by every process that maps it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from pydwfl.binaries.symbols.index import SymbolIndex
from pydwfl.elf.file import PF_X, PT_NOTE, Elf
from pydwfl.elf.symbols import SymbolTable, full_table
from pydwfl.libdw.session import Session
from pydwfl.tables import cached_property

if TYPE_CHECKING:
    from pydwfl.elf.pclntab import GoTable
    from pydwfl.native._core import Dwarf_CFI

RelatedFile: TypeAlias = "Callable[[Binary], Binary | None]"


def has_go(elf: Elf) -> bool:
    if elf.sections:
        return any(map(elf.section, (".go.buildinfo", ".gopclntab", ".note.go.buildid")))
    notes = next((segment for segment in elf.segments if segment.type == PT_NOTE), None)
    return bool(notes and elf.slice(notes.offset + 12, 4) == b"Go\0\0")  # the first one's owner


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
    def full_table(self) -> SymbolTable | None:
        """This file's .symtab, or else its debug file's."""
        return full_table(self.elf) or (full_table(self.debug_file.elf) if self.debug_file else None)

    @cached_property
    def symbols(self) -> SymbolIndex:
        return SymbolIndex(self.elf, self.full_table, None if self.full_table else self.go_table)

    @cached_property
    def go_table(self) -> "GoTable | None":
        if not has_go(self.elf):
            return None
        from pydwfl.elf.pclntab import find_table

        return find_table(self.elf)

    @cached_property
    def eh_frame(self) -> "Dwarf_CFI":
        """Null if the file has none."""
        return self.module.eh_frame()

    @cached_property
    def debug_frame(self) -> "Dwarf_CFI":
        """Null if this very file has none: its debug file is not consulted."""
        return self.module.debug_frame()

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
