"""Decides whether a file of this host is the one that a recording maps without a build id."""

import os
import sys
import time
from collections import defaultdict
from contextlib import suppress

from pydwfl.binaries.files.finder import FileRequest, Finder, Lookup
from pydwfl.binaries.files.lookup import OVERWRITTEN
from pydwfl.binaries.files.trees import HOST
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.binaries.kernel import running
from pydwfl.binaries.kernel.symbols import KERNEL_IMAGE
from pydwfl.elf.file import PF_X, Elf, open_regular_file, same_build_id
from pydwfl.errors import InputError
from pydwfl.perf.format.records import Mmap
from pydwfl.perf.format.stream import RecordStream
from pydwfl.tables import cached_property

_SYSTEM_FOLDERS = ("/usr/", "/lib", "/bin/", "/sbin/")
_MOST_COMPARED_FILES = 16
_CLOCK_SLACK = 2  # seconds; some file systems round their times
_INODE_MASK = 0xFFFF_FFFF  # overlayfs may put a layer's number in the upper bits
_NO_GENERATION = (0, 1)  # what perf gives for earlier mappings, and `perf inject --jit` for its files
_LONGEST_FINISH = 60  # seconds from perf's last sample to its last write
_OTHER_FILE = "another file was mapped under this path, as in a container or before a rebuild"


