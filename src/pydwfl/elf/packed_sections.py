"""Expands compressed debug sections ahead of libdw.

libdw reads zstd only from 0.189 on, and only in some builds. It also takes three times as long over zlib,
partly because it expands sections that neither inline frames nor lines need.
"""

from contextlib import suppress
from io import BufferedReader, BytesIO
from itertools import starmap

from pydwfl.compression import decompressed
from pydwfl.elf.file import SHF_ALLOC, SHF_COMPRESSED, SHT_NOBITS, SHT_NOTE, Elf, Section
from pydwfl.errors import InputError

_ZLIB, _ZSTD = 1, 2
_UNREAD = (".debug_loc", ".debug_mac", ".debug_pub", ".debug_gnu_pub", ".debug_names", ".debug_frame")


def with_sections_expanded(elf: Elf, lines: bool = True) -> Elf | None:
    """A copy of the file's headers and unloaded sections, with the compressed ones expanded.

    None if no section is compressed, or one is damaged. The caller has checked the sizes that they claim.
    """
    header = elf.layout("I4xWW" if elf.address_size == 8 else "IWW")
    sections = {n: s for n, s in enumerate(elf.sections) if s.offset + s.size <= len(elf.data)}
    packed = {n: s for n, s in sections.items() if s.flags & SHF_COMPRESSED and s.size >= header.size}
    if not packed:
        return None
    import mmap

    # Pages that are never written take no memory.
    image = memoryview(mmap.mmap(-1, len(elf.data), mmap.MAP_PRIVATE))

    segment_table, table, segment_size, segment_count = elf.layout("24xWWW6xHH").unpack_from(elf.data)[1:]
    entry = elf.layout("IIWWWWIIWW")
    areas = [(0, 64), (segment_table, segment_size * segment_count), (table, entry.size * len(elf.sections))]
    areas += [(s.offset, s.size) for n, s in sections.items() if n not in packed and _is_copied(s)]
    for offset, size in areas:
        contents = elf.slice(offset, size)
        image[offset : offset + len(contents)] = contents

    plain = {}
    for number, section in packed.items():
        name, kind, flags, address, offset, _, *rest = entry.unpack_from(image, table + number * entry.size)
        form = header.unpack_from(elf.data, section.offset)[:2]
        is_unread = section.name.startswith(_UNREAD) or (section.name == ".debug_line" and not lines)
        expanded = b"" if is_unread else _expanded(elf, section, header.size, *form)
        if expanded is None:
            return None
        if expanded:
            plain[number] = expanded
        place = flags & ~SHF_COMPRESSED, address, offset, section.size
        entry.pack_into(
            image, table + number * entry.size, name, kind if expanded else SHT_NOBITS, *place, *rest
        )
    result = Elf.from_memory(image, elf.name)
    result.list_cfi_index_first()
    return result if all(starmap(result.substitute, plain.items())) else None


def _is_copied(section: Section) -> bool:
    return section.type == SHT_NOTE or (section.type != SHT_NOBITS and not section.flags & SHF_ALLOC)


def _expanded(
    elf: Elf, section: Section, header_size: int, method: int, size: int
) -> bytes | bytearray | None:
    packed = memoryview(elf.data)[section.offset + header_size : section.offset + section.size]
    try:
        if method == _ZLIB:
            return _inflated(packed, size) if size else b""
        with decompressed(BufferedReader(BytesIO(packed)), elf.name) as contents:
            return contents.read(size) if method == _ZSTD else None
    except InputError:
        return None


def _inflated(packed: memoryview, size: int) -> bytes | bytearray | None:
    """Expands zlib data with libdeflate, or with the slower zlib where that is not installed."""
    try:
        import deflate
    except ImportError:
        import zlib

        with suppress(zlib.error):
            inflater = zlib.decompressobj()
            plain = inflater.decompress(packed, size + 1)
            return plain if inflater.eof and len(plain) <= size else None
    else:
        with suppress(deflate.DeflateError):
            return deflate.zlib_decompress(packed, size)
    return None
