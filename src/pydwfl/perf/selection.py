"""Which samples to keep: --pid, --tid, --comm, --event and --time."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from pydwfl.errors import InputError, UsageError, checked_integer
from pydwfl.perf.format.stream import RecordStream

Ids: TypeAlias = int | str | Iterable[int] | None
Names: TypeAlias = str | Iterable[str] | None
Times: TypeAlias = str | tuple[int | None, int | None] | None

_LAST_TIME = (1 << 64) - 1


class Selection:
    """Each filter is one value, several, or text as on the command line. All must match."""

    def __init__(self, pid: Ids, tid: Ids, comm: Names, event: Names, time: Times) -> None:
        self._pids = _ids("pid", pid)
        self._tids = _ids("tid", tid)
        self._comms = _names("comm", comm)
        self._events = _names("event", event)
        self._fractions = _fractions(time) if isinstance(time, str) and "%" in time else []
        self._times = [] if self._fractions else _time_ranges(time)
        self.is_active = bool(self._pids or self._tids or self._comms or self._events) or time is not None

    def times(self, stream: RecordStream) -> list[tuple[int, int]]:
        """Inclusive, in nanoseconds; empty to keep all."""
        if not self._fractions:
            return self._times
        if stream.sample_times is None:
            raise InputError(
                f"{stream.name} does not say when its samples start and end: give time in seconds"
            )
        first, last = stream.sample_times
        ranges = (
            [first + round(fraction * (last - first)) for fraction in fractions]
            for fractions in self._fractions
        )
        # As in perf, a sample on the border of two slices belongs to the later.
        return [(start, end - (start < end < last)) for start, end in ranges]

    def keeps(self, pid: int, tid: int, comm: str | None, event: str) -> bool:
        return (
            (not self._pids or pid in self._pids)
            and (not self._tids or tid in self._tids)
            and (not self._comms or comm in self._comms)
            and self.keeps_event(event)
        )

    def keeps_event(self, event: str) -> bool:
        """A name matches with or without modifiers, as "cycles" does "cycles:u" and "cycles/period=9/"."""
        return not self._events or any(
            event == name
            or (event.startswith(name) and re.fullmatch(r":[ukhIGHpPSDWeb]+|/.*/\w*", event[len(name) :]))
            for name in self._events
        )


def _ids(option: str, ids: Ids) -> set[int]:
    if ids is None:
        return set()
    try:
        return set(
            map(int, ids.split(",") if isinstance(ids, str) else [ids] if isinstance(ids, int) else ids)
        )
    except (TypeError, ValueError):
        raise UsageError(f"{option} takes numbers separated by commas, not {ids!r}") from None


def _names(option: str, names: Names) -> set[str]:
    if isinstance(names, str):
        return {names, *names.split(",")}  # a name may itself hold a comma
    listed = list(names) if isinstance(names, Iterable) else [] if names is None else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} takes a name or several, as text, not {names!r}")
    return set(listed)


def _time_ranges(times: Times) -> list[tuple[int, int]]:
    if times is None:
        return []
    if not isinstance(times, str) and not (isinstance(times, tuple | list) and len(times) == 2):
        raise UsageError(f"time takes a pair of nanoseconds, or text as --time does, not {times!r}")
    bounds = [_parse_range(text) for text in times.split() or [""]] if isinstance(times, str) else [times]
    ranges = [(_bound(start, 0), _bound(end, _LAST_TIME)) for start, end in bounds]
    if any(end < start for start, end in ranges):
        raise UsageError(f"the time range {times!r} ends before it starts")
    return ranges


def _bound(time: int | None, default: int) -> int:
    return default if time is None else checked_integer("a time in nanoseconds", time, 0, _LAST_TIME)


def _fractions(text: str) -> list[tuple[float, float]]:
    """perf's percentages: "10%/2" is the second tenth of the recording, as is "10%-20%"."""
    fractions, percent = [], r"(\d+(?:\.\d*)?)%"
    for part in text.split(","):
        match = re.fullmatch(rf"{percent}(?:/(\d{{1,9}})|-{percent})?", part, re.ASCII)
        if match and match[3]:
            fractions.append((float(match[1]), float(match[3])))
        elif match:
            fractions.append(
                (float(match[1]) * (int(match[2] or 1) - 1), float(match[1]) * int(match[2] or 1))
            )
        if not match or not 0 <= fractions[-1][0] <= fractions[-1][1] <= 100:
            raise UsageError(f"time takes parts of 100%, such as 10%/2 or 10%-20%, not {part!r}")
    return [(start / 100, end / 100) for start, end in fractions]


def _parse_range(text: str) -> tuple[int | None, int | None]:
    seconds = r"(?:(\d{1,11})(?:\.(\d{0,9}))?)?"
    match = re.fullmatch(f"{seconds}(?:,{seconds})?", text, re.ASCII)
    if not match or not text:
        raise UsageError(
            f"time takes START,END in seconds as `script` prints them, such as 12.5,13, not {text!r}"
        )
    start, end = (
        min(int(whole + (fraction or "").ljust(9, "0")), _LAST_TIME) if whole else None
        for whole, fraction in (match.group(1, 2), match.group(3, 4))
    )
    return start, end
