"""`Profile`: samples added up by call chain."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydwfl.errors import UsageError, checked_integer
from pydwfl.model import Frame, InlinedCall, Location, Sample, Stack
from pydwfl.native.totals import Totals
from pydwfl.tables import Numbering

_LARGEST_COUNT = (1 << 64) - 1


class Context(NamedTuple):
    """Samples with the same call chain are added together only if all of this is the same too."""

    event: str
    comm: str | None
    pid: int | None
    tid: int | None
    end: str


class ProfileEntry(NamedTuple):
    context: Context
    stack: Sequence[int]
    """Indexes into the profile's `locations`, innermost first."""
    samples: int
    period: int


class Profile:
    """Samples added up by call chain. It can be pickled and merged, and threads may share it.

    Only `add_stack`, `merge` and `events` are public. The rest serves pydwfl's own sources and outputs,
    as does iteration, which gives each distinct stack.
    """

    def __init__(self) -> None:
        self._locations = Numbering[Location]()
        self._contexts = Numbering[Context]()
        self.totals = Totals()
        self._lock = threading.RLock()

    @property
    def locations(self) -> Sequence[Location]:
        return self._locations.in_order

    @property
    def contexts(self) -> Sequence[Context]:
        return self._contexts.in_order

    @property
    def events(self) -> list[str]:
        """The events that have samples, in order of first appearance."""
        return list(dict.fromkeys(context.event for context in self._contexts))

    def __iter__(self) -> Iterator[ProfileEntry]:
        with self._lock:
            contexts = self._contexts.in_order
            return iter(
                [ProfileEntry(contexts[number], stack, n, period) for number, stack, n, period in self.totals]
            )

    def add_stack(
        self,
        stack: Stack | Sample,
        *,
        event: str = "samples",
        comm: str | None = None,
        pid: int | None = None,
        tid: int | None = None,
        period: int = 1,
    ) -> None:
        """Counts one sample."""
        self.add(Context(event, comm, pid, tid, stack.end), _locations_of(stack.frames), 1, period)

    def merge(self, other: "Profile") -> None:
        """Adds the samples of `other` to this profile."""
        if other is self:
            raise UsageError("a profile cannot be merged into itself")
        first, second = sorted((self, other), key=id)  # one order for all, so that no two merges deadlock
        with first._lock, second._lock:
            self.add_totals(*other.__getstate__())

    def add(self, context: Context, locations: Iterable[Location], samples: int, period: int) -> None:
        """Counts a chain of locations, innermost first."""
        period = checked_integer("the period", period, 0, _LARGEST_COUNT)
        with self._lock:
            numbers = self._locations.numbers(locations)
            self.totals.add(self._contexts[context], numbers, samples, period)

    def add_totals(
        self,
        totals: Totals,
        contexts: Mapping[int, Context],
        locations: Iterable[Location],
        positions: Iterable[int] | None = None,
    ) -> None:
        """Adds `totals`, given the context and the location that each of their numbers stands for.

        Frame number n is `locations[n]`, or `locations[positions[n]]` if there are `positions`.
        """
        numbers = dict(zip(contexts, self._contexts.numbers(contexts.values()), strict=True))
        table = [numbers.get(number, 0) for number in range(max(numbers, default=0) + 1)]
        frames = self._locations.numbers(locations)
        self.totals.merge(totals, table, frames if positions is None else map(frames.__getitem__, positions))

    # Stored pickles hold this tuple, and name Profile, Context, Location, InlinedCall and Totals by module.
    def __getstate__(self) -> tuple[Totals, dict[int, Context], list[Location]]:
        return self.totals, dict(enumerate(self._contexts)), self._locations.in_order

    def __setstate__(self, state: tuple[Totals, dict[int, Context], list[Location]]) -> None:
        Profile.__init__(self)
        self.add_totals(*state)


def _locations_of(frames: Iterable[Frame]) -> Iterator[Location]:
    """The reverse of `frames_at`. A frame does not tell its file offset, so its address stands in."""
    calls = []
    for f in frames:
        if f.inlined:
            calls.append(InlinedCall(f.function, f.symbol, f.file, f.line))
            continue
        place = f.module, f.build_id, f.pc if f.address is None else f.address, f.address
        yield Location(*place, f.function, f.symbol, f.offset, f.kernel, f.file, f.line, tuple(calls))
        calls = []
