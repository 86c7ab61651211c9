"""Where an ELF file keeps its symbols: .symtab, .dynsym and MiniDebugInfo."""

from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.elf.file import PT_DYNAMIC, Elf, Section
from pydwfl.errors import InputError
from pydwfl.native.symbols.tables import SymbolColumns, decode, name_offset

STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC = 0, 2, 10
DT_NEEDED, DT_SONAME = 1, 14

_SHT_SYMTAB, _SHT_DYNSYM, _SHT_GNU_VERSYM = 2, 11, 0x6FFFFFFF
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 4, 5, 6, 10
_DT_GNU_HASH, _DT_VERSYM = 0x6FFFFEF5, 0x6FFFFFF0
_LARGEST_MINI_DEBUG_INFO = 256 << 20
_LONGEST_NAME = 4096
_NOTHING = memoryview(b"")


class SymbolTable(NamedTuple):
    """A symbol table and its strings, as views of a file that `owner` keeps valid."""

    owner: Elf
    entries: memoryview
    names: memoryview
    versions: memoryview = _NOTHING
    exports_only: bool = False

    def columns(self) -> SymbolColumns:
        """Decodes every entry. To name addresses, use a `SymbolIndex` instead."""
        return decode(self.entries, self.owner.address_size, self.owner.byte_order)

    def name_at(self, offset: int) -> bytes:
        """The name at an offset in the string table."""
        return bytes(self.names[offset : offset + _LONGEST_NAME]).partition(b"\0")[0]

    def name_of(self, number: int) -> bytes:
        """The name of one entry; empty if the table has no such entry."""
        elf = self.owner
        if number >= len(self.entries) // symbol_size(elf):
            return b""
        return self.name_at(name_offset(self.entries, number, elf.address_size, elf.byte_order))

    def value_of(self, name: str) -> int | None:
        """The value of the first symbol of that name. Each call scans the table."""
        key, names = name.encode() + b"\0", bytes(self.names)
        if key not in names:
            return None
        columns = self.columns()
        entries = zip(columns.name, columns.value, strict=True)
        return next((value for offset, value in entries if names.startswith(key, offset)), None)


def contents(elf: Elf, section: Section) -> memoryview:
    """As much of a section as the file holds, without copying it."""
    return memoryview(elf.data)[section.offset : section.offset + section.size]


def dynamic_tags(elf: Elf) -> dict[int, int]:
    """The entries of the dynamic segment."""
    return dict(_dynamic_entries(elf))


def dynamic_names(elf: Elf, tag: int) -> list[bytes]:
    """The string of each entry with that tag."""
    entries = list(_dynamic_entries(elf))
    names = _loaded(elf, dict(entries).get(_DT_STRTAB, -1))
    return [bytes(names[at : at + _LONGEST_NAME]).partition(b"\0")[0] for kind, at in entries if kind == tag]


def _dynamic_entries(elf: Elf) -> Iterator[tuple[int, int]]:
    entry = elf.layout("WW")
    if segment := next((s for s in elf.segments if s.type == PT_DYNAMIC), None):
        area = memoryview(elf.data)[segment.offset : segment.offset + segment.file_size]
        for tag, value in entry.iter_unpack(whole_entries(area, entry.size)):
            if not tag:
                break
            yield tag, value


def symbol_size(elf: Elf) -> int:
    return 24 if elf.address_size == 8 else 16


def full_table(elf: Elf) -> SymbolTable | None:
    """The .symtab, which lists local functions too."""
    return _section_table(elf, _SHT_SYMTAB)


def dynamic_table(elf: Elf) -> SymbolTable | None:
    """The .dynsym, found as the loader finds it if no section header describes it."""
    if table := _section_table(elf, _SHT_DYNSYM):
        versions = next((contents(elf, s) for s in elf.sections if s.type == _SHT_GNU_VERSYM), _NOTHING)
        return table._replace(versions=versions, exports_only=True)
    tags = dynamic_tags(elf)
    if not {_DT_SYMTAB, _DT_STRTAB, _DT_STRSZ} <= tags.keys():
        return None
    return SymbolTable(
        elf,
        _loaded(elf, tags[_DT_SYMTAB])[: _count_dynamic_symbols(elf, tags) * symbol_size(elf)],
        _loaded(elf, tags[_DT_STRTAB])[: tags[_DT_STRSZ]],
        _loaded(elf, tags[_DT_VERSYM]) if _DT_VERSYM in tags else _NOTHING,
        exports_only=True,
    )


def mini_debug_file(elf: Elf) -> Elf | None:
    """The xz-compressed file in .gnu_debugdata: the symbols that .dynsym lacks, and on Android CFI too."""
    section = elf.section(".gnu_debugdata")
    if section is None:
        return None
    try:
        import lzma
    except ImportError:  # an optional part of a Python build
        return None
    try:
        decompressor = lzma.LZMADecompressor(memlimit=_LARGEST_MINI_DEBUG_INFO)
        image = decompressor.decompress(contents(elf, section), _LARGEST_MINI_DEBUG_INFO)
        return Elf.from_bytes(image, elf.name)
    except (lzma.LZMAError, InputError):
        return None


def _section_table(elf: Elf, kind: int) -> SymbolTable | None:
    for section in elf.sections:
        if section.type == kind and section.link < len(elf.sections):
            entries, names = contents(elf, section), contents(elf, elf.sections[section.link])
            if len(entries) > symbol_size(elf) and names:
                return SymbolTable(elf, entries, names)
    return None


def _loaded(elf: Elf, address: int) -> memoryview:
    """The file from an ELF address on."""
    offset = elf.file_offset(address)
    return _NOTHING if offset is None else memoryview(elf.data)[offset:]


def whole_entries(area: memoryview, size: int) -> memoryview:
    """The area without a last entry that is cut off."""
    return area[: len(area) - len(area) % size]


def _count_dynamic_symbols(elf: Elf, tags: dict[int, int]) -> int:
    """The number of .dynsym entries. No dynamic tag holds it; only the hash tables imply it."""
    word = elf.layout("I")

    def words(area: memoryview) -> list[int]:
        return [value for (value,) in word.iter_unpack(whole_entries(area, 4))]

    if _DT_GNU_HASH in tags and len(table := _loaded(elf, tags[_DT_GNU_HASH])) >= 16:
        bucket_count, first_hashed, filter_size = words(table[:12])
        buckets = table[16 + filter_size * elf.address_size :]
        last_chain = max(words(buckets[: 4 * bucket_count]), default=0)
        if last_chain < first_hashed:
            return first_hashed
        chain = whole_entries(buckets[4 * (bucket_count + last_chain - first_hashed) :], 4)
        ends = (count for count, (code,) in enumerate(word.iter_unpack(chain), last_chain + 1) if code & 1)
        return next(ends, 0)
    if _DT_HASH in tags and len(header := words(_loaded(elf, tags[_DT_HASH])[:16])) == 4:
        # There is at least one bucket, so a leading zero is the high half of a 64-bit entry.
        return header[1] if header[0] else header[3]
    return 0
