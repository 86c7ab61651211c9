"""Writes records as a perf.data, in the byte order and with the metadata of the recording they came from."""

import fcntl
import os
import stat
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import BinaryIO

from pydwfl.errors import OutputError
from pydwfl.model import STRUCT_PREFIX
from pydwfl.native.records.batcher import LARGEST_RECORD
from pydwfl.native.records.constants import RecordType
from pydwfl.perf.format import metadata
from pydwfl.perf.format.events import RAW, TRACEPOINT, Event
from pydwfl.perf.format.header import FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, SECTION_SIZE
from pydwfl.perf.format.stream import RecordStream

_HEADER_SIZE = 8
# perf 6.1 refuses attrs longer than its own, even if the rest is zeros.
_WIDELY_READ_ATTR_SIZE = 128
_UNTRUE_OF_A_COPY = {metadata.AUXTRACE_INDEX, metadata.DIRECTORY_FORMAT, metadata.COMPRESSION}


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


class Container(ABC):
    """What the two formats share. `attr_of` gives the attributes to write for an event."""

    def __init__(self, out: BinaryIO, stream: RecordStream, attr_of: Callable[[Event], bytes]) -> None:
        self._out = out
        self._stream = stream
        self._attr_of = attr_of
        self._begin()

    def add(self, records: bytes) -> None:
        self._out.write(records)

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def _begin(self) -> None: ...

    def _pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(STRUCT_PREFIX[self._stream.byte_order] + layout, *values)

    def _record(self, kind: int, body: bytes, misc: int = 0) -> bytes:
        return self._pack("IHH", kind, misc, _HEADER_SIZE + len(body)) + body

    def _string(self, text: str) -> bytes:
        padded = _padded(text.encode() + b"\0")
        return self._pack("I", len(padded)) + padded

    def _ids(self, event: Event) -> bytes:
        return self._pack(f"{len(event.ids)}Q", *event.ids)

    def _attrs(self) -> list[bytes]:
        """All of one size."""
        attrs = [self._attr_of(event) for event in self._stream.events]
        size = max(max(len(_padded(a.rstrip(b"\0"))), min(len(a), _WIDELY_READ_ATTR_SIZE)) for a in attrs)
        return [
            self._pack("II", self._type_of(event), size) + attr.ljust(size, b"\0")[8:size]
            for attr, event in zip(attrs, self._stream.events, strict=True)
        ]

    def _type_of(self, event: Event) -> int:
        """perf refuses tracepoints without their formats, which a killed recording lacks."""
        has_no_format = event.type == TRACEPOINT and metadata.TRACING_DATA not in self._stream.features
        return RAW if has_no_format else event.type

    def _features(self) -> dict[int, bytes]:
        # perf tells the word size of a big-endian bitmap by the host name's bit, so that must be set.
        features = {metadata.HOSTNAME: self._string("")} | self._stream.features
        attrs = self._attrs()
        features[metadata.EVENT_NAMES] = self._pack("II", len(attrs), len(attrs[0])) + b"".join(
            attr + self._pack("I", len(event.ids)) + self._string(event.name) + self._ids(event)
            for attr, event in zip(attrs, self._stream.events, strict=True)
        )
        wanted = set(range(1, metadata.FIRST_SIMPLEPERF_FEATURE)) - _UNTRUE_OF_A_COPY
        return {number: data for number, data in features.items() if number in wanted}


