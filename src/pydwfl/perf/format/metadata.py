"""What a recording says about itself: its events, its machine and the build ids of its files."""

import os
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from pydwfl.model import ByteOrder, decode_text
from pydwfl.native.records.constants import (
    MISC_BUILD_ID_SIZE,
    MISC_CPUMODE_MASK,
    MISC_GUEST_MODES,
    RecordType,
)
from pydwfl.native.records.queue import RecordQueue
from pydwfl.perf.format import limits
from pydwfl.perf.format.cursor import Cursor, MalformedError
from pydwfl.perf.format.events import SMALLEST_ATTR, TRACEPOINT, Event
from pydwfl.perf.format.records import before_nul

# Feature sections.
TRACING_DATA = 1
BUILD_IDS = 2
HOSTNAME = 3
KERNEL_RELEASE = 4
PERF_VERSION = 5
MACHINE = 6
CPU_ID = 9
COMMAND_LINE = 11
EVENT_NAMES = 12
CPU_TOPOLOGY = 13
AUXTRACE_INDEX = 18
SAMPLE_TIMES = 21
DIRECTORY_FORMAT = 24
COMPRESSION = 27
ELF_MACHINE = 33
FIRST_SIMPLEPERF_FEATURE = 128
SIMPLEPERF_INFO = 129
SIMPLEPERF_INITIAL_RECORDS = 134

_UPDATE_NAME = 2
_BUILD_ID_PATH_OFFSET = 36
_FEATURE_BITS = 256

_Value = TypeVar("_Value")


def _unpadded(build_id: bytes) -> bytes:
    """Before 5.11 perf padded every id to 20 bytes. Linkers make them of 8, 16 or 20."""
    return next((build_id[:size] for size in (8, 16) if not any(build_id[size:])), build_id)


