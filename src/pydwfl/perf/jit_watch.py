"""Finds a recording's perf maps and jitdumps, and keeps what they say in step with its samples."""

from __future__ import annotations

import os
from itertools import count
from typing import TYPE_CHECKING

from pydwfl.binaries.files.trees import TreeFile
from pydwfl.native.records.batcher import NO_DEADLINE, SampleLoop
from pydwfl.perf.format.stream import RecordStream
from pydwfl.tables import cached_property
from pydwfl.unwind.walker import Walker

if TYPE_CHECKING:
    from pydwfl.binaries.jit.functions import JitFunctions
    from pydwfl.binaries.jit.search_path import JitSearchPath

_MOST_NOTES = 3


class JitFindings:
    """What is worth saying of any number of processes, in whatever order and however often each is added."""

    _problems: tuple[str, ...] = ()
    lacking = 0
    """A bit for each process without a map or dump, by its number. `of` leaves it to the caller."""
    _first_lacked: tuple[int, str] | None = None
    _stray: str | None = None
    _has_guessed_order = False

    @classmethod
    def of(cls, process: JitFunctions, number: int) -> JitFindings:
        own = cls()
        own._problems = tuple(f"{file.problem}." for file in process.files if file.problem)
        if _lacks_files(process):
            own._first_lacked = number, " or ".join(file.place for file in process.files[-1].candidates)
        own._stray = min(process.strays, default=None)
        own._has_guessed_order = process.has_guessed_order
        return own

    def __or__(self, other: JitFindings) -> JitFindings:
        both = JitFindings()
        both._problems = tuple(sorted({*self._problems, *other._problems})[:_MOST_NOTES])
        both.lacking = self.lacking | other.lacking
        both._first_lacked = min(filter(None, (self._first_lacked, other._first_lacked)), default=None)
        both._stray = min(filter(None, (self._stray, other._stray)), default=None)
        both._has_guessed_order = self._has_guessed_order or other._has_guessed_order
        return both

    def notes(self, for_map: str | None) -> list[str]:
        """Why generated code lacks names or callers, and what to do. Without `for_map`, no map is missed."""
        notes = list(self._problems)
        if for_map and self._first_lacked:
            lacking, place = self.lacking.bit_count(), self._first_lacked[1]
            others = f", and likewise for {lacking - 1} more" if lacking > 1 else ""
            notes.append(f"A process ran generated code, but there is no {place}{others}: {for_map}.")
        if self._stray:
            notes.append(f"{self._stray} is named for another pid, and was matched by its addresses.")
        if self._has_guessed_order:
            notes.append(
                "A JIT used addresses again, so some frames have a later function's name and no callers: "
                "record with -k mono."
            )
        return notes


def _lacks_files(process: JitFunctions) -> bool:
    return process.has_unknown_code and not any(file.found for file in process.files)


def _set_bit(bits: bytearray, number: int) -> None:
    bits += bytes(max(0, number // 8 + 1 - len(bits)))
    bits[number // 8] |= 1 << number % 8


class JitWatch:
    """The `Clock` of a recording."""

    def __init__(self, stream: RecordStream, loop: SampleLoop, walker: Walker) -> None:
        self._stream = stream
        self._loop = loop
        self._walker = walker
        folder = os.path.dirname(os.path.abspath(stream.name)) if os.path.exists(stream.name) else None
        files = walker.finder.search_path
        self._places = files.root, TreeFile(files.bundle.tree, "") if files.bundle else folder
        self._processes: dict[JitFunctions, int] = {}
        self._numbers = count()
        self._of_released = JitFindings()
        self._released_lacking = bytearray()  # an int would be copied whole for each process
        self._due: dict[JitFunctions, int] = {}

    @cached_property
    def search_path(self) -> JitSearchPath:
        from pydwfl.binaries.jit.search_path import JitSearchPath

        return JitSearchPath(*self._places)

    def functions_of(self, pid: int, parent: JitFunctions | None = None) -> JitFunctions:
        from pydwfl.binaries.jit.functions import JitFunctions

        functions = JitFunctions(pid, self.search_path, parent, self)
        self._processes[functions] = next(self._numbers)
        return functions

    def release(self, functions: JitFunctions) -> None:
        """Lets go of the functions of a process that is gone. Its children may still hold and run them."""
        self._walker.retire_generated_code(functions)
        self.search_path.release_map(functions.files[0])
        number = self._processes.pop(functions)
        self._of_released |= JitFindings.of(functions, number)
        if _lacks_files(functions):
            _set_bit(self._released_lacking, number)

    @property
    def findings(self) -> JitFindings:
        findings, lacking = JitFindings() | self._of_released, self._released_lacking.copy()
        for process, number in self._processes.items():
            findings |= JitFindings.of(process, number)
            if _lacks_files(process):
                _set_bit(lacking, number)
        findings.lacking = int.from_bytes(lacking, "little")
        return findings

    @property
    def is_monotonic(self) -> bool:
        return self._stream.uses_monotonic_clock

    def now(self) -> int:
        return self._loop.sample.time

    def remind(self, time: int, functions: JitFunctions) -> None:
        self._due[functions] = time
        self._loop.native.deadline = min(self._loop.native.deadline, time)

    def catch_up(self) -> None:
        """Applies the jitdump records that are due by the time of the current sample."""
        self._walker.sites.name_all()  # earlier samples keep the earlier names
        for functions in [functions for functions, time in self._due.items() if time <= self.now()]:
            del self._due[functions]
            if functions.catch_up():
                self._walker.retire_all_generated_code()
                self._loop.contexts.clear()
        self._loop.native.deadline = min(self._due.values(), default=NO_DEADLINE)
