"""`Profile`: samples added up by call chain."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from pydwfl.errors import UsageError, checked_integer
from pydwfl.locks import Lock
from pydwfl.model import End, Frame, InlinedCall, Location, NamelessFrame, Sample, Stack, frames_at
from pydwfl.native.totals import Timeline, Totals
from pydwfl.tables import Memo, Numbering

_LARGEST_COUNT = (1 << 64) - 1
_UNLABELLED = Sample(None, None, None, None, None, "samples", 1, None, "complete", [])


class Context(NamedTuple):
    """Samples with the same call chain are added together only if all of this is the same too."""

    event: str
    comm: str | None
    pid: int | None
    tid: int | None
    end: End


class ProfileEntry(NamedTuple):
    context: Context
    stack: Sequence[int]
    """Indexes into the profile's `locations`, innermost first."""
    samples: int
    period: int


class ProfileFrame(NamedTuple):
    """A `Frame` without `pc`, `is_activation` and `via`, in which the samples of one stack may differ."""

    module: str | None
    build_id: str | None
    address: int | None
    function: str | None
    symbol: str | None
    offset: int | None
    file: str | None
    line: int | None
    inlined: bool
    kernel: bool


class ProfileStack(NamedTuple):
    """A distinct stack of a profile, innermost frame first, with its samples' number and summed period."""

    frames: list[ProfileFrame]
    samples: int
    period: int
    event: str
    comm: str | None
    pid: int | None
    tid: int | None
    end: End


