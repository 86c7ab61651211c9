"""Which samples to keep: --pid, --tid, --comm, --event, --cpu and --time, and whether to add --off-cpu's."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from pydwfl.errors import InputError, UsageError, checked_integer
from pydwfl.native.records.layout import Field
from pydwfl.perf.format.stream import RecordStream

Ids: TypeAlias = int | str | Iterable[int] | None
Names: TypeAlias = str | Iterable[str] | None
Times: TypeAlias = str | tuple[int | None, int | None] | None

OFF_CPU = "off-cpu"
"""The name of the event that `off_cpu` adds."""
HOW_TO_RECORD_SWITCHES = "record with --switch-events -e context-switches/period=1/ --call-graph dwarf"

_LAST_TIME = (1 << 64) - 1
_LAST_CPU = (1 << 31) - 1


class _Bound:
    def __init__(self, nanoseconds: int, is_relative: bool = False) -> None:
        self.nanoseconds, self.is_relative = nanoseconds, is_relative

    def at(self, first_time: int) -> int:
        return min(self.nanoseconds + first_time * self.is_relative, _LAST_TIME)


class Selection:
    """Each filter is one value, several, or text as on the command line. All must match."""

    def __init__(
        self,
        pid: Ids,
        tid: Ids,
        comm: Names,
        event: Names,
        time: Times,
        cpu: Ids = None,
        off_cpu: bool = False,
    ) -> None:
        self._pids = _ids("pid", pid)
        self._tids = _ids("tid", tid)
        self._comms = _names("comm", comm)
        self._events = _names("event", event)
        self._fractions = _fractions(time) if isinstance(time, str) and "%" in time else []
        self._times = [] if self._fractions else _time_ranges(time)
        self.cpus = _cpu_ranges(cpu)
        self.off_cpu = bool(off_cpu)
        self.is_active = any([self._pids, self._tids, self._comms, self._events, self.cpus, time is not None])

    def check(self, stream: RecordStream) -> None:
        """Refuses a recording that lacks what the selection needs."""
        if self._fractions and stream.sample_times is None:
            raise InputError(
                f"{stream.name} does not say when its samples start and end: give time in seconds"
            )
        if self.cpus and not any(event.has_field(Field.CPU) for event in stream.events):
            raise InputError(
                f"{stream.name} does not say which CPU each sample is from: record with --sample-cpu"
            )
        if self.off_cpu and not any(event.layout.samples_switches for event in stream.events):
            raise InputError(
                f"{stream.name} has no samples at context switches. For off-cpu, {HOW_TO_RECORD_SWITCHES}"
            )

    def times(self, stream: RecordStream, first_time: int) -> list[tuple[int, int]]:
        """Inclusive, in nanoseconds; empty to keep all. `first_time` is that of the first sample."""
        if not self._fractions or stream.sample_times is None:
            return [(start.at(first_time), end.at(first_time)) for start, end in self._times]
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


def _cpu_ranges(cpus: Ids) -> list[tuple[int, int]]:
    if isinstance(cpus, str):
        matches = [
            re.fullmatch(r" *(\d{1,10})(?:-(\d{1,10}))? *", part, re.ASCII) for part in cpus.split(",")
        ]
        ranges = [(int(match[1]), int(match[2] or match[1])) if match else (-1, -1) for match in matches]
    else:
        ranges = [(cpu, cpu) for cpu in _ids("cpu", cpus)]
    if not all(0 <= first <= last <= _LAST_CPU for first, last in ranges):
        raise UsageError(f"cpu takes numbers and ranges separated by commas, such as 0,2-3, not {cpus!r}")
    return ranges


def _names(option: str, names: Names) -> set[str]:
    if isinstance(names, str):
        return {names, *names.split(",")}  # a name may itself hold a comma
    listed = list(names) if isinstance(names, Iterable) else [] if names is None else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} takes a name or several, as text, not {names!r}")
    return set(listed)


def _time_ranges(times: Times) -> list[tuple[_Bound, _Bound]]:
    if times is None:
        return []
    if not isinstance(times, str) and not (isinstance(times, tuple | list) and len(times) == 2):
        raise UsageError(f"time takes a pair of nanoseconds, or text as --time does, not {times!r}")
    if isinstance(times, str):
        ranges = [_parse_range(text) for text in times.split() or [""]]
    else:
        ranges = [(_bound(times[0], 0), _bound(times[1], _LAST_TIME))]
    if any(
        end.is_relative == start.is_relative and end.nanoseconds < start.nanoseconds for start, end in ranges
    ):
        raise UsageError(f"the time range {times!r} ends before it starts")
    return ranges


def _bound(time: int | None, default: int) -> _Bound:
    return _Bound(default if time is None else checked_integer("a time in nanoseconds", time, 0, _LAST_TIME))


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


def _parse_range(text: str) -> tuple[_Bound, _Bound]:
    seconds = r"(?:(\+?)(?=\.?\d)(\d{0,11})(?:\.(\d{0,9}))?)?"
    match = re.fullmatch(f"{seconds}(?:,{seconds})?", text, re.ASCII)
    if not match or not text:
        raise UsageError(
            "time takes START,END in seconds, as `script` prints them (12.5,13) "
            f"or from the first sample (+0.5,+1), not {text!r}"
        )
    return _parse_bound(match[1], match[2], match[3], 0), _parse_bound(
        match[4], match[5], match[6], _LAST_TIME
    )


def _parse_bound(plus: str | None, whole: str, fraction: str | None, default: int) -> _Bound:
    if plus is None:
        return _Bound(default)
    return _Bound(min(int(whole + (fraction or "").ljust(9, "0")), _LAST_TIME), is_relative=bool(plus))