class Metadata:
    """Filled from a file's header, or bit by bit from a pipe's records. Tells the queue of each event."""

    def __init__(self, queue: RecordQueue, byte_order: ByteOrder) -> None:
        self._queue = queue
        self.byte_order = byte_order
        self.events: list[Event] = []
        self.features: dict[int, bytes] = {}
        self.build_ids: dict[str, str] = {}
        self.ambiguous_paths: set[str] = set()
        self.build_id_entries: list[bytes] = []
        self._event_by_first_id: dict[int, int] = {}
        self._id_count = 0
        self._feature_bytes = 0
        self._entry_count = 0

    def add_event(self, attr: bytes, ids: bytes) -> None:
        limits.check_limit(len(self.events) + 1, limits.MOST_EVENTS, "events")
        limits.check_limit(len(attr), limits.LARGEST_ATTR, "bytes in an event's attributes")
        event = Event(attr, self.byte_order)
        self.events.append(event)
        self._queue.set_event(len(self.events) - 1, event.layout)
        self._add_ids(len(self.events) - 1, self._cursor(ids).words(len(ids) // 8))

    def add_feature(self, feature: int, data: bytes) -> None:
        """Raises MalformedError, after keeping what could be read."""
        self._feature_bytes += len(data)
        limits.check_limit(self._feature_bytes, limits.MOST_METADATA_BYTES, "bytes of metadata")
        if feature == BUILD_IDS:
            self._read_build_ids(data)
        elif feature == EVENT_NAMES:
            self._read_event_names(self._cursor(data))
        elif feature == TRACING_DATA:
            from pydwfl.perf.format.tracepoints import tracepoint_names

            self._name_tracepoints(tracepoint_names(data))
        elif feature == SIMPLEPERF_INFO:
            self._read_simpleperf_info(data)
        if data and feature < _FEATURE_BITS and feature != BUILD_IDS:
            self.features[feature] = data

    def add_record(self, kind: int, record: bytes) -> None:
        """Takes in one of the records that replace the header in the pipe format. Raises MalformedError."""
        self._count_entry()
        cursor = self._cursor(record, 8)
        if kind == RecordType.ATTR:
            size = self._cursor(record, 12).u32() or SMALLEST_ATTR
            if size < SMALLEST_ATTR:
                raise MalformedError
            self.add_event(cursor.take(size), cursor.take(cursor.left))
        elif kind == RecordType.FEATURE:
            feature = cursor.u64()
            if cursor.left:  # an empty one ends the list
                self.add_feature(feature, cursor.take(cursor.left))
        elif kind == RecordType.BUILD_ID:
            self.add_feature(BUILD_IDS, record)
        elif kind == RecordType.EVENT_TYPE:
            self._name_tracepoints({cursor.u64(): decode_text(before_nul(record, 16))})
        elif kind == RecordType.EVENT_UPDATE:
            update, id_ = cursor.numbers("QQ")
            if update == _UPDATE_NAME and id_ in self._event_by_first_id:
                self._rename(self._event_by_first_id[id_], before_nul(record, 24))
        elif kind == RecordType.SIMPLEPERF_EVENT_IDS:
            for _ in range(cursor.u64()):
                index = cursor.u64()
                if index >= len(self.events):
                    raise MalformedError
                self._add_ids(index, cursor.words(1))

    def text(self, feature: int) -> str | None:
        """The value of a feature that is one string."""
        return _text(self.features.get(feature, b""), self.byte_order)

    def command_line(self) -> list[str] | None:
        return self._optional(
            COMMAND_LINE, lambda cursor: [decode_text(cursor.padded_string()) for _ in range(cursor.u32())]
        )

    def elf_machine(self) -> tuple[int, int] | None:
        found = self._optional(ELF_MACHINE, lambda cursor: (cursor.u32(), cursor.u32()))
        return found if found and found[0] else None

    def _optional(self, feature: int, read: Callable[[Cursor], _Value]) -> _Value | None:
        with suppress(MalformedError):
            return read(self._cursor(self.features.get(feature, b"")))
        return None

    def _cursor(self, data: bytes, position: int = 0) -> Cursor:
        return Cursor(data, self.byte_order, position)

    def _count_entry(self) -> None:
        self._entry_count += 1
        limits.check_limit(self._entry_count, limits.MOST_METADATA_ENTRIES, "build ids and metadata records")

    def _add_ids(self, index: int, ids: "array[int]") -> None:
        self._id_count += len(ids)
        limits.check_limit(self._id_count, limits.MOST_EVENT_IDS, "event ids")
        if ids:
            self.events[index].ids += ids
            self._event_by_first_id.setdefault(ids[0], index)
            self._queue.add_ids(index, ids)

    def _rename(self, index: int, name: bytes) -> None:
        if name and index < len(self.events):
            self.events[index].rename(decode_text(name))
            self._queue.set_event(index, self.events[index].layout)  # the name may show it to be off-CPU

    def _name_tracepoints(self, names: dict[int, str]) -> None:
        for event in self.events:
            if event.type == TRACEPOINT and not event.has_recorded_name:
                event.name = names.get(event.config, event.name)

    def _read_event_names(self, cursor: Cursor) -> None:
        count, attr_size = cursor.numbers("II")
        for index in range(min(count, limits.MOST_EVENTS)):
            cursor.take(attr_size)
            id_count = cursor.u32()
            name = cursor.padded_string()
            ids = cursor.words(id_count)
            self._rename(self._event_by_first_id.get(ids[0], index) if ids else index, name)

    def _read_simpleperf_info(self, data: bytes) -> None:
        """Keys and values between NULs; one value lists `name,type,config` for each event."""
        words = data.split(b"\0")
        lines = dict(zip(words[::2], words[1::2], strict=False)).get(b"event_type_info", b"").split(b"\n")
        names = {numbers: name for name, _, numbers in (line.partition(b",") for line in lines)}
        for index, event in enumerate(self.events):
            self._rename(index, names.get(b"%d,%d" % (event.type, event.config), b""))

    def _read_build_ids(self, table: bytes) -> None:
        cursor = self._cursor(table)
        while cursor.left:
            self._count_entry()
            start = len(table) - cursor.left
            misc, size = cursor.numbers("4xHH4x")
            padded = cursor.take(24)
            path = os.fsdecode(before_nul(cursor.take(size - _BUILD_ID_PATH_OFFSET)))
            self.build_id_entries.append(table[start : start + size])
            build_id = padded[: min(padded[20], 20)] if misc & MISC_BUILD_ID_SIZE else _unpadded(padded[:20])
            if any(build_id) and misc & MISC_CPUMODE_MASK not in MISC_GUEST_MODES:
                if self.build_ids.get(path, build_id.hex()) != build_id.hex():
                    self.ambiguous_paths.add(path)
                self.build_ids[path] = build_id.hex()


@lru_cache(maxsize=32)
def _text(data: bytes, byte_order: ByteOrder) -> str | None:
    """Cached, since the host name and the CPU name are asked for with every process."""
    with suppress(MalformedError):
        return decode_text(Cursor(data, byte_order).padded_string()) or None
    return None
