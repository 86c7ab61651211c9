"""The functions that one process generated at run time."""

from collections import deque
from collections.abc import Iterator
from typing import Protocol

from pydwfl.binaries.jit.formats import Jitdump, JitFile, JitFunction
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.model import LAST_ADDRESS, Location, path_text
from pydwfl.native.unwind.space import Space

_MISSED = 0
"""Stands for a function's number at an address where a look-up found none."""


class Clock(Protocol):
    """The clock of a recording."""

    @property
    def is_monotonic(self) -> bool:
        """Whether its times can be compared with a jitdump's."""

    def now(self) -> int: ...

    def remind(self, time: int, functions: "JitFunctions") -> None:
        """Has `functions.catch_up` called before the first sample at or after `time`."""


class JitFunctions:
    """Nothing is read until an address is asked for. There is no `clock` for a running process.

    Where an address was reused, the function that held it at the sample's time names it. If the times
    cannot be compared, the last function does.
    """

    def __init__(
        self,
        pid: int,
        search_path: JitSearchPath,
        parent: "JitFunctions | None" = None,
        clock: Clock | None = None,
    ) -> None:
        self._search_path = search_path
        self._parent = parent
        self._clock = clock
        self.files: list[JitFile] = [search_path.claim_map(pid)]
        self.strays: set[str] = set()
        """The perf maps of other pids that have named some of this process's addresses."""
        self.has_unknown_code = False
        self.has_guessed_order = False
        """Whether a looked-up address was held by several functions of a jitdump, in unknown order."""
        self._functions: list[JitFunction | None] = [None]
        self._waiting: deque[JitFunction] = deque()
        self._asked_for: set[int] = set()
        self._of_unknown_order: set[int] = set()
        self._is_outdated = False
        self._ranges = Space()

    @property
    def count(self) -> int:
        """How many functions have been read."""
        return len(self._functions) - 1 + len(self._waiting)

    def add_dump(self, path: str) -> None:
        if all(file.path != path for file in self.files):
            self.files.append(Jitdump(path, self._search_path.of(path)))

    def at(self, address: int) -> JitFunction | None:
        function, used = self._own_or_other(address), self._search_path.used
        if function and used is not None:
            used.add(function.source)
        return function

    def _own_or_other(self, address: int) -> JitFunction | None:
        """A forked child also runs, and returns into, what its parent had generated."""
        process: JitFunctions | None = self
        while process is not None:
            if function := process._own(address):
                return function
            process = process._parent
        if function := self._search_path.stray_function(address):
            self.strays.add(function.source)
        else:
            self.has_unknown_code = True
        return function

    def catch_up(self) -> bool:
        """Applies the changes that are now due. True if they make an earlier answer of `at` stale."""
        if self._asked_for:
            self._advance()
        is_outdated, self._is_outdated = self._is_outdated, False
        return is_outdated

    def _own(self, address: int) -> JitFunction | None:
        if address not in self._ranges:
            self._advance()
        found = self._ranges.find(address)
        if not found and address < LAST_ADDRESS:
            self._ranges.map(address, address + 1, 0, _MISSED)
        number = found.key if found else _MISSED
        self._asked_for.add(number)
        self.has_guessed_order |= number in self._of_unknown_order
        return self._functions[number]

    def _advance(self) -> None:
        if not self._waiting:
            for file in self.files:
                self._waiting += file.read_more()
        clock = self._clock
        while self._waiting:
            function = self._waiting[0]
            replaced = list(self._numbers_under(function))
            if replaced and clock and clock.is_monotonic and function.time > clock.now():
                clock.remind(function.time, self)
                return
            self._add(self._waiting.popleft(), replaced)

    def _add(self, function: JitFunction, replaced: list[int]) -> None:
        number = len(self._functions)
        if replaced:
            self._is_outdated |= not self._asked_for.isdisjoint(replaced)
            is_timed = self._clock is None or (self._clock.is_monotonic and function.time)
            if not is_timed and any(self._had_other_code(old, function) for old in replaced):
                # A sample may be of the earlier code, from which this one's rules would make false frames.
                function = function._replace(code=b"", eh_frame=b"")
                self._of_unknown_order.add(number)
        self._ranges.map(function.start, _end(function), 0, number)
        self._functions.append(function)

    def _had_other_code(self, number: int, function: JitFunction) -> bool:
        old = self._functions[number]
        if old is None or not old.code:
            return number in self._of_unknown_order
        return (old.start, old.code) != (function.start, function.code)

    def _numbers_under(self, function: JitFunction) -> Iterator[int]:
        start, end = function.start, _end(function)
        while start < end and (found := self._ranges.first_in(start, end)):
            yield found.key
            start = found.end


def _end(function: JitFunction) -> int:
    return min(function.start + function.size, LAST_ADDRESS)


def jit_location(function: JitFunction, address: int, namer: Namer) -> Location:
    name, offset = namer.function_name(function.name), address - function.start
    return Location(path_text(function.source), None, address, None, name, function.name, offset)
