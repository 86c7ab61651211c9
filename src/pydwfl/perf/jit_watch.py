"""Finds a recording's perf maps and jitdumps, and keeps what they say in step with its samples."""

from __future__ import annotations

import os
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


class _Findings:
    """What is worth saying of any number of processes, in a fixed amount of memory."""

    _problems: tuple[str, ...] = ()
    _lacking = 0
    _first_lacked = ""
    _stray: str | None = None
    _has_guessed_order = False

    def add(self, process: JitFunctions) -> None:
        problems = (f"{file.problem}." for file in process.files if file.problem)
        self._problems = tuple(dict.fromkeys([*self._problems, *problems]))[:_MOST_NOTES]
        if process.has_unknown_code and not any(file.found for file in process.files):
            if not self._lacking:
                self._first_lacked = " or ".join(file.place for file in process.files[-1].candidates)
            self._lacking += 1
        self._stray = self._stray or min(process.strays, default=None)
        self._has_guessed_order |= process.has_guessed_order

    def notes(self) -> list[str]:
        notes = list(self._problems)
        if self._lacking:
            others = f", and likewise for {self._lacking - 1} more" if self._lacking > 1 else ""
            notes.append(
                f"A process ran generated code, but there is no {self._first_lacked}{others}: have the JIT "
                "write a perf map or jitdump (python -X perf, node --perf-prof), and copy it beside the "
                "recording."
            )
        if self._stray:
            notes.append(f"{self._stray} is named for another pid, and was matched by its addresses.")
        if self._has_guessed_order:
            notes.append(
                "A JIT used addresses again, so some frames have a later function's name and no callers: "
                "record with -k mono."
            )
        return notes


class JitWatch:
    """The `Timeline` of a recording."""

    def __init__(self, stream: RecordStream, loop: SampleLoop, walker: Walker) -> None:
        self._stream = stream
        self._loop = loop
        self._walker = walker
        folder = os.path.dirname(os.path.abspath(stream.name)) if os.path.exists(stream.name) else None
        files = walker.finder.search_path
        self._places = files.root, TreeFile(files.bundle.tree, "") if files.bundle else folder
        self._processes: dict[JitFunctions, None] = {}
        self._of_released = _Findings()
        self._due: dict[JitFunctions, int] = {}

    @cached_property
    def search_path(self) -> JitSearchPath:
        from pydwfl.binaries.jit.search_path import JitSearchPath

        return JitSearchPath(*self._places)

    def functions_of(self, pid: int, parent: JitFunctions | None = None) -> JitFunctions:
        from pydwfl.binaries.jit.functions import JitFunctions

        functions = JitFunctions(pid, self.search_path, parent, self)
        self._processes[functions] = None
        return functions

    def release(self, functions: JitFunctions) -> None:
        """For when their process is gone. Its children may still hold them, and run them."""
        self._walker.retire_generated_code(functions)
        self.search_path.release_map(functions.files[0])
        self._of_released.add(functions)
        del self._processes[functions]

    @property
    def notes(self) -> list[str]:
        """Why generated code lacks names or callers, and what to do about it."""
        findings = _Findings()
        vars(findings).update(vars(self._of_released))
        for process in self._processes:
            findings.add(process)
        return findings.notes()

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
