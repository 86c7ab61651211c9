"""Bounds-checked reading of the fields of a header or a feature section."""

import struct
import sys
from array import array

from pydwfl.model import STRUCT_PREFIX, ByteOrder
from pydwfl.perf.format.records import before_nul


class MalformedError(Exception):
    """A structure does not fit in its bytes. Never leaves the reader."""


class Cursor:
    def __init__(self, data: bytes, byte_order: ByteOrder, position: int = 0) -> None:
        self._data = data
        self._byte_order = byte_order
        self._position = position

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise MalformedError
        self._position += size
        return self._data[self._position - size : self._position]

    def numbers(self, layout: str) -> tuple[int, ...]:
        """The fields that `layout` describes in the struct module's letters."""
        layout = STRUCT_PREFIX[self._byte_order] + layout
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def u32(self) -> int:
        return int.from_bytes(self.take(4), self._byte_order)

    def u64(self) -> int:
        return int.from_bytes(self.take(8), self._byte_order)

    def words(self, count: int) -> "array[int]":
        words = array("Q", self.take(8 * count))
        if self._byte_order != sys.byteorder:
            words.byteswap()
        return words

    def padded_string(self) -> bytes:
        """A length, then that many bytes, padded with NULs."""
        return before_nul(self.take(self.u32()))

    def c_string(self) -> bytes:
        end = self._data.find(b"\0", self._position)
        if end < 0:
            raise MalformedError
        return self.take(end + 1 - self._position)[:-1]
