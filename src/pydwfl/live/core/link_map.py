"""Finds the files of a core that does not list them, as qemu-user's do not, in the loader's own list."""

from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.elf.file import ET_EXEC, PF_W, PF_X, PT_DYNAMIC, Elf, Segment
from pydwfl.live.core.file import AT_BASE, CoreFile

_LOADER_SPAN = 4 << 20
_MOST_COMPARED_BYTES = 1 << 20


class LinkMapEntry(NamedTuple):
    """The public part of a `struct link_map`, which all C libraries share."""

    bias: int
    name: int
    dynamic: int
    next: int
    previous: int


def link_map(core: CoreFile) -> list[LinkMapEntry]:
    """The loaded objects, the program first; none for a static program.

    The usual way in, DT_DEBUG, needs the program's file and is not on every CPU. The loader's
    entry for itself is in its own data and starts with its address, so that is looked for instead.
    """
    for address in _candidates(core):
        link = _link_at(core, address)
        previous = link and _link_at(core, link.previous)
        if link and previous and previous.next == address and 0 < link.dynamic - link.bias < _LOADER_SPAN:
            return [*reversed(_follow(core, link.previous, "previous")), *_follow(core, address, "next")]
    return []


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
    base = core.auxv.get(AT_BASE)
    if not base:
        return
    base_bytes = core.elf.layout("W").pack(base)
    for segment in core.segments:
        if segment.flags & PF_W and 0 <= segment.address - base < _LOADER_SPAN:
            data = core.read_up_to(segment.address, base + _LOADER_SPAN - segment.address)
            position = -1
            while (position := data.find(base_bytes, position + 1)) >= 0:
                yield segment.address + position


def _link_at(core: CoreFile, address: int) -> LinkMapEntry | None:
    data = core.read(address, len(LinkMapEntry._fields) * core.arch.address_size) if address else None
    return LinkMapEntry(*core.words(data)) if data else None


def _follow(core: CoreFile, address: int, direction: str) -> list[LinkMapEntry]:
    found: dict[int, LinkMapEntry] = {}
    while address not in found and (link := _link_at(core, address)):
        found[address] = link
        address = getattr(link, direction)
    return list(found.values())
