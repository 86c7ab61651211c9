"""Owns a `Dwfl *` and everything that libdw borrows for as long as it lives."""

import weakref

from pydwfl.elf.file import Elf
from pydwfl.errors import InputError, LibraryError
from pydwfl.libdw.attachment import Attachment, Callbacks
from pydwfl.libdw.library import take_error
from pydwfl.model import ByteOrder
from pydwfl.native.untyped import CData, ffi, lib


def _end(dwfl: CData, borrowed: list[Elf]) -> None:
    lib.dwfl_end(dwfl)
    borrowed.clear()


class Session:
    """The unguarded core of `Dwfl`, which the rest of pydwfl uses directly. Ends when collected."""

    def __init__(self, *, system_debug_files: bool) -> None:
        handle = lib.pd_dwfl_begin(system_debug_files)
        if not handle:
            raise LibraryError(f"dwfl_begin: {take_error()}")
        self.handle = ffi.cast("Dwfl *", handle)  # a second object, whose death ends the first
        self._borrowed: list[Elf] = []
        # Not ffi.gc: in a garbage cycle, that could free the files before the Dwfl that points into them.
        self._finalizer = weakref.finalize(self.handle, _end, handle, self._borrowed)
        self._finalizer.atexit = False  # a daemon thread may still be inside libdw

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def report(self, elf: Elf, bias: int = 0) -> CData:
        """Reports an open file as a module, without giving libdw a descriptor to hold."""
        self._borrowed.append(elf)
        start, end = ((address + bias) % (1 << 64) for address in elf.span)
        reference = lib.elf_begin(-1, lib.ELF_C_READ, elf.handle)
        module = lib.pd_dwfl_report_open_elf(self.handle, b"module", reference, start, end)
        if not module:
            raise InputError(f"{elf.name}: {take_error()}")
        return module

    def attach(
        self, callbacks: Callbacks, machine: int, address_size: int, byte_order: ByteOrder
    ) -> Attachment:
        attachment = Attachment(self.handle, callbacks, machine, address_size, byte_order)
        self._borrowed.append(attachment.header)
        return attachment

    def end(self) -> None:
        self._finalizer()