class Profile:
    """Samples added up by call chain. It can be pickled and merged, and threads may share it.

    Only `add_stack`, `merge`, `stacks` and `events` are public. The rest, with iteration, serves pydwfl's own
    sources and outputs, on a profile that no other thread has: see `snapshot`.
    """

    def __init__(self) -> None:
        self._locations = Numbering[Location]()
        self._contexts = Numbering[Context]()
        self.totals = Totals()
        self.timeline = Timeline()
        """Of those samples whose time was given."""
        self.process_names: dict[Context, str] = {}
        """The last name of each context's process, where the source tells it."""
        self._lock = Lock(self)

    @property
    def locations(self) -> Sequence[Location]:
        return self._locations.in_order

    @property
    def contexts(self) -> Sequence[Context]:
        return self._contexts.in_order

    @property
    def events(self) -> list[str]:
        """The events that have samples, in order of first appearance."""
        with self._lock:
            return list(dict.fromkeys(context.event for context in self.contexts))

    def __iter__(self) -> Iterator[ProfileEntry]:
        with self._lock:
            contexts = self._contexts.in_order
            return iter(
                [ProfileEntry(contexts[number], stack, n, period) for number, stack, n, period in self.totals]
            )

    def stacks(self) -> Iterator[ProfileStack]:
        """Each distinct stack that the profile has at this moment, in order of first appearance."""
        frames_of = Memo[int, list[ProfileFrame]](lambda index: _frames_at(self.locations[index]))
        return (
            ProfileStack([frame for index in stack for frame in frames_of[index]], samples, period, *context)
            for context, stack, samples, period in self
        )

    def add_stack(
        self,
        stack: Stack | Sample,
        *,
        event: str | EllipsisType = ...,
        comm: str | EllipsisType | None = ...,
        pid: int | EllipsisType | None = ...,
        tid: int | EllipsisType | None = ...,
        period: int | EllipsisType = ...,
        count: int = 1,
    ) -> None:
        """Counts `count` samples, each of `period`.

        A keyword that is left out has a Sample's own value. For a Stack it is "samples", None or 1.
        """
        if not isinstance(stack, Stack | Sample):
            raise UsageError(f"add_stack takes a Stack or a Sample, not {stack!r:.60}")
        own = stack if isinstance(stack, Sample) else _UNLABELLED
        context = Context(
            own.event if event is ... else event,
            own.comm if comm is ... else comm,
            own.pid if pid is ... else pid,
            own.tid if tid is ... else tid,
            stack.end,
        )
        period = checked_integer("the period", own.period if period is ... else period, 0, _LARGEST_COUNT)
        if count := checked_integer("the count", count, 0, _LARGEST_COUNT):
            self.add(context, _locations_of(stack.frames), count, count * period, own.time)

    def merge(self, other: "Profile") -> None:
        """Adds the samples of `other` to this profile."""
        if other is self:
            raise UsageError("a profile cannot be merged into itself")
        first, second = sorted((self, other), key=id)  # one order for all, so that no two merges deadlock
        with first._lock, second._lock:
            contexts = dict(enumerate(other.contexts))
            self.add_totals(other.totals, contexts, other.locations, timeline=other.timeline)
            self.process_names |= other.process_names

    def snapshot(self) -> "Profile":
        """A copy to read at leisure, while other threads add to this profile."""
        copy = Profile()
        with self._lock:
            # In this order, none has a number that the next lacks.
            copy.timeline, copy.totals = self.timeline.copy(), self.totals.copy()
            copy._contexts, copy._locations = self._contexts.duplicate(), self._locations.duplicate()
            copy.process_names = self.process_names.copy()
        return copy

    def add(
        self,
        context: Context,
        locations: Iterable[Location],
        samples: int,
        period: int,
        time: int | None = None,
    ) -> None:
        """Counts a chain of locations, innermost first. `time` is in nanoseconds."""
        period = checked_integer("the period", period, 0, _LARGEST_COUNT)
        with self._lock:
            numbers = self._locations.numbers(locations)
            stack = self.totals.add(self._contexts[context], numbers, samples, period)
            if time is not None:
                self.timeline.add(stack, time, samples, period)

    def add_totals(
        self,
        totals: Totals,
        contexts: Mapping[int, Context],
        locations: Iterable[Location],
        positions: Iterable[int] | None = None,
        timeline: Timeline | None = None,
    ) -> None:
        """Adds `totals`, given the context and the location that each of their numbers stands for.

        Frame number n is `locations[n]`, or `locations[positions[n]]` if there are `positions`.
        """
        table = array("I", [0]) * (max(contexts, default=0) + 1)
        for theirs, ours in zip(contexts, self._contexts.numbers(contexts.values()), strict=True):
            table[theirs] = ours
        frames = self._locations.numbers(locations)
        stacks = self.totals.merge(
            totals, table, frames if positions is None else map(frames.__getitem__, positions)
        )
        if timeline is not None:
            self.timeline.merge(timeline, stacks)

    # Stored pickles hold this tuple, or its first three parts, and name the classes in it by module.
    def __getstate__(self) -> tuple[Any, ...]:
        copy = self.snapshot()  # pickle reads the state after this has returned
        return copy.totals, dict(enumerate(copy.contexts)), copy.locations, copy.timeline, copy.process_names

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Profile.__init__(self)
        totals, contexts, locations, *later = state
        timeline, self.process_names = later or (None, {})
        self.add_totals(totals, contexts, locations, timeline=timeline)


def _frames_at(location: Location) -> list[ProfileFrame]:
    frames = frames_at(location, pc=0, is_activation=False, via="recorded")
    return [ProfileFrame._make(getattr(frame, name) for name in ProfileFrame._fields) for frame in frames]


def _locations_of(frames: Iterable[Frame]) -> Iterator[Location]:
    """The reverse of `frames_at`. A frame does not tell its file offset, so its address stands in."""
    inlined: list[Frame] = []
    for frame in frames:
        if frame.inlined:
            inlined.append(frame)
            continue
        if inlined and frame.via == "interpreter":  # they are its host's, which comes later
            yield _location(inlined.pop(), inlined)
            inlined = []
        yield _location(frame, inlined)
        inlined = []


def _location(f: Frame, inlined: list[Frame]) -> Location:
    pc, _, module, build_id, address, function, symbol, offset, file, line, _, kernel, via = f
    file_offset = address if address is not None else 0 if via == "interpreter" else pc
    calls = tuple([InlinedCall(c.function, c.symbol, c.file, c.line) for c in inlined]) if inlined else ()
    start = f.start if isinstance(f, NamelessFrame) else None
    row = module, build_id, file_offset, address, function, symbol, offset, kernel, file, line, calls, start
    return tuple.__new__(Location, row)  # a third of the constructor's cost
