"""Finds a recording's perf maps and jitdumps, and keeps what they say in step with its samples."""

import os

from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.native.records.batcher import NO_DEADLINE, SampleLoop
from pydwfl.perf.format.stream import RecordStream
from pydwfl.unwind.walker import Walker

_MOST_NOTES = 3


class JitWatch:
    """The `Timeline` of a recording."""

    def __init__(self, stream: RecordStream, loop: SampleLoop, walker: Walker) -> None:
        self._stream = stream
        self._loop = loop
        self._walker = walker
        folder = os.path.dirname(os.path.abspath(stream.name)) if os.path.exists(stream.name) else None
        self._search_path = JitSearchPath(walker.finder.search_path.root, folder)
        self._processes: list[JitFunctions] = []
        self._due: dict[JitFunctions, int] = {}

    def functions_of(self, pid: int, parent: JitFunctions | None = None) -> JitFunctions:
        self._processes.append(JitFunctions(pid, self._search_path, parent, self))
        return self._processes[-1]

    @property
    def notes(self) -> list[str]:
        """Why generated code lacks names or callers, and what to do about it."""
        processes = self._processes
        problems = (f"{file.problem}." for process in processes for file in process.files if file.problem)
        notes = list(dict.fromkeys(problems))[:_MOST_NOTES]
        if lacking := [p for p in processes if p.has_unknown_code and not any(f.found for f in p.files)]:
            paths = " or ".join(file.place for file in lacking[0].files[-1].candidates)
            others = f", and likewise for {len(lacking) - 1} more" if lacking[1:] else ""
            notes.append(
                f"A process ran generated code, but there is no {paths}{others}: have the JIT write "
                "a perf map or jitdump (python -X perf, node --perf-prof), and copy it beside the recording."
            )
        if strays := sorted(stray for process in processes for stray in process.strays):
            notes.append(f"{strays[0]} is named for another pid, and was matched by its addresses.")
        if any(process.has_guessed_order for process in processes):
            notes.append(
                "A JIT used addresses again, so some frames have a later function's name and no callers: "
                "record with -k mono."
            )
        return notes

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
                self._walker.forget_generated_code()
                self._loop.invalidate_all_tasks()
        self._loop.native.deadline = min(self._due.values(), default=NO_DEADLINE)
