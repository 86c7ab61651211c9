"""The modules of a `Dwfl`, and the checks on a report that libdw leaves to its caller."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pydwfl.elf.file import ET_DYN, ET_EXEC, ET_REL, Elf, open_regular_file
from pydwfl.errors import InputError, UsageError
from pydwfl.libdw.core import CoreImage
from pydwfl.libdw.gate import Gate
from pydwfl.libdw.library import take_error
from pydwfl.libdw.module import ElfKind, Module, ModuleFiles
from pydwfl.libdw.process import process_error
from pydwfl.native import ffi, lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl_Module

_ADDRESSES = 1 << 64
_GAP = 0x10000  # between the modules that we place


class Modules:
    """The modules of one session. The caller holds the gate."""

    def __init__(self, gate: Gate) -> None:
        self._gate, self._dwfl = gate, gate.session.handle
        self._files: dict[Dwfl_Module, ModuleFiles] = {}
        self._public: dict[Dwfl_Module, Module] = {}
        self._libdw_placed_all = True

    def __iter__(self) -> Iterator[Module]:
        return map(self._module, list(self._files))

    @property
    def first(self) -> Elf | None:
        return next(filter(None, (files.elf for files in self._files.values())), None)

    def clear(self) -> None:
        for files in self._files.values():
            files.forget()
        self._files, self._public = {}, {}

    def at(self, address: int) -> Module | None:
        files = self._files_at(address)
        return self._module(files.handle) if files else None

    def report_elf(self, path: str, bias: int) -> Module:
        elf = Elf.open(path)
        if not _is_linked(elf):
            raise InputError(f"{path}: not an executable or a shared library")
        return self._place(elf, bias)

    def report_offline(self, path: str) -> Module:
        elf = Elf.open(path)
        if not _is_linked(elf) and elf.type != ET_REL:
            raise InputError(f"{path}: not an executable, a shared library or an object file")
        if elf.type == ET_EXEC:
            return self._place(elf, 0)
        if self._libdw_placed_all:
            return self._report(elf, lambda name, fd: lib.dwfl_report_offline(self._dwfl, name, name, fd))
        # libdw would choose its address with no regard to the modules that it did not place itself.
        highest = max((files.end for files in self._files.values()), default=0)
        return self._place(elf, (highest + 2 * _GAP) & -_GAP)

    def report_process(self, pid: int) -> None:
        """Replaces the modules of an earlier such report. libdw frees those that are gone."""
        pids = self._gate.search.pids
        os.close(_open_maps(pid))  # to fail before anything is dropped
        # Whatever interrupts this, no handle that libdw has freed is left in use.
        earlier = {handle: self._files.pop(handle) for handle in list(pids) if handle in self._files}
        for files in earlier.values():
            files.is_reported = False
        lib.dwfl_report_begin(self._dwfl)
        for files in self._files.values():
            lib.dwfl_report_module(self._dwfl, files.name, files.start, files.end)
        status = without_gil(lib.dwfl_linux_proc_report)(self._dwfl, pid)
        lib.dwfl_report_end(self._dwfl, ffi.NULL, ffi.NULL)
        for handle in self._new_handles():
            self._files[handle] = (
                earlier.pop(handle) if handle in earlier else ModuleFiles(self._gate, handle)
            )
            self._files[handle].is_reported, pids[handle] = True, pid
        for handle, files in earlier.items():
            self._public.pop(handle, None)
            files.forget()
        if status:
            raise process_error(pid, status)

    def report_core(self, core: CoreImage) -> None:
        if self._files or not self._libdw_placed_all:
            raise UsageError("core_file_report must be the first report; make a new Dwfl")
        self._gate.session.lend(core.elf)
        program = os.fsencode(core.executable) if core.executable else ffi.NULL
        status = without_gil(lib.dwfl_core_file_report)(self._dwfl, core.elf.handle.native, program)
        error = take_error()
        for handle in self._new_handles():
            files = self._files[handle] = ModuleFiles(self._gate, handle)
            if core.executable and files.start <= core.entry < files.end:
                self._gate.search.paths[handle] = core.executable
        if status < 0:
            raise InputError(f"{core.elf.name}: {error}")

    def reason_to_stop(self, address: int, kind: ElfKind) -> str | None:
        """Why libdw must not take a step from `address` in a target of that CPU."""
        handle = lib.dwfl_addrmodule(self._dwfl, address)
        if handle and handle not in self._files:
            return f"the report of the module at {address:#x} was interrupted"
        reason = self._files[handle].reason_to_stop(address, kind) if handle else None
        self._gate.raise_from_hooks()
        return reason

    def what_is_missing(self, address: int) -> str | None:
        """Why libdw has no file to read for `address`."""
        if (files := self._files_at(address)) is None:
            return f"no module is reported at {address:#x}; report its file, or check the bias"
        if files.elf is None:
            return f"the file of module {files.path} was not found; give it with find_elf"
        return None

    def _files_at(self, address: int) -> ModuleFiles | None:
        files = self._files.get(lib.dwfl_addrmodule(self._dwfl, address))
        return files if files and files.start <= address < files.end else None  # libdw includes the end

    def _module(self, handle: "Dwfl_Module") -> Module:
        if handle not in self._public:
            self._public[handle] = Module._of(self._files[handle])
            self._gate.raise_from_hooks()
        return self._public[handle]

    def _new_handles(self) -> "list[Dwfl_Module]":
        self._libdw_placed_all = False
        handles = ffi.new("Dwfl_Module *[]", lib.pd_dwfl_modules(self._dwfl, ffi.NULL))
        lib.pd_dwfl_modules(self._dwfl, handles)
        return [handle for handle in handles if handle not in self._files]

    def _place(self, elf: Elf, bias: int) -> Module:
        # libdw accepts a repeated or overlapping module, and then loses sight of one of the two.
        start, end = ((address + bias) % _ADDRESSES for address in elf.span)
        if end < start or bias >= _ADDRESSES:
            raise UsageError(f"with bias {bias:#x}, {elf.name} would run past the end of the address space")
        for files in self._files.values():
            if start < files.end and files.start < end:
                module = self._module(files.handle)
                if (module.path, module.bias, module.build_id) == (elf.name, bias, elf.build_id):
                    return module
                raise UsageError(f"with bias {bias:#x}, {elf.name} would overlap {module.path}")
        dwfl = self._dwfl
        if elf.type == ET_EXEC and bias:  # dwfl_report_elf would ignore the bias
            handle = lib.dwfl_report_module(dwfl, os.fsencode(elf.name), start, end)
            self._gate.search.paths[handle] = elf.name
            module = self._remember(elf, handle)
        else:
            module = self._report(elf, lambda name, fd: lib.dwfl_report_elf(dwfl, name, name, fd, bias, True))
        self._libdw_placed_all = False
        return module

    def _report(self, elf: Elf, report: "Callable[[bytes, int], Dwfl_Module]") -> Module:
        fd = open_regular_file(elf.name)
        handle = report(os.fsencode(elf.name), fd)
        if not handle:
            os.close(fd)  # libdw owns it only on success
        return self._remember(elf, handle)

    def _remember(self, elf: Elf, handle: "Dwfl_Module") -> Module:
        if not handle:
            raise InputError(f"{elf.name}: {take_error()}")
        self._gate.search.opened[handle].append(elf)
        self._files[handle] = ModuleFiles(self._gate, handle)
        return self._module(handle)


def _open_maps(pid: int) -> int:
    try:
        return os.open(f"/proc/{pid}/maps", os.O_RDONLY)
    except OSError as error:
        raise process_error(pid, error.errno or -1) from None


def _is_linked(elf: Elf) -> bool:
    start, end = elf.span
    return elf.type in (ET_EXEC, ET_DYN) and start < end
