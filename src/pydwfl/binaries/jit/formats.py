"""The two files in which JIT compilers describe their code: perf maps and jitdumps."""

import os
import re
import struct
from abc import ABC, abstractmethod
from typing import BinaryIO, NamedTuple

from pydwfl.binaries.files.trees import TreeFile
from pydwfl.elf.file import FileProblem
from pydwfl.model import as_unix_text, decode_text

PYTHON_PREFIX = "py::"

_LARGEST_FILE = 1 << 30
_MAP_LINE = rb"(?im)^[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(\S.*)"
_BYTE_ORDERS = {b"DTiJ": "<", b"JiTD": ">"}
_DUMP_HEADER_SIZE, _RECORD_HEADER_SIZE = 40, 16
_TIMES_ARE_CYCLES = 1
_LOAD, _MOVE, _UNWINDING_INFO = 0, 1, 4


class JitFunction(NamedTuple):
    start: int
    size: int
    name: str
    source: str
    """The path of the file that describes it, as on the recorded machine."""
    time: int = 0
    """When it appeared, by the monotonic clock; 0 if that is not known."""
    code: bytes = b""
    eh_frame: bytes = b""
    """Its addresses assume that it follows the code, at the next multiple of 8 bytes."""


def has_jitdump_magic(start: bytes) -> bool:
    return start[:4] in _BYTE_ORDERS


class JitFile(ABC):
    """A perf map or jitdump. It may lie at any of `candidates`, and grows while its process runs."""

    def __init__(self, path: str, candidates: list[TreeFile]) -> None:
        self.path = path
        self.candidates = candidates
        self.found: TreeFile | None = None
        self.problem: str | None = None
        """Why a file that is there could not be read to its end."""
        self._size = 0
        self._position = 0

    def read_more(self) -> list[JitFunction]:
        """The functions that have been added since the last call."""
        for candidate in [self.found] if self.found else self.candidates:
            try:
                with candidate.open() as file:
                    self.found = candidate
                    return self._read_from(file)
            except (FileProblem, OSError) as error:
                if problem := error.problem if isinstance(error, FileProblem) else error.strerror:
                    self.problem = f"{candidate.place}: {problem}"
        return []

    def _read_from(self, file: BinaryIO) -> list[JitFunction]:
        size = min(file.seek(0, os.SEEK_END), _LARGEST_FILE)
        if not size:
            self._complain("empty, as it may be until its process exits, and for good if that is killed")
        if size <= self._size:
            return []
        self._size, self.problem = size, None
        functions = self._parse(file.read(size - file.seek(self._position)))
        if size == _LARGEST_FILE:
            self._complain("only its first GiB was read")
        return functions

    @abstractmethod
    def _parse(self, data: bytes) -> list[JitFunction]:
        """Parses the file from `_position` on, and moves `_position` past what is finished."""

    def _complain(self, problem: str) -> None:
        assert self.found
        self.problem = f"{self.found.place}: {problem}"


class PerfMap(JitFile):
    """Lines of a hex address, a hex size and a name. Any other line is passed over."""

    def _parse(self, data: bytes) -> list[JitFunction]:
        lines = re.findall(_MAP_LINE, as_unix_text(data))
        if not lines and not self._position and data.strip():
            self._complain("not a perf map (no line like '7f3a2c1000 b name')")
        self._position += data.rfind(b"\n") + 1  # a last line without its end may yet grow
        return [
            JitFunction(int(start, 16), int(size, 16), decode_text(name.rstrip()), self.path)
            for start, size, name in lines
        ]


class Jitdump(JitFile):
    """Reading stops at the first cut-off or invalid record, such as a killed process leaves."""

    def __init__(self, path: str, candidates: list[TreeFile]) -> None:
        super().__init__(path, candidates)
        self._order = ""
        self._has_times = False
        self._by_index: dict[int, JitFunction] = {}
        self._next_eh_frame = b""

    def _parse(self, data: bytes) -> list[JitFunction]:
        functions: list[JitFunction] = []
        start = self._position
        if not start and not self._read_header(data):
            self._complain("not a jitdump")
            return functions
        while self._position < start + len(data):
            try:
                function = self._read_record(data, self._position - start)
            except (struct.error, ValueError):
                self._complain(f"cut off or damaged at byte {self._position}, so later functions are lost")
                break
            if function:
                functions.append(function)
        return functions

    def _read_header(self, data: bytes) -> bool:
        self._order = _BYTE_ORDERS.get(data[:4], "")
        if not self._order or len(data) < _DUMP_HEADER_SIZE:
            return False
        size, flags = struct.unpack_from(f"{self._order}8xI20xQ", data)
        self._position = size if _DUMP_HEADER_SIZE <= size <= len(data) else 0
        self._has_times = not flags & _TIMES_ARE_CYCLES
        return self._position > 0

    def _read_record(self, data: bytes, at: int) -> JitFunction | None:
        kind, size, time = struct.unpack_from(f"{self._order}IIQ", data, at)
        if not _RECORD_HEADER_SIZE <= size <= len(data) - at:
            raise ValueError
        body, time = data[at + _RECORD_HEADER_SIZE : at + size], time if self._has_times else 0
        function = None
        if kind == _UNWINDING_INFO:
            total, header_size = struct.unpack_from(f"{self._order}QQ", body)
            self._next_eh_frame = body[24 : 24 + max(total - header_size, 0)]
        elif kind == _LOAD:
            function = self._load(body, time)
        elif kind == _MOVE:
            start, index = struct.unpack_from(f"{self._order}24xQ8xQ", body)
            if index in self._by_index:
                function = self._by_index[index]._replace(start=start, time=time)
        self._position += size
        return function

    def _load(self, body: bytes, time: int) -> JitFunction:
        start, size, index = struct.unpack_from(f"{self._order}16xQQQ", body)
        name, _, rest = body[40:].partition(b"\0")
        if size > len(rest) and any(rest):  # code may be left out, but not in part: these bytes are no record
            raise ValueError
        code = rest[len(rest) - size :] if size <= len(rest) else b""
        function = JitFunction(start, size, decode_text(name), self.path, time, code, self._next_eh_frame)
        self._by_index[index], self._next_eh_frame = function, b""
        return function
