"""Works out which file's code lay where in a dumped process."""

import os
from contextlib import suppress

from pydwfl.binaries.files.finder import FileRequest, Finder
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.elf.core import AT_ENTRY, AT_EXECFN, AT_PHDR, AT_SYSINFO_EHDR, LinkMapEntry
from pydwfl.elf.file import PF_W, PF_X, Elf, Segment
from pydwfl.errors import InputError
from pydwfl.live.core.file import CoreFile
from pydwfl.live.core.link_map import link_map, matches_loaded_data
from pydwfl.live.loaded import ANONYMOUS, HEADER_BYTES, loaded_build_id, replaced_code
from pydwfl.unwind.space import space_with_jit

_LARGEST_PAGE = 1 << 16
_ADDRESS_LIMIT = 1 << 64
_LARGEST_VDSO = 1 << 20


class CoreMap:
    """Fills `space`. `executable` is a local file to use for the program, whatever the core calls it."""

    def __init__(
        self, core: CoreFile, finder: Finder, executable: str | None, generated: JitFunctions
    ) -> None:
        self._core = core
        self._finder = finder
        self._executable = executable
        self._program_image = None if executable is None else _read_program(executable, core)
        self._code = [segment for segment in core.segments if segment.flags & PF_X]
        self.space = space_with_jit(generated)
        for segment in self._code:
            self._map(segment.address, segment.memory_size, 0, FileRequest(self._name_of_memory(segment)))
        if core.files:
            self._map_listed_files()
        else:
            self._map_linked_files()
        self._map_vdso()

    def _name_of_memory(self, segment: Segment) -> str:
        if segment.flags & PF_W or segment.memory_size > _LARGEST_PAGE:
            return ANONYMOUS
        code = self._core.read_up_to(segment.address, segment.memory_size)
        return self._core.arch.kernel_page_with(code) or ANONYMOUS

    def _map_vdso(self) -> None:
        core = self._core
        vdso = core.auxv.get(AT_SYSINFO_EHDR, 0)
        if vdso and (segment := core.segment_at(vdso)):
            image = core.read_up_to(vdso, _LARGEST_VDSO) or None
            self._map(
                vdso, segment.address + segment.memory_size - vdso, 0, FileRequest("[vdso]", None, image)
            )

    def _map_listed_files(self) -> None:
        core = self._core
        entry = core.auxv.get(AT_ENTRY, 0)
        program = next((file.path for file in core.files if file.start <= entry < file.end), None)
        headers: dict[str, int] = {}
        ends: dict[str, int] = {}
        gaps = []
        for start, end, offset, path in core.files:
            if offset == 0:
                headers[path] = start
            # gdb writes no segment for a mapping that it does not dump, so such a one may be code too.
            segment = core.segment_at(start)
            if segment is None or segment.flags & PF_X:
                self._map_listed(path, path == program, headers.get(path), start, end, offset)
            if offset and path in headers and ends[path] < start:
                gaps.append((path, headers[path], ends[path], start))
            ends[path] = end
        # A gap may hold a copy of the file's code. That may itself be listed, as huge pages are.
        for path, base, start, end in gaps:
            code = replaced_code(core.read_up_to(base, HEADER_BYTES), base, start, end)
            if code and (segment := core.segment_at(code[0])) and segment.flags & PF_X:
                self._map_listed(path, path == program, base, *code)

    def _map_listed(
        self, path: str, is_program: bool, base: int | None, start: int, end: int, offset: int
    ) -> None:
        request = FileRequest(path, self._build_id_at(base), self._program_image if is_program else None)
        self._map(start, end - start, offset, request)

    def _map_linked_files(self) -> None:
        core = self._core
        entry = core.auxv.get(AT_ENTRY, 0)
        headers = core.auxv.get(AT_PHDR, 0) & -HEADER_BYTES
        path = core.read_path(core.auxv.get(AT_EXECFN, 0)) or next(iter(core.arguments), core.name)
        request, program = self._find_program(path, headers)
        chain = link_map(core, program)
        first = chain[0] if chain else None
        if first and any(link.bias <= entry < link.dynamic for link in chain[1:] if link.bias):
            # The loader was run as a program, so the kernel's notes describe that, and not what it loaded.
            headers, entry = first.bias, first.dynamic
            request, program = self._find_program(core.arguments[1] if core.arguments[1:] else "", headers)
        program_bias = first.bias if first else entry - program.entry if program and entry else 0
        if program:
            self._map_file(request, program, program_bias, first)
        else:
            self._map_absent_file(request, headers, entry or (first.dynamic if first else 0))
        for link in chain[1:]:
            path = core.read_path(link.name)
            if program and not path:  # the loader's name lies in the program's code, which is not dumped
                path = os.fsdecode(program.read(link.name - program_bias, HEADER_BYTES).partition(b"\0")[0])
            request, library = self._find(path or "ld.so", link.bias)
            if library:
                self._map_file(request, library, link.bias, link)
            else:
                self._map_absent_file(request, link.bias, link.dynamic)

    def _find_program(self, name: str, headers: int) -> tuple[FileRequest, Elf | None]:
        path = name if self._executable is None else os.path.abspath(self._executable)
        return self._find(path, headers, self._program_image)

    def _beside_core(self, path: str) -> str:
        """A relative path started from the working directory, which is where a core is written."""
        return os.path.abspath(os.path.join(os.path.dirname(self._core.path), path))

    def _find(self, name: str, headers: int, image: bytes | None = None) -> tuple[FileRequest, Elf | None]:
        """qemu takes the program, and whatever its sysroot lacks, from the host. So do we."""
        request = FileRequest(self._beside_core(name), self._build_id_at(headers), image)
        if binary := self._finder.find(request, [self._core.arch]).binary:
            return request, binary.elf
        for path in request.path, self._beside_core(os.path.basename(request.path)):
            with suppress(InputError):
                elf = Elf.open(path)
                if elf.arch is self._core.arch and request.build_id in (None, elf.build_id):
                    return request._replace(image=bytes(elf.data)), elf
        return request, None

    def _map_file(self, request: FileRequest, elf: Elf, bias: int, link: LinkMapEntry | None) -> None:
        if request.build_id or matches_loaded_data(self._core, elf, bias, link):
            for segment in elf.loads:
                if segment.flags & PF_X:
                    self._map(segment.address + bias, segment.memory_size, segment.offset, request)
        else:
            # A mapping from beyond a file's end holds none of its code, and counts as a mismatch.
            inside = link.dynamic if link else self._core.auxv.get(AT_ENTRY, 0)
            self._map_absent_file(request, -len(elf.data), inside)

    def _map_absent_file(self, request: FileRequest, base: int, inside: int) -> None:
        """Code comes before data, so it is the nearest at or below an address `inside` the file."""
        below = [segment for segment in self._code if base <= segment.address <= inside]
        if below:
            self._map(below[-1].address, below[-1].memory_size, below[-1].address - base, request)

    def _build_id_at(self, address: int | None) -> str | None:
        return loaded_build_id(self._core.read_up_to(address, HEADER_BYTES)) if address else None

    def _map(self, start: int, size: int, offset: int, request: FileRequest) -> None:
        if 0 <= start < start + size < _ADDRESS_LIMIT and offset < _ADDRESS_LIMIT:
            self.space.map(start, start + size, offset, request.path, request.build_id, request.image)


def _read_program(path: str, core: CoreFile) -> bytes:
    elf = Elf.open(path)
    if elf.arch is not core.arch:
        raise InputError(f"{path} is not a program for {core.arch.name}, which is the core's CPU")
    return bytes(elf.data)
