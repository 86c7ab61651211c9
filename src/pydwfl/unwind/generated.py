"""The code that JIT compilers make: in anonymous memory, or in the files of `perf inject --jit`."""

from functools import partial

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import FileRequest, Finder, Lookup
from pydwfl.binaries.jit.formats import PYTHON_PREFIX, JitFunction
from pydwfl.binaries.jit.functions import JitFunctions, jit_location
from pydwfl.binaries.jit.image import CODE_ADDRESS, jit_image
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.index import Symbol
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import SHF_EXECINSTR
from pydwfl.libdw.library import too_old_for
from pydwfl.model import Location, SharedLocations
from pydwfl.native.unwind.sites import Planning
from pydwfl.unwind.modules import CodeModule, FileModule

_MARKER_SIZE = 8
_MOST_FILES_KEPT = 512


class JitFiles:
    """Wraps each function in an ELF file of its own, which functions with equal code share."""

    def __init__(self, namer: Namer) -> None:
        self._finder = Finder()  # its own, since a finder keeps what it has opened
        self.namer = namer
        self._files: dict[tuple[Arch, bytes, bytes], FileModule | None] = {}

    def file_at(self, arch: Arch, function: JitFunction, address: int) -> tuple[FileModule, int] | None:
        code, eh_frame = function.code, function.eh_frame
        if function.name.startswith(PYTHON_PREFIX):
            # Before 3.15, CPython writes one fixed CFI whatever its trampoline's shape.
            code, eh_frame = _python_trampoline(arch, function), b""
        key = arch, code, eh_frame
        if key not in self._files:
            self._files[key] = self._wrap(*key) if code else None
        file = self._files[key]
        return (file, address - function.start + CODE_ADDRESS) if file else None

    def trim(self) -> None:
        """Drops the files if there are too many, once a process is gone. Those still needed are remade."""
        if len(self._files) > _MOST_FILES_KEPT:
            self._finder, self._files = Finder(), {}

    def _wrap(self, arch: Arch, code: bytes, eh_frame: bytes) -> FileModule | None:
        file_request = FileRequest("[jit]", image=jit_image(arch, code, eh_frame))
        lookup = self._finder.find(file_request, [arch])
        return FileModule(file_request, lookup, lookup.binary, arch, self.namer) if lookup.binary else None


def _python_trampoline(arch: Arch, function: JitFunction) -> bytes:
    """The code that ran; empty if unknown. From 3.15 on, a dump has a marker in place of the last bytes."""
    code, known = function.code, arch.python_trampoline(function.size)
    if known and known.startswith(code[:-_MARKER_SIZE]):
        return known
    # A marker ends with a zero, the top byte of a pid.
    ends_with_return = any(code[-1:] == shape[-1:] != b"\0" for shape in arch.python_trampolines)
    return code if ends_with_return else b""


class InjectedTrampoline(FileModule):
    """The file that `perf inject --jit` wrote for a Python function. It has the faults of the dump."""

    trusts_eh_frame = False

    def __init__(
        self,
        request: FileRequest,
        lookup: Lookup,
        binary: Binary,
        arch: Arch,
        files: JitFiles,
        symbol: Symbol,
    ) -> None:
        super().__init__(request, lookup, binary, arch, files.namer)
        code = binary.elf.read(symbol.start, symbol.size)
        function = JitFunction(symbol.start, symbol.size, symbol.name, request.path, code=code)
        self._file_at = partial(files.file_at, arch, function)

    def file_at(self, address: int) -> tuple[FileModule, int] | None:
        return self._file_at(address)


def python_function_in(binary: Binary) -> Symbol | None:
    """For a file of `perf inject --jit`, which has one function."""
    code = [section.address for section in binary.elf.sections if section.flags & SHF_EXECINSTR]
    return next((s for s in binary.symbols.find(code) if s and s.name.startswith(PYTHON_PREFIX)), None)


class GeneratedCode(CodeModule):
    """One process's generated code. It is replaced when an address comes to hold another function."""

    def __init__(
        self, file_request: FileRequest, arch: Arch | None, functions: JitFunctions | None, files: JitFiles
    ) -> None:
        super().__init__(file_request)
        self._arch = arch
        self.native.is_generated = True
        self._functions = functions
        self._files = files
        self._namer = files.namer
        self._found: dict[int, JitFunction | None] = {}  # a site keeps the function that it was planned by
        if functions and arch and not too_old_for(arch):
            self.native.planning = Planning.ALWAYS

    def locate(self, addresses: list[int]) -> SharedLocations:
        return SharedLocations.unshared(addresses, list(map(self._location, addresses)))

    def file_at(self, address: int) -> tuple[FileModule, int] | None:
        function = self._function_at(address)
        return self._files.file_at(self._arch, function, address) if function and self._arch else None

    def _function_at(self, address: int) -> JitFunction | None:
        if address not in self._found:
            self._found[address] = self._functions.at(address) if self._functions else None
        return self._found[address]

    def _location(self, address: int) -> Location:
        function = self._function_at(address)
        return (
            jit_location(function, address, self._namer) if function else Location(self.name, None, address)
        )
