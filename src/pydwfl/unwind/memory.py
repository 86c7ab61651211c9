"""The unwound process's memory, as a walk reads it."""

from typing import Protocol, runtime_checkable

from pydwfl.errors import UsageError, checked_word
from pydwfl.model import Buffer


@runtime_checkable
class Memory(Protocol):
    """What `Unwinder.unwind` reads a stack from."""

    def read(self, address: int, size: int, /) -> bytes | bytearray | memoryview | None:
        """Exactly `size` bytes, or None if they are not to be had."""


class StackCopy:
    """The bytes of a stack from the address `sp` upward. They are used in place, not copied."""

    __slots__ = ("data", "sp")

    def __init__(self, sp: int, data: Buffer) -> None:
        self.sp = checked_word("the stack's address", sp)
        try:
            self.data = memoryview(data).cast("B")
        except TypeError:
            raise UsageError(f"a stack copy must be contiguous bytes, not {type(data).__name__}") from None

    def read(self, address: int, size: int) -> bytes | None:
        offset = address - self.sp
        return bytes(self.data[offset : offset + size]) if 0 <= offset <= len(self.data) - size else None