class FileContainer(Container):
    """The ordinary format, whose header is written last."""

    def _begin(self) -> None:
        # An event that a pipe announces later will not fit here, and then all go at the end.
        self._data_start = FILE_HEADER_SIZE + sum(map(len, self._event_tables(0)))
        self._out.write(bytes(self._data_start))

    def finish(self) -> None:
        self.add(self._record(RecordType.FINISHED_ROUND, b""))  # no data at all reads as a killed recording
        data_size = self._out.tell() - self._data_start
        bitmap = self._write_features()
        fits = FILE_HEADER_SIZE + sum(map(len, self._event_tables(0))) <= self._data_start
        ids_start = self._out.seek(FILE_HEADER_SIZE) if fits else self._out.tell()
        ids, attrs = self._event_tables(ids_start)
        self._out.write(ids + attrs)

        stride = len(attrs) // len(self._stream.events)
        sections = ids_start + len(ids), len(attrs), self._data_start, data_size, 0, 0
        self._out.seek(0)
        self._out.write(
            MAGIC[self._stream.byte_order] + self._pack("12Q", FILE_HEADER_SIZE, stride, *sections, *bitmap)
        )
        self._out.seek(0, os.SEEK_END)

    def _event_tables(self, start: int) -> tuple[bytes, bytes]:
        """The ids, which are to lie at `start`, and the attrs that point to them."""
        ids, attrs = bytearray(), bytearray()
        for attr, event in zip(self._attrs(), self._stream.events, strict=True):
            attrs += attr + self._pack("QQ", start + len(ids), 8 * len(event.ids))
            ids += self._ids(event)
        return bytes(ids), bytes(attrs)

    def _write_features(self) -> list[int]:
        """Gives the words of their bitmap."""
        features = self._features()
        if self._stream.build_id_entries:
            features[metadata.BUILD_IDS] = b"".join(self._stream.build_id_entries)
        numbers = sorted(features)
        start = self._out.tell() + SECTION_SIZE * len(numbers)
        for number in numbers:
            self._out.write(self._pack("QQ", start, len(features[number])))
            start += len(features[number])
        self._out.writelines(features[number] for number in numbers)
        return [sum(1 << number % 64 for number in numbers if number // 64 == word) for word in range(4)]


class PipeContainer(Container):
    """The format of `perf record -o -`, where metadata travels as records."""

    def _begin(self) -> None:
        self._events_sent = self._build_ids_sent = 0
        self._out.write(MAGIC[self._stream.byte_order] + self._pack("Q", PIPE_HEADER_SIZE))
        self._send_news()
        features = self._features()
        # perf tells the versions of this one apart by their size, which a record's padding changes.
        features.pop(metadata.CPU_TOPOLOGY, None)
        for number, data in sorted(features.items()):
            padded = _padded(data)
            if number == metadata.TRACING_DATA:
                self.add(self._record(RecordType.TRACING_DATA, self._pack("I4x", len(padded))) + padded)
            elif _HEADER_SIZE + 8 + len(padded) <= LARGEST_RECORD:
                self.add(self._record(RecordType.FEATURE, self._pack("Q", number) + padded))

    def add(self, records: bytes) -> None:
        self._send_news()
        super().add(records)

    def finish(self) -> None:
        self._send_news()

    def _send_news(self) -> None:
        events, entries = self._stream.events, self._stream.build_id_entries
        if len(events) > self._events_sent:
            for attr, event in list(zip(self._attrs(), events, strict=True))[self._events_sent :]:
                self._send_event(attr, self._ids(event))
            self._events_sent = len(events)
        if len(entries) > self._build_ids_sent:
            for entry in entries[self._build_ids_sent :]:
                misc = int.from_bytes(entry[4:6], self._stream.byte_order)
                body = _padded(entry[_HEADER_SIZE:LARGEST_RECORD])
                self._out.write(self._record(RecordType.BUILD_ID, body, misc))
            self._build_ids_sent = len(entries)

    def _send_event(self, attr: bytes, ids: bytes) -> None:
        room = (LARGEST_RECORD - _HEADER_SIZE - len(attr)) // 8 * 8
        if len(ids) > room and len(self._stream.events) > 1:
            raise OutputError("an event has too many ids for perf's pipe format; write to a file with -o")
        self._out.write(self._record(RecordType.ATTR, attr + ids[:room]))


def _can_rewind(out: BinaryIO) -> bool:
    if not out.seekable() or out.tell() != 0:
        return False
    try:
        is_regular = stat.S_ISREG(os.fstat(out.fileno()).st_mode)  # /dev/null lets any seek succeed
        return is_regular and not fcntl.fcntl(out.fileno(), fcntl.F_GETFL) & os.O_APPEND
    except OSError:  # it has no descriptor, and is as seekable as it says
        return True


def open_container(out: BinaryIO, stream: RecordStream, attr_of: Callable[[Event], bytes]) -> Container:
    return (FileContainer if _can_rewind(out) else PipeContainer)(out, stream, attr_of)
