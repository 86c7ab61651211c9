"""Finds the files of a core that does not list them, as qemu-user's do not, in the loader's own list."""

from collections.abc import Iterator

from pydwfl.elf.core import AT_BASE, LinkMapEntry
from pydwfl.elf.file import ET_EXEC, PF_W, PF_X, PT_DYNAMIC, Elf, Segment
from pydwfl.live.core.file import CoreFile

_LOADER_SPAN = 4 << 20
_LOADER_SEGMENTS = 8
_MOST_COMPARED_BYTES = 1 << 20


def link_map(core: CoreFile, program: Elf | None) -> list[LinkMapEntry]:
    """The loaded objects, the program first; none for a static program.

    The usual way in, DT_DEBUG, needs the program's headers and is not on every CPU, so it comes last. The
    loader's entry for itself is in its own data and starts with its address, so that is looked for first.
    """
    for address in _candidates(core):
        link = core.link_at(address)
        previous = link and core.link_at(link.previous)
        if link and previous and previous.next == address and 0 < link.dynamic - link.bias < _LOADER_SPAN:
            earlier = core.follow_links(link.previous, "previous")
            return [*reversed(earlier), *core.follow_links(address, "next")]
    return next(filter(None, (core.follow_links(head, "next") for head in core.link_map_heads(program))), [])


def matches_loaded_data(core: CoreFile, elf: Elf, bias: int, link: LinkMapEntry | None) -> bool:
    """Whether the data that loading leaves alone is the same in file and core. Used without a build id."""
    dynamic = next((segment for segment in elf.segments if segment.type == PT_DYNAMIC), None)
    if elf.type == ET_EXEC and bias:
        return False
    if link and (
        dynamic is None
        or (link.bias, link.dynamic) != (bias, (dynamic.address + bias) % _address_limit(core))
    ):
        return False
    if dynamic:
        # Its entries tell where .fini and the tables are. Loaders add the bias to some, and fill in zeroes.
        pairs = _word_pairs(core, elf, bias, dynamic)
        return all(
            not stored or found in (stored, (stored + bias) % _address_limit(core)) for stored, found in pairs
        )
    code = [range(s.address, s.address + s.memory_size) for s in elf.loads if s.flags & PF_X]
    pointers_kept = [
        stored == found
        for segment in elf.loads
        if segment.flags & PF_W
        for stored, found in _word_pairs(core, elf, bias, segment)
        if any(stored in addresses for addresses in code)
    ]
    return 2 * sum(pointers_kept) >= len(pointers_kept)


def _address_limit(core: CoreFile) -> int:
    return 1 << 8 * core.arch.address_size


def _word_pairs(core: CoreFile, elf: Elf, bias: int, segment: Segment) -> Iterator[tuple[int, int]]:
    stored = elf.slice(segment.offset, min(segment.file_size, _MOST_COMPARED_BYTES))
    found = core.read(segment.address + bias, len(stored)) or b""
    return zip(core.words(stored), core.words(found), strict=False)


def _candidates(core: CoreFile) -> Iterator[int]:
    """Without AT_BASE, the loader may start at any file's code, or at the segment before that."""
    segments, known = core.segments, core.auxv.get(AT_BASE)
    for index, first in enumerate(segments):
        base = first.address
        is_near_code = any(s.flags & (PF_X | PF_W) == PF_X for s in segments[index : index + 2])
        if not (base == known if known else is_near_code):
            continue
        base_bytes = core.elf.layout("W").pack(base)
        for segment in segments[index : index + _LOADER_SEGMENTS]:
            if segment.flags & PF_W and segment.address - base < _LOADER_SPAN:
                data = core.read_up_to(segment.address, base + _LOADER_SPAN - segment.address)
                position = -1
                while (position := data.find(base_bytes, position + 1)) >= 0:
                    yield segment.address + position