class HostFiles:
    """perf records ids only for the files that samples fell in, and none at all in a pipe or when killed."""

    def __init__(self, stream: RecordStream, finder: Finder) -> None:
        self._stream = stream
        self._finder = finder
        self.unconfirmed: list[str] = []
        """Files that were taken from this host for a recording made on another."""
        self._inodes: defaultdict[str, dict[int, set[int]]] = defaultdict(dict)
        """For each path, its inodes and the generations that are known of each."""
        self._first_mappings: dict[tuple[str, int], Mmap] = {}
        self._has_mapped_file = False
        self._opened = time.time()
        self._kernel_build_id: str | None = None

    def note(self, record: Mmap) -> None:
        """Must be called for each mapping of code."""
        if record.kernel and record.path.startswith(KERNEL_IMAGE):
            self._kernel_build_id = record.build_id
        if not record.inode or not record.path.startswith("/"):
            return
        if record.path not in self._inodes and not self._has_mapped_file:
            recorded = record.device, record.inode & _INODE_MASK
            self._has_mapped_file = self._device_and_inode(record.path) == recorded
        generations = self._inodes[record.path].setdefault(record.inode & _INODE_MASK, set())
        if record.generation not in _NO_GENERATION:
            generations.add(record.generation & _INODE_MASK)
        self._first_mappings.setdefault((record.path, record.inode), record)

    def runs_recorded_kernel(self) -> bool:
        if self._kernel_build_id and self._own_kernel_build_id:
            return same_build_id(self._kernel_build_id, self._own_kernel_build_id)
        if self._stream.kernel_release is not None:
            return self._made_the_recording and self._stream.kernel_release == os.uname().release
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return self._made_the_recording and (self._recording_mtime is None or self._recording_mtime > booted)

    def vdso_build_id(self, record: Mmap) -> str | None:
        """Our own vDSO's id, if the kernel is the same and the task's addresses are as wide as ours."""
        is_as_wide = (record.start < 1 << 32) == (sys.maxsize < 1 << 32)
        return self._own_vdso_build_id if is_as_wide and self.runs_recorded_kernel() else None

    def is_ambiguous(self, path: str) -> bool:
        """Whether several files were mapped under one path, for which the recording has one id at most."""
        files = sum(len(generations) or 1 for generations in self._inodes.get(path, {}).values())
        return path in self._stream.ambiguous_paths or files > 1

    def rejection_reason(self, request: FileRequest, lookup: Lookup) -> str | None:
        """Why the file that was found cannot be the one that was mapped."""
        assert lookup.binary
        path, elf, source = request.path, lookup.binary.elf, lookup.source
        if bundle := self._finder.search_path.bundle:  # its maker knew more than this host can
            refusal, is_hosts = bundle.refusals.get(request.key), source and source.file == (HOST, path)
            if refusal == _OTHER_FILE if request.build_id else refusal and is_hosts:
                return refusal
            if request.key in bundle.files:
                return None
        if self._is_other_file_at_path(request, elf):
            return _OTHER_FILE
        if request.build_id or not source or not source.version or lookup.by_name:
            return None
        modified = source.version[-1] / 1e9
        if self._recording_mtime and self._opened < modified <= time.time():
            return OVERWRITTEN
        if self._finder.search_path.root is not HOST or source.file != (HOST, path):
            return None
        mapping = self._first_mappings.get((path, request.inode))
        is_foreign = mapping is not None and self._device_and_inode(path)[1] != request.inode & _INODE_MASK
        if (
            mapping
            and is_foreign
            and path.startswith(_SYSTEM_FOLDERS)
            and not _could_map(mapping, elf, source.offset)
        ):
            return "no build id was recorded, and this file's code has another size"
        if self._made_the_recording:
            written = self._recording_mtime
            is_newer = written and modified > written + _CLOCK_SLACK
            return "changed since the recording, which has no build id for it" if is_newer else None
        if self._stream.hostname is None and not is_foreign:
            return None
        if path.startswith(_SYSTEM_FOLDERS) and self._other_system_file:
            return f"no build id was recorded, and this host has another {self._other_system_file}"
        self.unconfirmed.append(path)
        return None

    def _is_other_file_at_path(self, request: FileRequest, elf: Elf) -> bool:
        """Whether, by its inode, `elf` is the wrong one of the files that have had the path."""
        path, mapping = request.path, self._first_mappings.get((request.path, request.inode))
        device, inode = self._device_and_inode(path)
        if mapping is None or not inode:
            return False
        was_mapped = request.inode & _INODE_MASK == inode
        if was_mapped and request.generation not in _NO_GENERATION and self._made_the_recording:
            was_mapped = _generation(path) in (0, request.generation & _INODE_MASK)
        if inode not in self._inodes[path] or not self.is_ambiguous(path):
            is_comparable = self._has_mapped_file and self._made_the_recording and mapping.device == device
            # A recorded id is that of whichever file had the path when perf finished.
            if was_mapped or not is_comparable or (request.build_id and not self._came_while_recording(path)):
                return False
        with suppress(InputError):
            return (Elf.open(path).build_id == elf.build_id) != was_mapped
        return not was_mapped and not request.build_id  # a zip

    def _came_while_recording(self, path: str) -> bool:
        end, times = self._recording_mtime, self._stream.sample_times
        with suppress(OSError):
            if end and times:
                return 0 < end - os.stat(path).st_ctime < (times[1] - times[0]) / 1e9 + _LONGEST_FINISH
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
        # A killed recording has no host name, but a matching device and inode show that it is this host.
        hostname = self._stream.hostname
        return self._has_mapped_file if hostname is None else hostname == os.uname().nodename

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


def _generation(path: str) -> int:
    """The generation of the file's inode; 0 if its file system does not tell."""
    import fcntl
    import struct

    for direction in 1 << 31, 1 << 30:  # how a CPU's kernel spells "read" in FS_IOC_GETVERSION
        command = direction | struct.calcsize("l") << 16 | ord("v") << 8 | 1
        with suppress(OSError, InputError), open(open_regular_file(path), "rb") as file:
            return int(struct.unpack_from("I", fcntl.ioctl(file, command, bytes(8)))[0])
    return 0


def _could_map(record: Mmap, elf: Elf, file_start: int) -> bool:
    """Whether the mapping matches a code segment of `elf`, rounded to pages.

    One at offset 0 always may, since a loader first reserves room for the whole file.
    """
    page, start = os.sysconf("SC_PAGE_SIZE"), record.offset - file_start
    code = (segment for segment in elf.loads if segment.flags & PF_X)
    return start == 0 or any(
        0 <= s.offset - start < page and 0 <= start + record.size - s.offset - s.file_size < page
        for s in code
    )
