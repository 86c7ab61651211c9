"""Adds one event of a profile up by function, line, module or thread: what `pydwfl report` prints."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain, pairwise
from operator import itemgetter
from typing import NamedTuple

from pydwfl.model import Location
from pydwfl.output.functions import Functions
from pydwfl.output.interpreter import is_interpreter, is_python_function
from pydwfl.output.short_names import short_name
from pydwfl.output.viewers import WHOLE_ENDS, ShownFrame, shown_frames
from pydwfl.profile import Context, Profile, ProfileEntry
from pydwfl.tables import Memo, Numbering

SORTS = ("function", "line", "module", "thread")


class Subject(NamedTuple):
    """What a row is about."""

    name: str
    module: str | None = None
    function: str | None = None
    """That of a line."""


class Row(NamedTuple):
    subject: Subject
    self: int
    total: int
    base_self: int
    base_total: int


class Tally:
    """The weights in one profile. Subjects are numbers here, and a stack counts once for each that it has."""

    def __init__(
        self,
        entries: Sequence[ProfileEntry],
        subjects_of: Callable[[ProfileEntry], list[int]],
        owner_of: Callable[[list[int]], int] = itemgetter(0),
    ) -> None:
        self._entries, self._subjects_of = entries, subjects_of
        self.samples = sum(entry.samples for entry in entries)
        self.period = sum(entry.period for entry in entries)
        self.weight = self.period or self.samples
        """Where no period was recorded, each sample counts as one."""
        self.own, self.total, self.incomplete = Counter[int](), Counter[int](), Counter[str]()
        total = self.total
        for entry, subjects, weight in self._stacks():
            self.own[owner_of(subjects)] += weight
            for subject in set(subjects):
                total[subject] = total.get(subject, 0) + weight
            if entry.context.end not in WHOLE_ENDS:
                self.incomplete[entry.context.end] += weight

    def calls(self, subjects: set[int], skipped: Set[int]) -> Counter[tuple[int, int]]:
        """The weight of each pair of a callee and its caller that has one of `subjects`, recursion aside."""
        weights = Counter[tuple[int, int]]()
        for _, stack, weight in self._stacks():
            if subjects.isdisjoint(stack):
                continue
            for call in set(pairwise(subject for subject in stack if subject not in skipped)):
                if call[0] != call[1] and not subjects.isdisjoint(call):
                    weights[call] += weight
        return weights

    def _stacks(self) -> Iterator[tuple[ProfileEntry, list[int], int]]:
        for entry in self._entries:
            yield entry, self._subjects_of(entry), entry.period if self.period else entry.samples


class Link(NamedTuple):
    """A caller or a callee, and the weight of the stacks that have that call."""

    subject: Subject
    total: int
    base_total: int


class Neighbourhood(NamedTuple):
    row: Row
    callers: list[Link]
    callees: list[Link]


class Report:
    def __init__(
        self,
        profile: Profile,
        event: str,
        sort: str,
        base: Profile | None = None,
        hides_kernel: bool = False,
        folds_interpreter: bool = False,
    ) -> None:
        self.event, self.sort, self.has_base = event, sort, base is not None
        self.hides_kernel = hides_kernel and sort != "thread"
        self._folds_interpreter = folds_interpreter and sort == "function"
        self.has_folded = False
        """Whether some of the interpreter's own weight went to a caller."""
        self._functions = Functions(profile, base)
        self._subjects = Numbering[Subject]()
        self._interpreters: set[int] = set()
        self._python: set[int] = set()
        self.tally = self._tally(profile)
        self.base = self._tally(Profile() if base is None else base)

    def rows(self) -> list[Row]:
        """By falling own weight."""
        now, base = self.tally, self.base
        rows = [
            Row(s, now.own[n], now.total[n], base.own[n], base.total[n]) for s, n in self._subjects.items()
        ]
        return sorted(rows, key=lambda row: (-row.self, -row.total, -row.base_self, row.subject.name))

    def find(self, name: str) -> list[Row]:
        """The functions so named, with or without scopes and arguments; else those that contain `name`."""
        rows = [(row, short_name(row.subject.name)) for row in self.rows()]
        tests: list[Callable[[str, str], bool]] = [
            lambda full, short: name in (full, short, short.replace("<…>", "")),
            lambda _, short: f"::{name}:" in f"{short.replace('<…>', '')}:",
            lambda full, _: name.casefold() in full.casefold(),
        ]
        found = ([row for row, short in rows if test(row.subject.name, short)] for test in tests)
        return sorted(next(filter(None, found), []), key=lambda row: -row.total)

    def neighbourhoods(self, rows: Sequence[Row]) -> list[Neighbourhood]:
        """Each row's callers and callees. A Python function's lie beyond the interpreter's own frames."""
        around = {self._subjects[row.subject]: Neighbourhood(row, [], []) for row in rows}
        python = {n: each for n, each in around.items() if n in self._python}
        self._link(python, self._interpreters)
        self._link({n: each for n, each in around.items() if n not in python}, set())
        return list(around.values())

    def _link(self, around: dict[int, Neighbourhood], skipped: Set[int]) -> None:
        if not around:
            return
        now, base = (tally.calls(set(around), skipped) for tally in (self.tally, self.base))
        subjects = self._subjects.in_order
        for call in sorted({*now, *base}, key=lambda call: (-now[call], -base[call], call)):
            callee, caller = call
            if callee in around:
                around[callee].callers.append(Link(subjects[caller], now[call], base[call]))
            if caller in around:
                around[caller].callees.append(Link(subjects[callee], now[call], base[call]))

    def _tally(self, profile: Profile) -> Tally:
        entries = [entry for entry in profile if entry.context.event == self.event]
        if self.sort == "thread":
            return Tally(entries, lambda entry: [self._subjects[self._thread(entry.context)]])
        numbers_at = Memo[int, list[int]](lambda n: self._subjects.numbers(self._at(profile.locations[n])))

        def subjects_of(entry: ProfileEntry) -> list[int]:
            stack = entry.stack
            if self.hides_kernel:
                stack = [n for n in stack if not profile.locations[n].kernel] or stack
            subjects = list(chain.from_iterable(map(numbers_at.__getitem__, stack)))
            return subjects or [self._subjects[Subject("[no frames]")]]

        return Tally(entries, subjects_of, self._owner)

    def _owner(self, stack: list[int]) -> int:
        """Whose own weight a stack is. A Python function is never innermost: the interpreter runs it."""
        if self._folds_interpreter and stack[0] in self._interpreters and not self._python.isdisjoint(stack):
            self.has_folded = True
            return next(subject for subject in stack if subject not in self._interpreters)
        return stack[0]

    def _thread(self, context: Context) -> Subject:
        name = context.comm or "[unknown]"
        # A base's threads have other ids.
        return Subject(name if self.has_base or context.tid is None else f"{name} ({context.tid})")

    def _at(self, location: Location) -> Iterable[Subject]:
        """Innermost first."""
        if self.sort == "module":
            module = location.module or "[unknown]"
            # Another build often lies in another folder.
            return [Subject(module.rpartition("/")[2]) if self.has_base else Subject(module, location.module)]
        return [self._of_frame(frame, location) for frame in shown_frames(location)]

    def _of_frame(self, frame: ShownFrame, location: Location) -> Subject:
        name, module = self._functions.of(frame, location)
        if self.sort == "line" and frame.file:
            file = frame.file.rpartition("/")[2] if self.has_base else frame.file
            return Subject(f"{file}:{frame.line or 0}", module, name)
        subject = Subject(name, module)
        if is_interpreter(name, location.module):
            self._interpreters.add(self._subjects[subject])
        elif is_python_function(name):
            self._python.add(self._subjects[subject])
        return subject
