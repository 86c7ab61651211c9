"""Decides whether a file of this host is the one that a recording maps without a build id."""

import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from pydwfl.binaries.files.finder import FileRequest, Finder
from pydwfl.binaries.files.trees import HOST
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.binaries.kernel import running
from pydwfl.binaries.kernel.symbols import KERNEL_IMAGE
from pydwfl.elf.file import PF_X, Elf, same_build_id
from pydwfl.errors import InputError
from pydwfl.perf.format.records import Mmap
from pydwfl.perf.format.stream import RecordStream

_SYSTEM_FOLDERS = ("/usr/", "/lib", "/bin/", "/sbin/")
_MOST_COMPARED_FILES = 16
_CLOCK_SLACK = 2  # seconds; some file systems round their times
_INODE_MASK = 0xFFFF_FFFF  # overlayfs may put a layer's number in the upper bits


class HostFiles:
    """perf records ids only for the files that samples fell in, and none at all in a pipe or when killed."""

    def __init__(self, stream: RecordStream, finder: Finder) -> None:
        self._stream = stream
        self._finder = finder
        self.unconfirmed: list[str] = []
        """Files that were taken from this host for a recording made on another."""
        self._inodes: defaultdict[str, set[int]] = defaultdict(set)
        self._first_mappings: dict[tuple[str, int], Mmap] = {}
        self._has_mapped_file = False
        self._kernel_build_id: str | None = None

    def note(self, record: Mmap) -> None:
        """Must be called for each mapping of code."""
        if record.kernel and record.path.startswith(KERNEL_IMAGE):
            self._kernel_build_id = record.build_id
        if not record.inode or not record.path.startswith("/"):
            return
        if (record.path, record.inode) in self._first_mappings:
            return
        # A killed recording has no host name, but a matching device and inode show that it is this host.
        if record.path not in self._inodes and not self._has_mapped_file and self._stream.hostname is None:
            recorded = record.device, record.inode & _INODE_MASK
            self._has_mapped_file = self._device_and_inode(record.path) == recorded
        self._inodes[record.path].add(record.inode & _INODE_MASK)
        self._first_mappings[record.path, record.inode] = record

    def runs_recorded_kernel(self) -> bool:
        if self._kernel_build_id and self._own_kernel_build_id:
            return same_build_id(self._kernel_build_id, self._own_kernel_build_id)
        if self._stream.kernel_release is not None:
            return self._made_the_recording and self._stream.kernel_release == os.uname().release
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return self._made_the_recording and (self._recording_mtime is None or self._recording_mtime > booted)

    def vdso_build_id(self, record: Mmap) -> str | None:
        """That of our own vDSO, if the kernel is the same and the task's addresses are as wide as ours."""
        is_as_wide = (record.start < 1 << 32) == (sys.maxsize < 1 << 32)
        return self._own_vdso_build_id if is_as_wide and self.runs_recorded_kernel() else None

    def is_ambiguous(self, path: str) -> bool:
        """Whether several files were mapped under one path, for which the recording has one id at most."""
        return path in self._stream.ambiguous_paths or len(self._inodes.get(path, ())) > 1

    def rejection_reason(self, request: FileRequest, elf: Elf) -> str | None:
        """Why the file that was found cannot be the one that was mapped."""
        path = request.path
        if self._is_other_file_at_path(request, elf):
            return "another file was mapped under this path, as in a container or before a rebuild"
        if request.build_id or self._finder.search_path.root is not HOST or elf.name != path:
            return None
        mapping = self._first_mappings.get((path, request.inode))
        is_foreign = mapping is not None and self._device_and_inode(path)[1] != request.inode & _INODE_MASK
        if mapping and is_foreign and path.startswith(_SYSTEM_FOLDERS) and not _could_map(mapping, elf):
            return "no build id was recorded, and this file's code has another size"
        if self._made_the_recording:
            written = self._recording_mtime
            is_newer = elf.status and written and elf.status.st_mtime > written + _CLOCK_SLACK
            return "changed since the recording, which has no build id for it" if is_newer else None
        if self._stream.hostname is None and not is_foreign:
            return None
        if path.startswith(_SYSTEM_FOLDERS) and self._other_system_file:
            return f"no build id was recorded, and this host has another {self._other_system_file}"
        self.unconfirmed.append(path)
        return None

    def _is_other_file_at_path(self, request: FileRequest, elf: Elf) -> bool:
        """Whether several files were mapped under the path, and by its inode `elf` is the wrong one."""
        inodes = self._inodes.get(request.path, set())
        if not request.inode or len(inodes) < 2:
            return False
        if (own := self._device_and_inode(request.path)[1]) not in inodes:
            return False
        with suppress(InputError):
            found_own = Elf.open(request.path).build_id == elf.build_id
            return found_own != (request.inode & _INODE_MASK == own)
        return False

    def _device_and_inode(self, path: str) -> tuple[int, int]:
        """The device and inode of this host's file, or zeros. Under --symfs the host is not looked at."""
        if self._finder.search_path.root is HOST:
            with suppress(OSError):
                status = os.stat(path)
                return status.st_dev, status.st_ino & _INODE_MASK
        return 0, 0

    @property
    def _made_the_recording(self) -> bool:
        return self._has_mapped_file or self._stream.hostname == os.uname().nodename

    @cached_property
    def _own_kernel_build_id(self) -> str | None:
        return running.build_id()

    @cached_property
    def _own_vdso_build_id(self) -> str | None:
        vdso = own_vdso()
        return vdso.build_id if vdso else None

    @cached_property
    def _recording_mtime(self) -> float | None:
        return os.path.getmtime(self._stream.name) if os.path.isfile(self._stream.name) else None

    @cached_property
    def _other_system_file(self) -> str | None:
        """A system file whose build id differs from the recorded one, which shows that the systems differ."""
        recorded = [item for item in self._stream.build_ids.items() if item[0].startswith(_SYSTEM_FOLDERS)]
        for path, build_id in recorded[:_MOST_COMPARED_FILES]:
            try:
                own = Elf.open(path).build_id
            except InputError:
                continue
            if own and not same_build_id(own, build_id):
                return path
        return None


def _could_map(record: Mmap, elf: Elf) -> bool:
    """Whether the mapping matches a code segment of `elf`, rounded to pages.

    One at offset 0 always may, since a loader first reserves room for the whole file.
    """
    page, end = os.sysconf("SC_PAGE_SIZE"), record.offset + record.size
    code = (segment for segment in elf.loads if segment.flags & PF_X)
    return record.offset == 0 or any(
        0 <= s.offset - record.offset < page and 0 <= end - s.offset - s.file_size < page for s in code
    )
