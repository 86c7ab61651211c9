"""The code that each FDE of a CFI table covers."""

from array import array

from pydwfl.libdw.cfi_guard import Table
from pydwfl.native import ffi, lib


class CfiFunctions:
    def __init__(self, table: Table) -> None:
        arguments = table.bytes, table.size, table.format, table.address
        self._sorted = ffi.new("pd_cfi_function[]", lib.pd_cfi_functions(*arguments, ffi.NULL))
        lib.pd_cfi_functions(*arguments, self._sorted)

    def starts(self, addresses: list[int]) -> list[int]:
        """For each address, the start of the FDE that covers it, or 0."""
        count = len(addresses)
        packed, starts = ffi.from_buffer("uint64_t[]", array("Q", addresses)), ffi.new("uint64_t[]", count)
        lib.pd_cfi_starts(self._sorted, len(self._sorted), packed, count, starts)
        return ffi.unpack(starts, count)
