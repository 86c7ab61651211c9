"""The `param_dict`s that `process_event` is called with."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.native.records.constants import MISC_GUEST_MODES
from pydwfl.native.records.layout import Field
from pydwfl.perf.format.events import INHERIT, TRACEPOINT
from pydwfl.perf.recording import Recording
from pydwfl.scripting.addresses import AddressFields, Keys
from pydwfl.scripting.fields import EventFields
from pydwfl.scripting.sample_view import SampleView
from pydwfl.tables import Memo

# From this version on, perf finds inlined calls in recorded chains too, and names their callers by symbol.
_MODERN_PERF = 7
_MOST_TEMPLATES = 1 << 16


class _EventFormat(NamedTuple):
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
        self._view = SampleView(recording.batcher)
        self._addresses = AddressFields(self._view, prefers_source_names=not self._is_modern)
        self._formats = Memo(self._format)
        self._templates: dict[tuple[int, int, int], Keys] = {}
        self._counts: dict[tuple[int, int | None], int] = {}
        if not any(self._formats[index].has_inlined_calls for index in range(len(self._stream.events))):
            self._view.leave_out_source()

    def __iter__(self) -> Iterator[Keys]:
        view = self._view
        for is_sample in view.samples():
            if not is_sample:
                view.compact()
                self._templates.clear()
                self._addresses.forget_mappings()
                continue
            shown = self._formats[view.threads[view.thread].event_index]
            if shown.has_counters:
                yield from self._for_each_counter(shown)
            elif shown.fields.event.type == TRACEPOINT:
                self.tracepoint_samples[shown.fields.event.name] += 1
            else:
                yield self._parameters(shown)

    def source_line(self) -> tuple[str | None, int]:
        sample = self._view.parsed
        if not sample.has_ip:
            return None, 0
        location = self._view.locate(sample.pid, sample.ip, with_line=True)
        return location.file, location.line or 0

    def _format(self, index: int) -> _EventFormat:
        event = self._stream.events[index]
        is_unwound = event.has_field(Field.STACK_USER)
        has_chain = is_unwound or event.has_field(Field.CALLCHAIN) or event.layout.is_off_cpu
        inlines = is_unwound or (has_chain and self._is_modern)
        return _EventFormat(EventFields(event, self._stream), has_chain, inlines, event.has_field(Field.READ))

    def _parameters(self, shown: _EventFormat) -> Keys:
        fields, has_chain, has_inlined_calls, _ = shown
        view = self._view
        thread, sites, pcs, record = view.thread, view.site_numbers, view.pcs, view.record
        sample = fields.sample(record)
        if fields.has_unusual:  # an off-CPU sample, for example, is about another task than its record names
            parsed = view.parsed
            sample.update(pid=parsed.pid, tid=parsed.tid, ip=parsed.ip, period=parsed.period)
        pid, address = sample["pid"], sample["ip"]
        # With precise events the stack starts a little after the sampled instruction.
        site = sites[0] if pcs and pcs[0] == address else -1
        template = self._templates.get((thread, address, site)) or self._add_template(thread, site, sample)
        parameters = template.copy()
        parameters["sample"] = sample
        parameters["callchain"] = (
            self._addresses.callchain(pid, sites, pcs, has_inlined_calls) if has_chain else []
        )
        parameters["brstack"], parameters["brstacksym"] = [], []
        if fields.has_unusual and (branches := fields.add_unusual(parameters, record).get("branch_stack")):
            parameters |= self._addresses.branches(pid, branches)
        return parameters

    def _add_template(self, thread: int, site: int, sample: Keys) -> Keys:
        """What the samples of one thread and event at one address share, with the keys in perf's order."""
        context = self._view.threads[thread]
        attr = self._formats[context.event_index].fields.attr
        template = {"ev_name": context.event, "attr": attr, "sample": None, "raw_buf": b""}
        template["comm"] = f":{sample['tid']}" if context.comm is None else context.comm
        pid, address = sample["pid"], sample["ip"]
        if sample["cpumode"] not in MISC_GUEST_MODES:
            location = self._view.sites.locations[site] if site >= 0 else self._view.locate(pid, address)
            template |= self._addresses.sampled(pid, address, location)
        template.update(callchain=None, brstack=None, brstacksym=None, iregs="", uregs="")
        if len(self._templates) == _MOST_TEMPLATES:
            self._templates.clear()
        self._templates[thread, address, site] = template
        return template

    def _for_each_counter(self, shown: _EventFormat) -> Iterator[Keys]:
        """perf makes a sample of each counter that has moved, with the difference as its period."""
        leader, events = shown.fields.event, self._stream.events
        read = self._parameters(shown)["sample"]
        thread = read["tid"] if leader.has_flag(INHERIT) else None
        for identifier, count, _ in read["values"]:
            index = next((n for n, e in enumerate(events) if identifier in e.ids), events.index(leader))
            period = (count - self._counts.get((identifier, thread), 0)) % (1 << 64)
            self._counts[identifier, thread] = count
            member = self._formats[index].fields
            if member.event.type == TRACEPOINT:
                self.tracepoint_samples[member.event.name] += 1
            elif period:
                parameters = self._parameters(shown)
                parameters["sample"].update(id=identifier, period=period)
                yield parameters | {"ev_name": member.event.name, "attr": member.attr}
