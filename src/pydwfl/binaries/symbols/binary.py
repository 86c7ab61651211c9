"""One ELF file, opened once and shared by every process that maps it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from pydwfl.binaries.symbols.index import SymbolIndex
from pydwfl.elf.file import PT_NOTE, SHF_COMPRESSED, Elf, Section
from pydwfl.elf.symbols import SymbolTable, dynamic_table, full_table, mini_debug_file
from pydwfl.errors import InputError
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


def _is_compressed(section: Section) -> bool:
    return bool(section.flags & SHF_COMPRESSED) or section.name.startswith(".zdebug")


def _partial_tables(elf: Elf, mini_file: Elf | None) -> list[SymbolTable]:
    exports, rest = dynamic_table(elf), full_table(mini_file) if mini_file else None
    if exports and rest:
        return [exports._replace(exports_only=False), rest]
    return [table for table in (exports, rest) if table]


class Binary:
    """A file and its Dwfl, in which it lies at bias 0. Unwinding, names and lines all use that Dwfl.

    A separate debug file and a dwz file are Binaries of their own.
    """

    def __init__(self, elf: Elf, find_debug_file: RelatedFile, find_dwz_file: RelatedFile) -> None:
        self.elf = elf
        elf.list_cfi_index_first()
        self.session = Session()
        self.module = self.session.report(elf)
        self._find_debug_file = find_debug_file
        self._find_dwz_file = find_dwz_file
        self.other_copies: Callable[[], Iterable[str]] = tuple
        """Gives more paths at which this build may lie, with its split DWARF files beside it."""

    @cached_property
    def debug_file(self) -> "Binary | None":
        return self._find_debug_file(self)

    @cached_property
    def dwz_file(self) -> "Binary | None":
        """The file that this one's `.gnu_debugaltlink` or `.debug_sup` names."""
        return self._find_dwz_file(self)

    def holder_of(self, section: str) -> "Binary | None":
        """This file if it has the section, else its debug file if that does."""
        if self.elf.has_section(section):
            return self
        debug_file = self.debug_file
        return debug_file if debug_file and debug_file.elf.has_section(section) else None

    @cached_property
    def _mini_debug_file(self) -> Elf | None:
        return mini_debug_file(self.elf)

    @cached_property
    def debug_frame_holder(self) -> "Binary | None":
        """The file that has this one's .debug_frame: itself, its debug file or its MiniDebugInfo."""
        if holder := self.holder_of(".debug_frame"):
            return holder
        elf = self._mini_debug_file
        table = elf.section(".debug_frame") if elf else None
        # Compressed once more, it could claim any size.
        if elf and table and elf.arch is self.elf.arch and not any(map(_is_compressed, elf.sections)):
            with suppress(InputError):
                return Binary(elf, lambda _: None, lambda _: None)
        return None

    @cached_property
    def full_table(self) -> SymbolTable | None:
        """This file's .symtab, or else its debug file's."""
        return full_table(self.elf) or (full_table(self.debug_file.elf) if self.debug_file else None)

    @cached_property
    def symbols(self) -> SymbolIndex:
        if self.full_table:
            return SymbolIndex(self.elf, [self.full_table])
        return SymbolIndex(self.elf, _partial_tables(self.elf, self._mini_debug_file), self.go_table)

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
            for s in self.elf.code_segments
        ]
        overlap, segment = max(overlaps, default=(0, None))
        if segment is None or overlap <= 0:
            return None
        return start - offset + segment.offset - segment.address
