"""Follows what a running process has mapped, and finds the exact files that it mapped."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import DELETED, FileRequest, Finder
from pydwfl.binaries.files.trees import HOST, Folder
from pydwfl.binaries.jit.formats import is_jitdump
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.elf.file import MAGIC, Elf, open_regular_file
from pydwfl.errors import InputError
from pydwfl.live.loaded import ANONYMOUS, HEADER_BYTES, loaded_build_id
from pydwfl.live.process.procfs import ProcessFolder, Region, parse_maps
from pydwfl.unwind.space import AddressSpace, space_with_jit

_CODE_LINE = re.compile(rb"^\S+ ..x.*", re.MULTILINE)
_MOST_READINGS = 100
_LARGEST_IMAGE = 1 << 30


class _FileVersion(NamedTuple):
    inode: int
    modified: int


def foreign_root(tid: int) -> str | None:
    """The path to a thread's root folder, or None if it sees the same files as we do."""
    try:
        same = [os.path.samefile(f"/proc/{tid}/{name}", f"/proc/self/{name}") for name in ("root", "ns/mnt")]
    except (FileNotFoundError, ProcessLookupError):  # it has just ended, or the kernel has no namespaces
        return None
    return None if all(same) else f"/proc/{tid}/root"


class ProcessMap:
    """`space`, `arch` and `code` are as of the latest `refresh`. A change makes new ones."""

    arch: Arch

    def __init__(self, folder: ProcessFolder, root: str | None, finder: Finder) -> None:
        self._folder = folder
        self._root = root or ""
        self._finder = finder
        self._tid = folder.pid
        self._text = b""
        self._code_lines: list[bytes] = []
        self._first_versions: dict[str, _FileVersion | None] = {}
        self.code: dict[Region, FileRequest] = {}
        self.space = AddressSpace()
        self.generated = JitFunctions(folder.own_pid(), JitSearchPath(Folder(root) if root else HOST))
        self.refresh()

    def refresh(self) -> None:
        # The thread that we read through may end, or call exec, at any moment.
        for _ in range(_MOST_READINGS):
            self._tid = self._folder.living_thread()
            self._text = self._folder.read(self._tid, "maps")
            code_lines = _CODE_LINE.findall(self._text)
            if code_lines and (code_lines == self._code_lines or self._rebuild()):
                self._code_lines = code_lines
                return
        raise InputError(f"process {self._folder.pid} has exited")

    def region_at(self, address: int) -> Region | None:
        regions = parse_maps(self._text)
        return next((region for region in regions if region.start <= address < region.end), None)

    def _rebuild(self) -> bool:
        executable = f"/proc/{self._tid}/exe"
        try:
            # From the reader's point of view, which is also that of the paths in the maps.
            chroot = os.readlink(f"/proc/{self._tid}/root").rstrip("/")
            arch = Elf.open(executable).arch
        except (FileNotFoundError, ProcessLookupError):
            return False
        except InputError:
            if os.path.exists(executable) and not os.access(executable, os.R_OK):
                raise
            return False
        if arch is None:
            raise InputError(f"process {self._folder.pid} runs code for a CPU that pydwfl does not know")
        self.arch = arch
        code, space = {}, space_with_jit(self.generated)
        regions = parse_maps(self._text)
        parts = _parts_of_files(regions)
        for region in regions:
            if "x" in region.permissions:
                request = self.code.get(region) or self._identify(region, parts[region.start], chroot)
                code[region] = request
                space.map(
                    region.start, region.end, region.offset, request.path, request.build_id, request.image
                )
        self.code, self.space = code, space
        return True

    def _identify(self, region: Region, parts: list[Region], chroot: str) -> FileRequest:
        if region.path == "[vdso]":
            return FileRequest(region.path, None, self._read(region) or None)
        if not region.path.startswith("/"):
            return FileRequest(
                region.path if re.fullmatch(r"\[(?!heap|stack)\w+]", region.path) else ANONYMOUS
            )
        path = region.path[len(chroot) :] if region.path.startswith(chroot + "/") else region.path
        if is_jitdump(path):
            self.generated.add_dump(path)
            return FileRequest(ANONYMOUS)
        start_of_file = b"" if parts[0].offset else self._read(parts[0], HEADER_BYTES)
        request = FileRequest(path, loaded_build_id(start_of_file))
        version = _version(self._root + path)
        # Without a build id files are cached by path, so a second one at the same path needs its own image.
        is_distinct = request.build_id or self._first_versions.setdefault(path, version) == version
        if is_distinct and version and version.inode == region.inode:
            return request
        # Overlay file systems number a file in two ways, and an upgrade may bring back the same build.
        with suppress(InputError):
            former = self._root + path.removesuffix(DELETED)
            if request.build_id and Elf.open(former).build_id == request.build_id:
                return request
        if not start_of_file.startswith(MAGIC):
            return FileRequest(ANONYMOUS)  # shared memory, or a JIT's scratch file
        return request._replace(image=self._image(region, parts, request))

    def _image(self, region: Region, parts: list[Region], request: FileRequest) -> bytes | None:
        """The bytes of a file that is no longer at its path; None if the finder has it elsewhere."""
        # Only root may follow the first of these links.
        for link in f"map_files/{region.start:x}-{region.end:x}", "exe":
            with suppress(OSError, InputError):
                if os.readlink(link_path := f"/proc/{self._tid}/{link}") == region.path:
                    return _read_file(link_path)
        if request.build_id and self._finder.find(request, [self.arch]).binary:
            return None
        return self._rebuilt_from_memory(parts)

    def _rebuilt_from_memory(self, parts: list[Region]) -> bytes:
        """Enough to unwind by: it has the code and .eh_frame, though not the section table."""
        image = bytearray()
        for part in parts:
            if part.permissions.startswith("r") and part.offset < _LARGEST_IMAGE:
                image += bytes(max(part.offset - len(image), 0))
                image += self._read(part)[len(image) - part.offset :]
        return bytes(image)

    def _read(self, region: Region, limit: int = _LARGEST_IMAGE) -> bytes:
        return self._folder.read_memory(self._tid, region.start, min(region.end - region.start, limit))


def _parts_of_files(regions: list[Region]) -> dict[int, list[Region]]:
    """By each region's start: the regions of its file, from the nearest copy of the headers to the next."""
    latest: dict[tuple[int, str], list[Region]] = {}
    parts = {}
    for region in regions:
        file = region.inode, region.path
        if not region.offset or file not in latest:
            latest[file] = []
        latest[file].append(region)
        parts[region.start] = latest[file]
    return parts


def _version(path: str) -> _FileVersion | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return _FileVersion(status.st_ino, status.st_mtime_ns)


def _read_file(path: str) -> bytes:
    with open(open_regular_file(path), "rb") as file:
        return file.read()
