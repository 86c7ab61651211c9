"""The `param_dict`s that `process_event` is called with."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.native.untyped import lib
from pydwfl.perf.format.events import TRACEPOINT
from pydwfl.perf.format.records import GUEST_MODES
from pydwfl.perf.recording import Recording
from pydwfl.scripting.addresses import AddressFields, Keys
from pydwfl.scripting.fields import EventFields
from pydwfl.scripting.sample_view import RawSample, SampleView
from pydwfl.tables import Memo

# From this version on, perf finds inlined calls in recorded chains too, and names their hosts by symbol.
_MODERN_PERF = 7
_INHERIT = 1  # a bit among an attr's flags
_MOST_TEMPLATES = 1 << 16


class _Source(NamedTuple):
    """How the samples of one event are shown."""

    fields: EventFields
    has_chain: bool
    has_inlined_calls: bool
    has_counters: bool


class Parameters:
    """Scripts also hold this object, as `perf_script_context`, to ask about the current sample."""

    def __init__(self, recording: Recording) -> None:
        self.tracepoint_samples: Counter[str] = Counter()
        """perf gives these to other handlers than `process_event`."""
        self._stream = recording.stream
        self._is_modern = self._stream.is_by_perf_since(_MODERN_PERF)
        self._closeup = SampleView(recording.batcher)
        self._places = AddressFields(self._closeup, prefers_source_names=not self._is_modern)
        self._sources = Memo(self._source)
        self._templates: dict[tuple[int, int, int], Keys] = {}
        self._counts: dict[tuple[int, int | None], int] = {}
        if not any(self._sources[index].has_inlined_calls for index in range(len(self._stream.events))):
            self._closeup.leave_out_source()

    def __iter__(self) -> Iterator[Keys]:
        threads = self._closeup.threads
        for shot in self._closeup.samples():
            if shot is None:
                self._templates.clear()
                self._places.forget_mappings()
                continue
            source = self._sources[threads[shot[0]].event_index]
            if source.has_counters:
                yield from self._for_each_counter(source, shot)
            elif source.fields.event.type == TRACEPOINT:
                self.tracepoint_samples[source.fields.event.name] += 1
            else:
                yield self._parameters(source, shot)

    def source_line(self) -> tuple[str | None, int]:
        sample = self._closeup.native.sample
        if not sample.has_ip:
            return None, 0
        location = self._closeup.locate(sample.pid, sample.ip, with_line=True)
        return location.file, location.line or 0

    def _source(self, index: int) -> _Source:
        event = self._stream.events[index]
        is_unwound = event.has_field(lib.PD_FIELD_STACK_USER)
        has_chain = is_unwound or event.has_field(lib.PD_FIELD_CALLCHAIN) or event.layout.is_off_cpu
        inlines = is_unwound or (has_chain and self._is_modern)
        return _Source(
            EventFields(event, self._stream), has_chain, inlines, event.has_field(lib.PD_FIELD_READ)
        )

    def _parameters(self, source: _Source, shot: RawSample) -> Keys:
        fields, has_chain, has_inlined_calls, _ = source
        thread, sites, pcs, record = shot
        sample = fields.sample(record)
        if fields.has_unusual:  # an off-CPU sample, for one, stands for another task than its record names
            parsed = self._closeup.native.sample
            sample.update(pid=parsed.pid, tid=parsed.tid, ip=parsed.ip, period=parsed.period)
        pid, address = sample["pid"], sample["ip"]
        # With precise events the stack starts a little after the sampled instruction.
        site = sites[0] if pcs and pcs[0] == address else -1
        template = self._templates.get((thread, address, site)) or self._add_template(thread, site, sample)
        parameters = template.copy()
        parameters["sample"] = sample
        parameters["callchain"] = (
            self._places.callchain(pid, sites, pcs, has_inlined_calls) if has_chain else []
        )
        parameters["brstack"], parameters["brstacksym"] = [], []
        if fields.has_unusual and (branches := fields.add_unusual(parameters, record).get("branch_stack")):
            parameters |= self._places.branches(pid, branches)
        return parameters

    def _add_template(self, thread: int, site: int, sample: Keys) -> Keys:
        """What the samples of one thread and event at one address share, with the keys in perf's order."""
        comm, _, _, name, index, _ = self._closeup.threads[thread]
        template = {"ev_name": name, "attr": self._sources[index].fields.attr, "sample": None, "raw_buf": b""}
        template["comm"] = f":{sample['tid']}" if comm is None else comm
        pid, address = sample["pid"], sample["ip"]
        if sample["cpumode"] not in GUEST_MODES:
            location = (
                self._closeup.sites.locations[site] if site >= 0 else self._closeup.locate(pid, address)
            )
            template |= self._places.sampled(pid, address, location)
        template.update(callchain=None, brstack=None, brstacksym=None, iregs="", uregs="")
        if len(self._templates) == _MOST_TEMPLATES:
            self._templates.clear()
        self._templates[thread, address, site] = template
        return template

    def _for_each_counter(self, source: _Source, shot: RawSample) -> Iterator[Keys]:
        """perf makes a sample of each counter that has moved, with the difference as its period."""
        leader, events = source.fields.event, self._stream.events
        read = self._parameters(source, shot)["sample"]
        thread = read["tid"] if leader.has_flag(_INHERIT) else None
        for identifier, count, _ in read["values"]:
            index = next((n for n, e in enumerate(events) if identifier in e.ids), events.index(leader))
            period = (count - self._counts.get((identifier, thread), 0)) % (1 << 64)
            self._counts[identifier, thread] = count
            member = self._sources[index].fields
            if member.event.type == TRACEPOINT:
                self.tracepoint_samples[member.event.name] += 1
            elif period:
                parameters = self._parameters(source, shot)
                parameters["sample"].update(id=identifier, period=period)
                yield parameters | {"ev_name": member.event.name, "attr": member.attr}
