"""Anonymous executable memory, where JIT compilers put their code."""

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import FileRequest, Finder
from pydwfl.binaries.jit.formats import PYTHON_PREFIX, JitFunction
from pydwfl.binaries.jit.functions import JitFunctions, jit_location
from pydwfl.binaries.jit.image import CODE_ADDRESS, jit_image
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.libdw.library import too_old_for
from pydwfl.model import Location, SharedLocations
from pydwfl.native.unwind.sites import Planning
from pydwfl.unwind.modules import CodeModule, FileModule


class GeneratedCode(CodeModule):
    """One process's generated code. It is replaced when an address comes to hold another function.

    Each function is wrapped in an ELF file of its own. `files` keeps those, so that equal code shares one.
    """

    def __init__(
        self,
        file_request: FileRequest,
        arch: Arch | None,
        functions: JitFunctions | None,
        files: dict[tuple[object, ...], FileModule | None],
        finder: Finder,
        namer: Namer,
    ) -> None:
        super().__init__(file_request)
        self._arch = arch
        self._functions = functions
        self._files = files
        self._finder = finder
        self._namer = namer
        self._found: dict[int, JitFunction | None] = {}  # a site keeps the function that it was planned by
        if functions and arch and not too_old_for(arch):
            self.native.planning = Planning.ALWAYS

    def locate(self, addresses: list[int]) -> SharedLocations:
        return SharedLocations.unshared(addresses, list(map(self._location, addresses)))

    def file_at(self, address: int) -> tuple[FileModule, int] | None:
        function = self._function_at(address)
        if function is None or self._arch is None:
            return None
        code, eh_frame = function.code, function.eh_frame
        if function.name.startswith(PYTHON_PREFIX):
            # CPython writes one fixed CFI whatever its trampoline's shape, so only the code is kept.
            code, eh_frame = code or self._arch.python_trampoline(function.size) or b"", b""
        key = self._arch, code, eh_frame
        if key not in self._files:
            self._files[key] = self._wrap(*key) if code else None
        file = self._files[key]
        return (file, address - function.start + CODE_ADDRESS) if file else None

    def _function_at(self, address: int) -> JitFunction | None:
        if address not in self._found:
            self._found[address] = self._functions.at(address) if self._functions else None
        return self._found[address]

    def _location(self, address: int) -> Location:
        function = self._function_at(address)
        return (
            jit_location(function, address, self._namer) if function else Location(self.name, None, address)
        )

    def _wrap(self, arch: Arch, code: bytes, eh_frame: bytes) -> FileModule | None:
        file_request = FileRequest("[jit]", image=jit_image(arch, code, eh_frame))
        lookup = self._finder.find(file_request, [arch])
        return FileModule(file_request, lookup, lookup.binary, arch, self._namer) if lookup.binary else None
