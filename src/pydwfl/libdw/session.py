"""Owns a `Dwfl *` and everything that libdw borrows for as long as it lives."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from pydwfl.elf.file import Elf
from pydwfl.errors import InputError, LibraryError
from pydwfl.libdw import cfi_guard
from pydwfl.libdw.attachment import Attachment, Callbacks
from pydwfl.libdw.library import take_error
from pydwfl.model import ByteOrder
from pydwfl.native import ffi, lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native._core import Dwarf, Dwarf_CFI, Dwfl, Dwfl_Callbacks, Dwfl_Module


def _end(dwfl: Dwfl, borrowed: list[Elf]) -> None:
    lib.dwfl_end(dwfl)
    borrowed.clear()


class SessionModule:
    """A `Dwfl_Module *` and the copy of the file that libdw reads for it. Valid while the session is open.

    Each table that it returns is null if the file has none. The CFI tables are scanned on every call, to
    make them safe for libdw, so keep the result.
    """

    def __init__(self, handle: Dwfl_Module, elf: Elf) -> None:
        self.handle = handle
        self._elf = elf

    def eh_frame(self) -> Dwarf_CFI:
        cfi_guard.defuse_eh_frame(self._elf)
        return lib.dwfl_module_eh_cfi(self.handle, ffi.new("Dwarf_Addr *"))

    def debug_frame(self) -> Dwarf_CFI:
        table = without_gil(lib.dwfl_module_dwarf_cfi)(self.handle, ffi.new("Dwarf_Addr *"))
        if table:
            cfi_guard.defuse_debug_frame(self._elf)
        return table

    def dwarf(self) -> Dwarf:
        return without_gil(lib.dwfl_module_getdwarf)(self.handle, ffi.new("Dwarf_Addr *"))


class Session:
    """The unguarded core of `Dwfl`, which the rest of pydwfl uses directly. Ends when collected."""

    def __init__(self, callbacks: Dwfl_Callbacks | None = None) -> None:
        """Without `callbacks`, libdw looks for no file."""
        handle = lib.dwfl_begin(callbacks or lib.pd_dwfl_callbacks())
        if not handle:
            raise LibraryError(f"dwfl_begin: {take_error()}")
        self.handle = ffi.cast("Dwfl *", handle)  # a copy to watch: collecting it ends the Dwfl
        self._borrowed: list[Elf] = []
        # Not ffi.gc: in a garbage cycle, that could free the files before the Dwfl that points into them.
        self._finalizer = weakref.finalize(self.handle, _end, handle, self._borrowed)
        self._finalizer.atexit = False  # a daemon thread may still be inside libdw

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def lend(self, elf: Elf) -> None:
        """Keeps a file open until libdw has ended."""
        self._borrowed.append(elf)

    def report(self, elf: Elf) -> SessionModule:
        """Reports an open file as a module, without giving libdw a descriptor to hold."""
        self.lend(elf)
        start, end = elf.span
        reference = lib.elf_begin(-1, lib.ELF_C_READ, elf.handle.native)
        module = lib.pd_dwfl_report_open_elf(self.handle, b"module", reference, start, end)
        if not module:
            raise InputError(f"{elf.name}: {take_error()}")
        return SessionModule(module, elf)

    def row_is_fatal(self, address: int) -> bool:
        """Whether libdw would crash in evaluating the CFI row for `address`."""
        return lib.pd_dwfl_row_is_fatal(self.handle, address)

    def attach(
        self, callbacks: Callbacks, machine: int, address_size: int, byte_order: ByteOrder
    ) -> Attachment:
        attachment = Attachment(self.handle, callbacks, machine, address_size, byte_order)
        self.lend(attachment.header)
        return attachment

    def end(self) -> None:
        self._finalizer()
