"""One module of a `Dwfl`: its symbols and lines, and the checks on its files before libdw reads them."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pydwfl.elf.file import Elf
from pydwfl.errors import InputError, UsageError, checked_word
from pydwfl.libdw import cfi_guard
from pydwfl.libdw.gate import Gate, while_open
from pydwfl.libdw.search import build_id_of, module_path, text_of
from pydwfl.model import ByteOrder
from pydwfl.native import ffi, lib, without_gil
from pydwfl.native.dwfl.libelf import ElfHandle
from pydwfl.tables import cached_property

# Quoted where used: `from __future__ import annotations` would make each NamedTuple slow to define.
if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl_Module
    from pydwfl.native._core import Elf as NativeElf

_STACK_FOR_LINES = 192 << 10  # libdw keeps 150 KB of rows and names there

ElfKind: TypeAlias = tuple[int, int, ByteOrder]
"""ELF machine, address size and byte order."""


def kind_of(elf: Elf) -> ElfKind:
    return elf.machine, elf.address_size, elf.byte_order


class ModuleFiles:
    """A `Dwfl_Module *`, whose files are opened on first use. The caller holds the gate."""

    def __init__(self, gate: Gate, handle: "Dwfl_Module") -> None:
        self.gate, self.handle = gate, handle
        self.is_reported = True
        start, end = ffi.new("Dwarf_Addr *"), ffi.new("Dwarf_Addr *")
        self.name = ffi.string(lib.dwfl_module_info(handle, ffi.NULL, start, end, *[ffi.NULL] * 4))
        lib.pd_dwfl_set_userdata(handle, gate.userdata)
        self.start, self.end, self.path = start[0], end[0], module_path(handle)
        self.bias = self.start
        self._has_safe_eh_frame = self._has_safe_dwarf = False

    @cached_property
    def elf(self) -> Elf | None:
        """libdw's own copy of the file, which is the one that it reads; None if there is none."""
        bias = ffi.new("Dwarf_Addr *")
        if not (native := lib.dwfl_module_getelf(self.handle, bias)):
            return None
        self.bias = bias[0]
        return self._watch(native)

    def forget(self) -> None:
        """Call this once libdw has freed the module. A `Module` may be kept for longer."""
        vars(self).pop("elf", None)
        self.gate.search.forget(self.handle)

    @property
    def was_overwritten(self) -> bool:
        return any(elf.was_overwritten for elf in self.gate.search.opened[self.handle])

    def reason_to_stop(self, address: int, kind: ElfKind) -> str | None:
        """Why libdw must not take a step from `address` in a target of that CPU."""
        if self.was_overwritten:
            return f"{self.path} was overwritten after it was reported"
        if self.elf is None:
            return None
        if kind_of(self.elf) != kind:
            return f"{self.path} is for another CPU than the one attached"
        if not self._has_safe_eh_frame:
            cfi_guard.defuse_eh_frame(self.elf)
            self._has_safe_eh_frame = True
        if not lib.pd_dwfl_has_eh_row(self.handle, address):
            self.open_dwarf()
        if self.gate.session.row_is_fatal(address):
            return f"the CFI in {self.path} uses an operator that libdw cannot evaluate safely"
        return None

    def open_dwarf(self) -> None:
        if self._has_safe_dwarf:
            return
        if dwarf := without_gil(lib.dwfl_module_getdwarf)(self.handle, ffi.new("Dwarf_Addr *")):
            if self.handle not in self.gate.search.have_dwz:
                lib.pd_dwarf_set_dwz(dwarf, ffi.NULL)
            cfi_guard.defuse_debug_frame(self._watch(lib.dwarf_getelf(dwarf)))
        self._has_safe_dwarf = True

    def _watch(self, native: "NativeElf") -> Elf:
        handle = ElfHandle(native)
        ffi.gc(handle.native, None)  # borrowed: with a reference left, libdw would not close the file
        handle.guard()
        elf = Elf(handle, self.path)
        self.gate.search.opened[self.handle].append(elf)
        return elf


class _Fields(NamedTuple):
    path: str
    start: int
    end: int
    bias: int
    build_id: str | None


class Module(_Fields):
    """A reported file. It occupies `start` up to `end`, and run-time address = ELF address + `bias`."""

    _files: ModuleFiles

    @classmethod
    def _of(cls, files: ModuleFiles) -> "Module":
        build_id = (files.elf and files.elf.build_id) or build_id_of(files.handle)
        module = cls(files.path, files.start, files.end, files.bias, build_id)
        module._files = files
        return module

    def __getstate__(self) -> None:
        """A copy has the fields alone."""

    @property
    def _gate(self) -> Gate:
        if not hasattr(self, "_files"):
            raise UsageError("this Module is a copy; use the one that its Dwfl gave")
        return self._files.gate

    def _readable_handle(self) -> "Dwfl_Module":
        if not self._files.is_reported:
            raise UsageError(f"{self.path} was unmapped, and is no longer a module of its Dwfl")
        if self._files.was_overwritten:
            raise InputError(f"{self.path} was overwritten after it was reported")
        return self._files.handle

    @while_open
    def addrname(self, address: int) -> str | None:
        """`dwfl_module_addrname`: the symbol at a run-time address, not demangled."""
        address, handle = checked_word("the address", address), self._readable_handle()
        return (
            text_of(lib.dwfl_module_addrname(handle, address)) if self.start <= address < self.end else None
        )

    @while_open
    def getsrc(self, address: int) -> tuple[str, int, int] | None:
        """`dwfl_module_getsrc`: the file, line and column of a run-time address. 0 means unknown."""
        address, handle = checked_word("the address", address), self._readable_handle()
        if lib.pd_stack_room() < _STACK_FOR_LINES:
            raise UsageError("libdw needs 192 KB of stack to read lines; raise threading.stack_size")
        self._files.open_dwarf()
        row, line, column = lib.dwfl_module_getsrc(handle, address), ffi.new("int *"), ffi.new("int *")
        file = text_of(lib.dwfl_lineinfo(row, ffi.NULL, line, column, ffi.NULL, ffi.NULL)) if row else None
        return None if file is None else (file, line[0], column[0])

    @while_open
    def getsymtab(self) -> list[tuple[str, int, int]]:
        """`dwfl_module_getsym_info` for each defined symbol: its name, run-time address and size."""
        handle, symbol, address = self._readable_handle(), ffi.new("GElf_Sym *"), ffi.new("Dwarf_Addr *")
        names = (
            text_of(lib.dwfl_module_getsym_info(handle, index, symbol, address, *[ffi.NULL] * 3))
            for index in range(lib.dwfl_module_getsymtab(handle))
        )
        return [(name, address[0], symbol.st_size) for name in names if name and symbol.st_shndx]
