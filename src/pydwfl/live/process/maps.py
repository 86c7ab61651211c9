"""Follows what a running process has mapped, and finds the exact files that it mapped."""

import os
import re
import time
from bisect import bisect_right
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import DELETED, FileRequest, Finder
from pydwfl.binaries.files.trees import HOST, Folder
from pydwfl.binaries.jit import is_jitdump
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.elf.file import MAGIC, Elf, open_regular_file
from pydwfl.errors import InputError
from pydwfl.live.loaded import ANONYMOUS, HEADER_BYTES, loaded_build_id, replaced_code
from pydwfl.live.process.procfs import ProcessFolder, Region, parse_maps
from pydwfl.model import Stack
from pydwfl.native.unwind.space import MappedRange
from pydwfl.unwind.space import AddressSpace, space_with_jit

_CODE_LINE = re.compile(rb"^\S+ ..x.*", re.MULTILINE)
_MOST_READINGS = 100
_LARGEST_IMAGE = 1 << 30
_RESTLESS_SECONDS = 1.0
_READING_SHARE = 0.002  # of the time, for readings that are only a precaution

# Among a stack's places, these stand for an end that a newer map surely or possibly changes.
_UNKNOWN, _DOUBTFUL = 0, -1
_END_PLACES = {"complete": (), "max-stack": (), "unmapped": (_UNKNOWN,), "no-user-stack": (_UNKNOWN,)}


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

    def __init__(
        self, folder: ProcessFolder, root: str | None, finder: Finder, relative: "ProcessMap | None"
    ) -> None:
        """A `relative` uses the same finder."""
        self._folder = folder
        self._root = root or ""
        self._finder = finder
        self._tid = folder.pid
        self._text = b""
        self._code_lines: list[bytes] = []
        self._first_versions: dict[str, _FileVersion | None] = relative._first_versions if relative else {}
        self._regions: list[Region] | None = None
        self._bounds: list[int] = []
        self._files: dict[int, tuple[Region, str, _FileVersion | None]] = {}
        self._restless_until = self._next_precaution = 0.0
        self.code: dict[Region, FileRequest] = {}
        self.in_use: set[Region] = set()
        """The files in `code` that some stack has passed through."""
        self.space = AddressSpace()
        self.generated = JitFunctions(folder.own_pid(), JitSearchPath(Folder(root) if root else HOST))
        self.refresh()

    def refresh(self) -> None:
        start = time.thread_time()
        # The thread that we read through may end, or call exec, at any moment.
        for _ in range(_MOST_READINGS):
            self._tid = self._folder.living_thread()
            self._text = self._folder.read(self._tid, "maps")
            self._regions = None
            code_lines = _CODE_LINE.findall(self._text)
            if code_lines and (code_lines == self._code_lines or self._rebuild()):
                self._code_lines = code_lines
                self._next_precaution = time.monotonic() + (time.thread_time() - start) / _READING_SHARE
                return
        raise InputError(f"process {self._folder.pid} has exited")

    def region_at(self, address: int) -> Region | None:
        regions = self._regions = self._regions or parse_maps(self._text)
        index = bisect_right(regions, address, key=lambda region: region.start)
        return regions[index - 1] if index and address < regions[index - 1].end else None

    def places_of(self, stack: Stack) -> set[int]:
        """What a stack relies on, for `confirms`. Odd numbers are regions of `code`; even ones, gaps."""
        places = set(map(partial(bisect_right, self._bounds), stack.pcs))
        return places.union(_END_PLACES.get(stack.end, (_DOUBTFUL,)))

    def confirms(self, places: set[int]) -> bool:
        """Whether those are still as they were. Unlike `refresh`, it costs no more with many mappings."""
        return sum(map(self._confirm, places)) == len(places)  # each may have to forget a file

    def _confirm(self, place: int) -> bool:
        if place not in self._files:  # nothing cheap tells whether anonymous code is still there
            return place % 2 == 1 and time.monotonic() < self._next_precaution
        region, path, version = self._files[place]
        if _version(path) != version:
            # A new file may have the old one's inode number, and then the maps show no change.
            del self._files[place]
            self.code = {each: request for each, request in self.code.items() if each != region}
            self._code_lines, self._restless_until = [], time.monotonic() + _RESTLESS_SECONDS
            return False
        if is_there := version is not None and self._folder.mapped_path(region) == region.path:
            self.in_use.add(region)
        return is_there

    def check_files_in_use(self) -> None:
        if gone := {region for region in self.in_use if self._folder.mapped_path(region) != region.path}:
            self.in_use -= gone
            with suppress(InputError):  # the next sample tells that it has exited
                self.refresh()

    def is_restless(self) -> bool:
        """Whether a file was unmapped of late. It could then be back before `confirms` notices."""
        return time.monotonic() < self._restless_until

    def files_changed_since(self, before: dict[Region, FileRequest]) -> list[Region]:
        """Changes to generated code are left out, since a JIT never stops making them."""
        changed = () if before is self.code else before.items() ^ self.code.items()
        return [region for region, request in changed if request.path != ANONYMOUS]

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
        regions = self._regions = parse_maps(self._text)
        parts = _parts_of_files(regions)
        for region in regions:
            if "x" in region.permissions:
                request = self.code.get(region) or self._identify(region, parts[region.start], chroot)
                code[region] = request
                space.map(
                    region.start, region.end, region.offset, request.path, request.build_id, request.image
                )
        self._restore_code(space, code, parts, chroot)
        if any(request.path != ANONYMOUS for region, request in self.code.items() if region not in code):
            self._restless_until = time.monotonic() + _RESTLESS_SECONDS
        self.code, self.space, self.in_use = code, space, self.in_use & code.keys()
        self._index_code()
        return True

    def _restore_code(
        self,
        space: AddressSpace,
        code: dict[Region, FileRequest],
        parts: dict[int, list[Region]],
        chroot: str,
    ) -> None:
        """Finds the anonymous code that lies between the parts of a file."""
        file: list[Region] = []
        for region in self._regions or ():
            if region not in code or code[region].path != ANONYMOUS:
                file = parts[region.start] if region.inode and not parts[region.start][0].offset else file
            elif file and region.end <= file[-1].start:
                headers = self._read(file[0], HEADER_BYTES)
                if place := replaced_code(headers, file[0].start, region.start, region.end):
                    request = next(filter(None, map(code.get, file)), None) or self._identify(
                        file[0], file, chroot
                    )
                    space.map(*place, request.path, request.build_id, request.image)

    def _index_code(self) -> None:
        self._bounds = [bound for region in self.code for bound in (region.start, region.end)]
        known, self._files = {file[0]: file for file in self._files.values()}, {}
        for number, (region, request) in enumerate(self.code.items()):
            if request.path != ANONYMOUS and region.path.startswith("/"):
                path = self._root + request.path
                if path.endswith(DELETED):  # only root may follow this link
                    path = f"/proc/{self._tid}/{region.link}"
                self._files[2 * number + 1] = known.get(region) or (region, path, _version(path))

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
            elf, mapping = Elf.open(former), MappedRange(region.start, region.end, region.offset, 0)
            if request.build_id and elf.build_id == request.build_id and not request.misfit(elf, mapping):
                return request
        if not start_of_file.startswith(MAGIC):
            return FileRequest(ANONYMOUS)  # shared memory, or a JIT's scratch file
        return request._replace(image=self._image(region, parts, request))

    def _image(self, region: Region, parts: list[Region], request: FileRequest) -> bytes | None:
        """The bytes of a file that is no longer at its path; None if the finder has it elsewhere."""
        # Only root may follow the first of these links.
        for link in region.link, "exe":
            with suppress(OSError, InputError):
                if os.readlink(link_path := f"/proc/{self._tid}/{link}") == region.path:
                    return _read_file(link_path)
        with suppress(OSError, InputError):  # a memfd is usually still open
            for link_path in (f"/proc/{self._tid}/fd/{name}" for name in os.listdir(f"/proc/{self._tid}/fd")):
                version = _version(link_path)
                if version and version.inode == region.inode and os.readlink(link_path) == region.path:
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
