"""`--format script`: the text of `perf script`."""

from functools import lru_cache, partial
from typing import BinaryIO

from pydwfl.errors import UsageError
from pydwfl.model import Location
from pydwfl.native.output import Hole
from pydwfl.native.records.layout import Field
from pydwfl.output.templates import write_samples
from pydwfl.output.text import printable
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.format.events import BREAKPOINT, CACHE, HARDWARE, RAW, SOFTWARE, TRACEPOINT
from pydwfl.perf.recording import Recording
from pydwfl.perf.selection import OFF_CPU
from pydwfl.tables import Memo

DEFAULT_FIELDS = frozenset({"comm", "tid", "cpu", "time", "period", "event", "ip", "sym", "symoff", "dso"})
FIELDS = DEFAULT_FIELDS | {"pid", "srcline", "trace", "end"}

_MOST_TEXTS_KEPT = 1 << 14
_EVENT_TYPES = {"hw": HARDWARE, "sw": SOFTWARE, "trace": TRACEPOINT, "raw": RAW, "break": BREAKPOINT}
_HAS_CHAIN = 1 << Field.CALLCHAIN | 1 << Field.STACK_USER
# Earlier versions of perf print offsets in the file for a chain's user frames, and narrower ids.
_RUN_TIME_ADDRESSES_SINCE = (6, 4)
_WIDE_IDS_SINCE = (6, 5)


def parse_fields(lists: list[str], event_type: int | None = None) -> frozenset[str]:
    """The fields that the -F options ask for: a list of their own, or changes to the default with + and -.

    A list may be for one type of event only. With no `event_type`, the answer is what any type shows.
    """
    if event_type is None:
        return frozenset().union(*(parse_fields(lists, each) for each in (CACHE, *_EVENT_TYPES.values())))
    fields = DEFAULT_FIELDS - {"period"} if event_type == TRACEPOINT else DEFAULT_FIELDS
    for text in lists:
        type_name, colon, rest = text.partition(":")
        if colon and type_name not in _EVENT_TYPES:
            raise UsageError(f"-F has no type of event {type_name!r}; use {', '.join(_EVENT_TYPES)}")
        if colon and _EVENT_TYPES[type_name] != event_type:
            continue
        words = (rest if colon else text).split(",")
        changes = [word[:1] in ("+", "-") for word in words]
        if any(changes) and not all(changes):
            raise UsageError(f"-F takes a list of fields, or +field and -field, but not both: {text!r}")
        if not any(changes):
            fields = frozenset()
        for word in words:
            name = word[1:] if any(changes) else word
            if name not in FIELDS:
                raise UsageError(f"-F has no field {name!r}; use {', '.join(sorted(FIELDS))}")
            fields = fields - {name} if word[0] == "-" else fields | {name}
    return fields


def write_script(
    recording: Recording, out: BinaryIO, field_lists: list[str], nanoseconds: bool = False
) -> None:
    """Prints as the perf that made the recording would."""
    script = _ScriptFormat(recording, field_lists, nanoseconds)
    write_samples(recording, out, script.sample_template, script.chain_template, script.leaf_template)


class _ScriptFormat:
    def __init__(self, recording: Recording, field_lists: list[str], nanoseconds: bool) -> None:
        self._events = recording.stream.events
        self._fields_of_type = Memo(partial(parse_fields, field_lists))
        self._event_width = max((len(event.name) for event in self._events), default=0)
        # All events share a frame's template, so it has the fields of all of them.
        in_use = {self._fields_of_type[event.type] for event in self._events}
        self._fields = fields = frozenset[str]().union(*in_use) or parse_fields(field_lists)
        self._time = Hole.PERF_NANOSECONDS if nanoseconds else Hole.PERF_MICROSECONDS
        self._id_width = 7 if recording.stream.is_by_perf_since(*_WIDE_IDS_SINCE) else 5
        self._shows_file_offsets = not recording.stream.is_by_perf_since(*_RUN_TIME_ADDRESSES_SINCE)
        self._shows_offsets = {"sym", "symoff"} <= fields
        self._shows_lines = "srcline" in fields
        self._names = lru_cache(_MOST_TEXTS_KEPT)(self._name_text)
        self._modules = lru_cache(_MOST_TEXTS_KEPT)(self._module_text)

    def sample_template(self, thread: ThreadContext) -> str:
        event, width = self._events[thread.event_index], self._id_width
        fields = self._fields_of_type[SOFTWARE if thread.event == OFF_CPU else event.type]  # with its period
        has_chain = "ip" in fields and event.sample_type & _HAS_CHAIN
        pid, tid = (-1 if number is None else number for number in (thread.pid, thread.tid))
        comm = printable(f":{tid}" if thread.comm is None else thread.comm)
        texts = {
            "comm": f"{comm.rjust(0 if has_chain else 16)} ",
            "pid": f"{pid:{width}}{'/' if 'tid' in fields else ' '}",
            "tid": f"{tid:<{width}} " if "pid" in fields else f"{tid:{width}} ",
            "cpu": Hole.PERF_CPU,
            "time": self._time,
            "period": f"{Hole.PERF_PERIOD} ",
            "event": f"{printable(thread.event).rjust(self._event_width)}: ",
            "end": f"{Hole.END} ",
            "ip": f"\n{Hole.FRAMES}" if has_chain else Hole.LEAF,
        }
        return "".join(text for field, text in texts.items() if field in fields) + "\n"

    def chain_template(self, location: Location) -> str:
        module, _, file_offset, _, function, _, offset, kernel, file, line, inlined, _ = location
        address = (
            f"{Hole.PERF_HEX_COLUMN}{file_offset};"
            if self._shows_file_offsets and not kernel
            else Hole.PERF_PC
        )
        plus = f"+0x{Hole.PERF_HEX}{offset};" if self._shows_offsets and offset is not None else ""
        source = _source_text(module, file_offset, file, line) if self._shows_lines else ""
        text = f"\t{address}{self._names(function)}{plus}{self._modules(module)}{source}\n"
        for call in inlined[::-1]:
            source = _source_text(module, file_offset, call.file, call.line) if self._shows_lines else ""
            text = f"\t{address}{self._names(call.function)}{plus}{source} (inlined)\n{text}"
        return text

    def leaf_template(self, location: Location) -> str:
        module, _, file_offset, _, function, _, offset, _, file, line, _, _ = location
        plus = f"+0x{Hole.PERF_HEX}{offset};" if self._shows_offsets and offset is not None else ""
        source = _source_text(module, file_offset, file, line) if self._shows_lines else ""
        return f" {Hole.PERF_PC}{self._names(function)}{plus}{self._modules(module)}{source}"

    def _name_text(self, function: str | None) -> str:
        return f" {printable(function or '[unknown]')}" if "sym" in self._fields else ""

    def _module_text(self, module: str | None) -> str:
        return f" ({printable(module or '[unknown]')})" if "dso" in self._fields else ""


def _source_text(module: str | None, offset: int, file: str | None, line: int | None) -> str:
    if file is not None:
        return f"\n  {printable(file.rpartition('/')[2])}:{line or 0}"
    if module is not None:
        return f"\n  {printable(module.rpartition('/')[2])}[{Hole.PERF_HEX}{offset};]"
    return ""
