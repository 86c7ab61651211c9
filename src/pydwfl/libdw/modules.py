"""The files reported to a `Dwfl`, and the checks that libdw leaves to its caller."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pydwfl.elf.file import ET_DYN, ET_EXEC, Elf, open_regular_file
from pydwfl.errors import InputError, UsageError
from pydwfl.libdw import cfi_guard
from pydwfl.libdw.library import take_error
from pydwfl.libdw.session import Session, SessionModule
from pydwfl.model import ByteOrder
from pydwfl.native import ffi, lib
from pydwfl.native.dwfl.libelf import ElfHandle

# Quoted where used: `from __future__ import annotations` would make each NamedTuple slow to define.
if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl_Module

_ET_REL = 1
_ADDRESSES = 1 << 64
_GAP = 0x10000  # between the modules that we place

ElfKind: TypeAlias = tuple[int, int, ByteOrder]
"""ELF machine, address size and byte order."""


class Module(NamedTuple):
    """A reported file. It occupies `start` up to `end`, and run-time address = ELF address + `bias`."""

    path: str
    start: int
    end: int
    bias: int
    build_id: str | None


class ReportedFile(NamedTuple):
    module: Module
    elf: Elf

    @property
    def kind(self) -> ElfKind:
        return self.elf.machine, self.elf.address_size, self.elf.byte_order


class Modules:
    """The modules of one session. The caller serialises calls and keeps the session open."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._reported: dict[Dwfl_Module, ReportedFile] = {}
        self._defused: set[Dwfl_Module] = set()
        self._libdw_placed_all = True

    @property
    def first(self) -> ReportedFile | None:
        return next(iter(self._reported.values()), None)

    def report_elf(self, path: str, bias: int) -> Module:
        elf = Elf.open(path)
        if not _is_linked(elf):
            raise InputError(f"{path}: not an executable or a shared library")
        return self._place(elf, bias)

    def report_offline(self, path: str) -> Module:
        elf = Elf.open(path)
        if not _is_linked(elf) and elf.type != _ET_REL:
            raise InputError(f"{path}: not an executable, a shared library or an object file")
        if elf.type == ET_EXEC:
            return self._place(elf, 0)
        if self._libdw_placed_all:
            return self._report(
                elf, lambda name, fd: lib.dwfl_report_offline(self._session.handle, name, name, fd)
            )
        # libdw would choose its address with no regard to the modules that it did not place itself.
        highest = max(reported.module.end for reported in self._reported.values())
        return self._place(elf, (highest + 2 * _GAP) & -_GAP)

    def reason_to_stop(self, address: int, kind: ElfKind) -> str | None:
        """Why libdw must not take a step from `address` in a target of that CPU."""
        handle = lib.dwfl_addrmodule(self._session.handle, address)
        reported = self._reported.get(handle)
        if reported is None:
            return None
        path = reported.module.path
        if reported.elf.was_overwritten:  # libdw maps it, and reading what was cut off would raise SIGBUS
            return f"{path} was overwritten after it was reported"
        if reported.kind != kind:
            return f"{path} is for another CPU than the one attached"
        if handle not in self._defused:
            _defuse(handle, path)
            self._defused.add(handle)
        if self._session.row_is_fatal(address):
            return f"the CFI in {path} uses an operator that libdw cannot evaluate safely"
        return None

    def _place(self, elf: Elf, bias: int) -> Module:
        # libdw accepts a repeated or overlapping module, and then loses sight of one of the two.
        start, end = ((address + bias) % _ADDRESSES for address in elf.span)
        if end < start or bias >= _ADDRESSES:
            raise UsageError(f"with bias {bias:#x}, {elf.name} would run past the end of the address space")
        for module, _ in self._reported.values():
            if (module.path, module.bias, module.build_id) == (elf.name, bias, elf.build_id):
                return module
            if start < module.end and module.start < end:
                raise UsageError(f"with bias {bias:#x}, {elf.name} would overlap {module.path}")
        dwfl = self._session.handle
        if elf.type == ET_EXEC and bias:  # dwfl_report_elf would ignore the bias
            module = self._remember(elf, self._session.report(elf, bias).handle)
        else:
            module = self._report(elf, lambda name, fd: lib.dwfl_report_elf(dwfl, name, name, fd, bias, True))
        self._libdw_placed_all = False
        return module

    def _report(self, elf: Elf, report: "Callable[[bytes, int], Dwfl_Module]") -> Module:
        fd = open_regular_file(elf.name)
        handle = report(os.fsencode(elf.name), fd)
        if not handle:
            os.close(fd)  # libdw owns it only on success
            raise InputError(f"{elf.name}: {take_error()}")
        return self._remember(elf, handle)

    def _remember(self, elf: Elf, handle: "Dwfl_Module") -> Module:
        start, end, bias = (ffi.new("Dwarf_Addr *") for _ in range(3))
        lib.dwfl_module_info(handle, ffi.NULL, start, end, *[ffi.NULL] * 4)
        lib.dwfl_module_getelf(handle, bias)
        module = Module(elf.name, start[0], end[0], bias[0], elf.build_id)
        self._reported[handle] = ReportedFile(module, elf)
        return module


def _is_linked(elf: Elf) -> bool:
    start, end = elf.span
    return elf.type in (ET_EXEC, ET_DYN) and start < end


def _defuse(handle: "Dwfl_Module", path: str) -> None:
    """Makes the CFI safe in libdw's own copy of the file, which is the one that it reads."""
    if native := lib.dwfl_module_getelf(handle, ffi.new("Dwarf_Addr *")):
        elf = Elf(ElfHandle(lib.elf_begin(-1, lib.ELF_C_READ, native)), path)
        cfi_guard.defuse_eh_frame(elf)
        if elf.has_section(".debug_frame"):
            SessionModule(handle, elf).debug_frame()
