"""Answers libdw's requests for ELF and debug files. Its own answers could block on a FIFO, or download."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, TypeAlias

from pydwfl.elf.file import Elf, open_regular_file
from pydwfl.errors import InputError, optional_path
from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import CData, Dwfl_Module, Pointer
    from pydwfl.native._core import Elf as NativeElf

FindElf: TypeAlias = Callable[[str, str | None], str | os.PathLike[str] | None]
FindDebuginfo: TypeAlias = Callable[[str, str | None, str | None], str | os.PathLike[str] | None]

_DEBUG_ROOT = "/usr/lib/debug"
_DEBUG_SECTIONS = ".debug_info", ".debug_frame", ".debug_line", ".debug_str", ".symtab"
_NO_DEBUG_FILE = (1 << 64) - 1  # as the bias of a module's DWARF


def text_of(string: "Pointer[bytes]") -> str | None:
    return os.fsdecode(ffi.string(string)) if string else None


def build_id_of(module: "Dwfl_Module") -> str | None:
    """As reported, or else as in the module's file, if that is open."""
    bits = ffi.new("uint8_t **")
    size = lib.dwfl_module_build_id(module, bits, ffi.new("Dwarf_Addr *"))
    return ffi.buffer(bits[0], size)[:].hex() if size > 0 else None


class FileSearch:
    """The `userdata` of every module of one Dwfl. An exception waits in `exception` until libdw returns."""

    def __init__(self, find_elf: FindElf | None, find_debuginfo: FindDebuginfo | None) -> None:
        self._find_elf, self._find_debuginfo = find_elf, find_debuginfo
        self.paths: dict[Dwfl_Module, str] = {}
        """The files that the caller named."""
        self.pids: dict[Dwfl_Module, int] = {}
        """For the modules of a process."""
        self.opened: defaultdict[Dwfl_Module, list[Elf]] = defaultdict(list)
        """The files that libdw reads for a module."""
        self.have_dwz: set[Dwfl_Module] = set()
        self.is_searching = False
        self.exception: BaseException | None = None

    def forget(self, module: "Dwfl_Module") -> None:
        for table in self.paths, self.pids, self.opened:
            table.pop(module, None)
        self.have_dwz.discard(module)

    def open_elf(self, module: "Dwfl_Module", name: str) -> int:
        build_id = build_id_of(module)

        def paths() -> Iterator[str | None]:
            yield self.paths.get(module)
            yield _ask(self._find_elf, name, build_id)
            if module in self.pids and name.startswith("/"):
                yield f"/proc/{self.pids[module]}/root{name}"  # in a container, ours is another file
                yield name
            yield _path_by_build_id(build_id)

        return self._open_first(module, paths(), lambda elf: build_id in (None, elf.build_id))

    def open_debug_file(self, module: "Dwfl_Module", name: str, link: str | None, crc: int) -> int:
        bias = ffi.new("Dwarf_Addr *")
        lib.dwfl_module_info(module, ffi.NULL, ffi.NULL, ffi.NULL, bias, *[ffi.NULL] * 3)
        is_for_dwz = bias[0] != _NO_DEBUG_FILE
        files = self.opened[module]
        build_id = _dwz_id(files) if is_for_dwz else build_id_of(module)

        def paths() -> Iterator[str | None]:
            yield _ask(self._find_debuginfo, name, link, build_id)
            yield _path_by_build_id(build_id, ".debug")
            for folder in dict.fromkeys(os.path.dirname(os.path.realpath(elf.name)) for elf in files):
                for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder) if link else ():
                    yield os.path.join(place, link or "")

        def fits(elf: Elf) -> bool:
            if build_id:
                return elf.build_id == build_id and any(map(elf.has_section, _DEBUG_SECTIONS))
            return not link or is_for_dwz or zlib.crc32(elf.data) == crc

        fd = self._open_first(module, paths(), fits)
        if is_for_dwz and fd >= 0:
            self.have_dwz.add(module)
        return fd

    def _open_first(
        self, module: "Dwfl_Module", paths: Iterator[str | None], fits: Callable[[Elf], bool]
    ) -> int:
        try:
            self.is_searching = True
            for path in filter(None, paths):
                with suppress(InputError):
                    if fits(elf := Elf.open(path)):
                        self.opened[module].append(elf)
                        return open_regular_file(path)
            return -1
        finally:
            self.is_searching = False


def _ask(hook: Callable[..., object] | None, *arguments: str | None) -> str | None:
    return optional_path("the result of find_elf or find_debuginfo", hook(*arguments)) if hook else None


def _path_by_build_id(build_id: str | None, suffix: str = "") -> str | None:
    return build_id and f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}{suffix}"


def _dwz_id(files: list[Elf]) -> str | None:
    for elf in reversed(files):
        if link := elf.section(".gnu_debugaltlink"):
            return elf.slice(link.offset, link.size).partition(b"\0")[2].hex()
    return None


def _keep_exception(_kind: type[BaseException], exception: BaseException, traceback: TracebackType) -> None:
    search: FileSearch = ffi.from_handle(traceback.tb_frame.f_locals["userdata"][0])
    if search.exception is None:
        search.exception = exception


@ffi.def_extern(error=-1, onerror=_keep_exception)
def py_find_elf(
    module: "Dwfl_Module",
    userdata: "Pointer[CData]",
    name: "Pointer[bytes]",
    base: int,
    path: "Pointer[Pointer[bytes]]",
    image: "Pointer[NativeElf]",
) -> int:
    if not userdata[0]:  # still being reported
        return -1
    search: FileSearch = ffi.from_handle(userdata[0])
    text = text_of(name) or ""
    fd = search.open_elf(module, text)
    if fd < 0 and module in search.pids and (text.startswith("[") or text.endswith(" (deleted)")):
        # Under this name libdw reads any image from the process's memory, even before it is attached.
        lib.dwfl_linux_proc_find_elf(module, userdata, b"[vdso: %d]" % search.pids[module], base, path, image)
    return fd


@ffi.def_extern(error=-1, onerror=_keep_exception)
def py_find_debuginfo(
    module: "Dwfl_Module",
    userdata: "Pointer[CData]",
    _name: "Pointer[bytes]",
    _base: int,
    _path: "Pointer[bytes]",
    link: "Pointer[bytes]",
    crc: int,
    _found: "Pointer[Pointer[bytes]]",
) -> int:
    if not userdata[0]:
        return -1
    search: FileSearch = ffi.from_handle(userdata[0])
    return search.open_debug_file(module, module_path(module), text_of(link), crc)


def module_path(module: "Dwfl_Module") -> str:
    """The file that libdw opened by itself, or else the name under which the module was reported."""
    path = ffi.new("char **")
    name = lib.dwfl_module_info(module, ffi.NULL, ffi.NULL, ffi.NULL, ffi.NULL, ffi.NULL, path, ffi.NULL)
    return text_of(path[0] or name) or ""


CALLBACKS = ffi.new("Dwfl_Callbacks *", lib.pd_dwfl_callbacks()[0])
CALLBACKS.find_elf, CALLBACKS.find_debuginfo = lib.py_find_elf, lib.py_find_debuginfo
