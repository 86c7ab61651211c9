"""Sorted ranges of addresses that never overlap."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

from pydwfl.native import enough_memory, ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import pd_mapping


class MappedRange(NamedTuple):
    start: int
    end: int
    offset: int
    key: int
    """The owner's number for what is mapped."""

    @classmethod
    def of(cls, mapping: "pd_mapping") -> Self:
        """A copy, since C may change or free a mapping whenever its space changes."""
        return tuple.__new__(cls, (mapping.start, mapping.end, mapping.offset, mapping.key))


class Space:
    __slots__ = ("native",)

    def __init__(self) -> None:
        self.native = ffi.gc(enough_memory(lib.pd_space_new()), lib.pd_space_free)

    def map(self, start: int, end: int, offset: int, key: int) -> None:
        """Replaces whatever the range overlaps."""
        enough_memory(lib.pd_space_map(self.native, start, end, offset, key))

    def unmap(self, start: int, end: int) -> None:
        enough_memory(lib.pd_space_unmap(self.native, start, end))

    def copy_from(self, other: Self) -> None:
        enough_memory(lib.pd_space_copy(self.native, other.native))

    def find(self, address: int) -> MappedRange | None:
        mapping = lib.pd_space_find(self.native, address)
        return MappedRange.of(mapping) if mapping else None

    def first_in(self, start: int, end: int) -> MappedRange | None:
        """The lowest mapping that overlaps the range."""
        mapping = lib.pd_space_first_in(self.native, start, end)
        return MappedRange.of(mapping) if mapping else None

    def __contains__(self, address: int) -> bool:
        return bool(lib.pd_space_find(self.native, address))

    def __iter__(self) -> Iterator[MappedRange]:
        end = 0
        while mapping := self.first_in(end, (1 << 64) - 1):
            yield mapping
            end = mapping.end
