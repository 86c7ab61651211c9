"""A process's executable mappings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import FileRequest
from pydwfl.elf.file import version_at
from pydwfl.errors import UsageError, checked_path, checked_word
from pydwfl.locks import Lock
from pydwfl.model import LAST_ADDRESS, Buffer
from pydwfl.native.unwind.space import MappedRange, Space
from pydwfl.tables import Numbering

if TYPE_CHECKING:
    from pydwfl.binaries.jit.followed import FollowedJit
    from pydwfl.binaries.jit.functions import JitFunctions

FileRequests: TypeAlias = Numbering[FileRequest]
"""The mapped files, with the number that C keeps for each mapping. Copies of a space share one table."""


class Mappings:
    """An `AddressSpace` without its lock and argument checks. A recording keeps one for each process."""

    __slots__ = ("chosen_arches", "file_requests", "generated", "space")

    def __init__(self, file_requests: FileRequests) -> None:
        self.file_requests = file_requests
        self.space = Space()
        self.generated: JitFunctions | None = None
        """What the process has put in its anonymous mappings."""
        self.chosen_arches: dict[tuple[Arch, ...], Arch | None] = {}
        """Which of several possible CPUs the mapped files turned out to be for."""

    def map(self, start: int, end: int, offset: int, file_request: FileRequest) -> None:
        self.space.map(start, end, offset, self.file_requests[file_request])
        self.chosen_arches.clear()

    def unbind(self, address: int) -> None:
        """Has the next walk seek anew the file that is mapped at `address`."""
        if mapping := self.space.find(address):
            self.map(mapping.start, mapping.end, mapping.offset, self.file_request(mapping))

    def copy(self) -> Mappings:
        copy = Mappings(self.file_requests)
        copy.space.copy_from(self.space)
        copy.generated = self.generated
        return copy

    def file_request(self, mapping: MappedRange) -> FileRequest:
        return self.file_requests.in_order[mapping.key]

    def __iter__(self) -> Iterator[FileRequest]:
        return map(self.file_request, self.space)


class AddressSpace:
    """A process's mappings, locked and checked. The public class adds `from_pid`, from a higher layer."""

    def __init__(self) -> None:
        self._mappings = Mappings(FileRequests())
        self._lock = Lock(self)
        self._numbering_lock = Lock(self)  # shared with copies, as their FileRequests are
        self._is_walked = False
        self._view: tuple[object, tuple[Arch, ...], Any] | None = None  # see unwinder.view_of
        self._jit: FollowedJit | None = None
        self._mapped_functions = 0

    def add_jit(self, path: str | os.PathLike[str]) -> None:
        """Adds a perf map or a jitdump, which may yet grow. Its functions need no `map`."""
        from pydwfl.binaries.jit.followed import FollowedJit, jit_file

        file = jit_file(os.path.abspath(checked_path("the perf map or jitdump", path)))
        with self._lock:
            mappings = self._changeable()
            self._follow(self._jit.with_file(file) if self._jit else FollowedJit([file], None))
            for mapping in list(mappings.space):
                mappings.unbind(mapping.start)

    def map(
        self,
        start: int,
        end: int,
        offset: int,
        path: str | os.PathLike[str],
        build_id: str | bytes | None = None,
        image: Buffer | None = None,
    ) -> None:
        """Maps `path` from its byte `offset` on, as a line of /proc/PID/maps has it.

        With a `build_id` (hex or raw) no other file will do. `image` is the file's bytes, as for a vDSO.
        """
        start, end = _checked_range(start, end)
        try:
            if build_id is not None:
                build_id = (bytes.fromhex(build_id) if isinstance(build_id, str) else build_id).hex()
            file_request = FileRequest(
                os.fsdecode(path), build_id or None, None if image is None else bytes(memoryview(image))
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise UsageError(
                f"map needs a path, a build id in hex or bytes, and an image in bytes: {error}"
            ) from None
        if not build_id and image is None and file_request.path.startswith("/"):
            # With no id, only this tells the file from others that come to have its path.
            file_request = file_request._replace(version=version_at(file_request.path))
        with self._lock, self._numbering_lock:
            self._changeable().map(start, end, checked_word("the offset", offset), file_request)

    def unmap(self, start: int, end: int) -> None:
        """Removes a range of addresses, keeping the rest of any mapping that it cuts."""
        with self._lock:
            self._changeable().space.unmap(*_checked_range(start, end))

    def copy(self) -> Self:
        """An independent copy, as fork makes."""
        copy = type(self)()
        with self._lock:
            copy._mappings, copy._numbering_lock = self._mappings.copy(), self._numbering_lock
            if self._jit:
                copy._follow(self._jit)
        return copy

    __copy__ = copy

    def _after_fork(self) -> None:
        # A walk only reads the mappings, but it may have been loading the generated code.
        if self._is_walked and self._mappings.generated is None:
            self._lock, self._is_walked = Lock(self), False

    def _changeable(self) -> Mappings:
        if self._is_walked:
            raise UsageError("an AddressSpace cannot be changed from the `read` of a walk through it")
        self._view = None
        return self._mappings

    def _follow(self, jit: FollowedJit) -> None:
        if self._jit:
            self._jit.owners.discard(self)
        jit.owners.add(self)
        self._mappings.generated = self._jit = jit
        self._mapped_functions = 0

    def _map_new_functions(self, jit: FollowedJit) -> None:
        """A JIT maps more memory as it runs, so a function shows that its addresses are code."""
        if not (functions := jit.read_on(self._mapped_functions)):
            return
        with self._numbering_lock:
            space, key = self._mappings.space, self._mappings.file_requests[FileRequest("//anon")]
        for function in functions:
            start, end = function.start, min(function.start + function.size, LAST_ADDRESS)
            while start < end:
                taken = space.first_in(start, end)
                if taken is None or start < taken.start:
                    space.map(start, taken.start if taken else end, 0, key)
                start = taken.end if taken else end
        self._mapped_functions += len(functions)


def space_with_jit(generated: JitFunctions) -> AddressSpace:
    """An empty space of a process whose generated code is known."""
    space = AddressSpace()
    space._mappings.generated = generated
    return space


def _checked_range(start: int, end: int) -> tuple[int, int]:
    start, end = checked_word("the start", start), checked_word("the end", end)
    if end <= start:
        raise UsageError(f"the range {start:#x}-{end:#x} is empty: give its start and its end, not its size")
    return start, end
