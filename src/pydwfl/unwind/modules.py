"""Modules: what a mapping holds, and so how its frames are stepped from and named."""

from typing import TYPE_CHECKING

from pydwfl.arch import KERNEL_PAGES, Arch
from pydwfl.binaries.files.lookup import IN_ZIP, MEMFD, FileRequest, Lookup
from pydwfl.binaries.symbols.binary import Binary, has_go
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import ET_EXEC, PF_X, SHF_EXECINSTR
from pydwfl.libdw.library import too_old_for
from pydwfl.model import Location, SharedLocations, path_text
from pydwfl.native.unwind.sites import End, Planning, lend_code, new_module
from pydwfl.native.unwind.space import MappedRange
from pydwfl.tables import cached_property
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.binaries.symbols.starts import FunctionStarts

_ANONYMOUS = ("//anon", "[", "/dev/zero", "/anon_hugepage", "/SYSV", MEMFD)


def is_anonymous(file_request: FileRequest) -> bool:
    """Whether a mapping's name stands for memory rather than a file."""
    if file_request.image is not None or file_request.build_id or file_request.path in KERNEL_PAGES:
        return False
    return not file_request.path or file_request.path.startswith(_ANONYMOUS)


def _freestanding_entry_size(binary: Binary, entry: int) -> int:
    """The size of the function at the entry point, if that may be written in C; else 0.

    A program without a C library may start in one, whose CFI shows a caller that does not exist.
    """
    elf = binary.elf
    is_static = elf.type == ET_EXEC and not elf.has_section(".dynamic")
    symbol = binary.symbols.at(entry) if is_static else None
    return symbol.size if symbol and symbol.start == entry else 0


class CodeModule:
    """Code of which nothing is known but its name. Its addresses are run-time ones."""

    def __init__(self, file_request: FileRequest | None, end: int = End.NO_UNWIND_INFO) -> None:
        self.file_request = file_request
        self.name = path_text(file_request.path) if file_request else None
        self.is_kernel_page = file_request is not None and file_request.path in KERNEL_PAGES
        self.native = new_module(end)
        self.overwritten: str | None = None
        """The name of a file that this module rests on, once that is known to have changed in place."""

    @property
    def stacks_cut(self) -> int:
        """How many stacks have stopped here for want of this module's file or CFI."""
        return self.native.stacks_cut

    def bias(self, mapping: MappedRange) -> int:
        """Run-time address minus this module's address."""
        return 0

    def locate(self, addresses: list[int]) -> SharedLocations:
        return self.unnamed(addresses)

    def unnamed(self, addresses: list[int]) -> SharedLocations:
        build_id = self.file_request.build_id if self.file_request else None
        return SharedLocations([Location(self.name, build_id, 0)], [0], [0] * len(addresses))

    def file_at(self, address: int) -> "tuple[FileModule, int] | None":
        """The ELF file that has the code at an address of this module, and the address in that file."""
        return None


class AbsentModule(CodeModule):
    """A file that was not found, or not the right one. Its addresses are offsets in the file."""

    def __init__(self, file_request: FileRequest, lookup: Lookup) -> None:
        super().__init__(file_request, End.MISMATCHED_BINARY if lookup.mismatched else End.MISSING_BINARY)
        self.lookup = lookup
        if self.is_kernel_page:
            self.native.planning = Planning.BY_STACK

    def bias(self, mapping: MappedRange) -> int:
        return mapping.start if self.is_kernel_page else mapping.start - mapping.offset


class FileModule(CodeModule):
    """An ELF file. Its addresses are ELF addresses."""

    trusts_eh_frame = True

    def __init__(
        self, file_request: FileRequest, lookup: Lookup, binary: Binary, arch: Arch | None, namer: Namer
    ) -> None:
        super().__init__(file_request)
        self.lookup = lookup
        self.binary = binary
        self._debug_frame_holder: Binary | None = None
        self._arch = arch
        self._namer = namer
        member = lookup.source.member if lookup.source and IN_ZIP not in file_request.path else ""
        self.name = self._path = path_text(file_request.path) + (member and IN_ZIP + member)
        self.has_go = has_go(binary.elf)
        self._sought_debug_frame = False
        self.needs_newer_libdw = arch is not None and too_old_for(arch) is not None
        if arch is not None and not self.needs_newer_libdw:
            # The CFI of a vDSO's trampolines is often empty, and Go has a better table of its own.
            is_suspect = self.is_kernel_page or self.has_go
            self.native.planning = Planning.ALWAYS if is_suspect else Planning.DOUBTFUL
            if self.trusts_eh_frame:
                self.native.eh_frame = binary.eh_frame
            self.native.entry = binary.elf.entry & arch.pc_mask
            self.native.entry_size = _freestanding_entry_size(binary, self.native.entry)
            self._lend_code()

    def bias(self, mapping: MappedRange) -> int:
        bias = self.binary.load_bias(mapping.start, mapping.end, mapping.offset - self.lookup.offset)
        assert bias is not None  # the finder has checked that the mapping fits
        return bias

    def locate(self, addresses: list[int]) -> SharedLocations:
        return self._namer.locate_in_bulk(self.binary, self._path, addresses)

    def file_at(self, address: int) -> "tuple[FileModule, int] | None":
        return self, address

    def cfi_holder(self, in_debug_frame: bool) -> Binary:
        """The file that has a row: .debug_frame may be in a separate debug file."""
        return self._debug_frame_holder if in_debug_frame and self._debug_frame_holder else self.binary

    def row_is_fatal(self, address: int, in_debug_frame: bool) -> bool:
        """Whether libdw would crash in evaluating the CFI row."""
        return self.cfi_holder(in_debug_frame).session.row_is_fatal(address)

    def code_point(self, address: int, is_activation: bool) -> CodePoint:
        """`address` is the one that is looked up: one less than a return address."""
        assert self._arch is not None  # only walks from registers get here
        return CodePoint(self._arch, self.binary, (address + (not is_activation)) % (1 << 64), is_activation)

    def function_start(self, address: int) -> int | None:
        """By the symbol at an address, or else by the unwind tables."""
        symbol = self.binary.symbols.at(address)
        return symbol.start if symbol else self._starts.find([address]).get(address)

    @cached_property
    def _starts(self) -> "FunctionStarts":
        from pydwfl.binaries.symbols.starts import FunctionStarts

        return FunctionStarts(self.binary)

    def _lend_code(self) -> None:
        """Lets C read the largest executable segment."""
        elf = self.binary.elf
        whole = [s for s in elf.loads if s.flags & PF_X and s.offset + s.file_size <= len(elf.data)]
        if code := max(whole, key=lambda segment: segment.file_size, default=None):
            lend_code(self.native, elf.pointer, code.offset, code.address, code.file_size)

    def load_debug_frame(self) -> None:
        """Called only once .eh_frame lacks a row, since it may mean finding and inflating a debug file."""
        if self._sought_debug_frame:
            return
        self._sought_debug_frame = True
        self._debug_frame_holder = self.binary.debug_frame_holder
        if self._debug_frame_holder is not None:
            code = [section.address for section in self.binary.elf.sections if section.flags & SHF_EXECINSTR]
            self.native.code_start = min(code, default=0)
            self.native.debug_frame = self._debug_frame_holder.debug_frame
