"""What /proc says about a process."""

import os
import re
import weakref
from contextlib import suppress
from typing import NamedTuple

from pydwfl.errors import InputError

_KERNEL_THREAD = 0x200000  # PF_KTHREAD
_THREAD_COUNT = 17  # its index in `_stat`
_LONGEST_LINE = 480
_MAPS_LINE = re.compile(rb"(\w+)-(\w+) (\S+) (\w+) \S+ (\d+) *(.*)")


class Region(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str
    offset: int
    inode: int
    path: str

    @property
    def link(self) -> str:
        """In the process's folder, the link to the file that is mapped at exactly these addresses."""
        return f"map_files/{self.start:x}-{self.end:x}"


def parse_maps(text: bytes) -> list[Region]:
    return [
        Region(
            int(start, 16),
            int(end, 16),
            permissions.decode(),
            int(offset, 16),
            int(inode),
            os.fsdecode(path.replace(b"\\012", b"\n")),
        )
        for start, end, permissions, offset, inode, path in _MAPS_LINE.findall(text)
    ]


def parse_status(text: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in text.decode("latin-1").split("\n"))
    return {key: value.strip() for key, _, value in lines if key}


class ProcessFolder:
    """/proc/PID, held open so that it never comes to mean a later process with the same id.

    What belongs to the whole process is read through a living thread, since the first may have ended.
    """

    def __init__(self, pid: int) -> None:
        try:
            with open(f"/proc/{pid}/status", "rb") as status:
                self.pid = int(parse_status(status.read())["Tgid"])
            self._fd = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, ProcessLookupError):
            raise InputError(f"there is no process {pid}") from None
        except OSError as error:
            raise InputError(f"/proc/{pid}: {error.strerror}") from None
        self.close = weakref.finalize(self, os.close, self._fd)

    def thread_ids(self) -> list[int]:
        try:
            fd = os.open("task", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._fd)
            try:
                return [int(name) for name in os.listdir(fd)]
            finally:
                os.close(fd)
        except (FileNotFoundError, ProcessLookupError):
            return []

    def living_thread(self) -> int:
        if self.is_alive(self.pid):
            return self.pid
        # The first thread comes up again because one that calls exec takes over its id.
        for tid in *self.thread_ids(), self.pid:
            if self.is_alive(tid):
                return tid
        raise InputError(f"process {self.pid} has exited")

    def is_alive(self, tid: int) -> bool:
        fields = self._stat(tid)
        return bool(fields) and fields[0] not in b"ZX"

    def is_kernel_thread(self) -> bool:
        fields = self._stat(self.pid)
        return bool(fields and int(fields[6]) & _KERNEL_THREAD)

    def own_pid(self) -> int:
        """As the process itself knows it, within its namespace."""
        return int(self.status(self.living_thread()).get("NStgid", str(self.pid)).split()[-1])

    def own_tid(self, tid: int) -> int:
        """As the thread itself knows it, within its namespace."""
        return int(self.status(tid).get("NSpid", str(tid)).split()[-1])

    def thread_states(self) -> dict[int, bool]:
        """For each living thread, whether it is on a CPU or waiting for one."""
        first = self._stat(self.pid)
        if first and first[_THREAD_COUNT] == b"1":
            stats = {self.pid: first}
        else:
            stats = {tid: first if tid == self.pid else self._stat(tid) for tid in self.thread_ids()}
        return {tid: fields[0] == b"R" for tid, fields in stats.items() if fields and fields[0] not in b"ZX"}

    def turns(self, tid: int) -> int:
        """How many times a thread has been given a CPU; 0 if the kernel does not count that."""
        return int(self._read_line(tid, "schedstat").rpartition(b" ")[2] or 0)

    def blocked_call(self, tid: int) -> list[bytes]:
        """The system call's arguments, SP and PC; empty if it runs. A restart changes the call's number."""
        with suppress(PermissionError):  # stopping it will then fail, and say why
            return self._read_line(tid, "syscall").split()[1:]
        return []

    def mapped_path(self, region: Region) -> str | None:
        try:
            return os.readlink(region.link, dir_fd=self._fd)
        except OSError:
            return None

    def status(self, tid: int) -> dict[str, str]:
        return parse_status(self.read(tid, "status"))

    def read(self, tid: int, name: str) -> bytes:
        """One of a thread's files; empty if the thread has ended."""
        try:
            with open(self._open(tid, name), "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, ProcessLookupError):
            return b""

    def read_memory(self, tid: int, address: int, size: int) -> bytes:
        """As many of those bytes as can be read."""
        try:
            with open(self._open(tid, "mem"), "rb", buffering=0) as memory:
                return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):  # a thread that is ending even gives EACCES
            return b""

    def _read_line(self, tid: int, name: str) -> bytes:
        """A faster `read`, for a file of one line."""
        try:
            fd = self._open(tid, name)
            try:
                return os.read(fd, _LONGEST_LINE)
            finally:
                os.close(fd)
        except (FileNotFoundError, ProcessLookupError):
            return b""

    def open(self, path: str) -> int:
        return os.open(path, os.O_RDONLY, dir_fd=self._fd)

    def _open(self, tid: int, name: str) -> int:
        return self.open(f"task/{tid}/{name}")

    def _stat(self, tid: int) -> list[bytes]:
        """The fields after the name, from the state to the thread count."""
        return self._read_line(tid, "stat").rpartition(b")")[2].split(None, _THREAD_COUNT + 1)
