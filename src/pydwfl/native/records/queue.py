"""The queue that puts records in time order, and the scan that fills it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from pydwfl.native import enough_memory, ffi, lib, without_gil
from pydwfl.native.records.buffer import Buffer

if TYPE_CHECKING:
    from array import array

    from pydwfl.native._core import pd_layout

MOST_RUNS = lib.PD_MOST_RUNS


class RecordQueue:
    def __init__(self, is_swapped: bool, is_from_simpleperf: bool) -> None:
        native = enough_memory(lib.pd_records_new(is_swapped, is_from_simpleperf))
        self.native = ffi.gc(native, lib.pd_records_free)
        self.progress = lib.pd_records_progress(native)
        """Stays readable after `close`."""

    def set_event(self, index: int, layout: pd_layout) -> None:
        """Adds the next event, or replaces the layout of a known one."""
        enough_memory(lib.pd_records_set_event(self.native, index, layout))

    def add_ids(self, index: int, ids: array[int]) -> None:
        """Says which ids mark the records of an event."""
        words = ffi.from_buffer("uint64_t[]", ids)
        enough_memory(lib.pd_records_add_ids(self.native, index, words, len(words)))

    def has_ready_record(self) -> bool:
        """Whether the earliest record can be taken, because no earlier one can still arrive."""
        return lib.pd_records_ready(self.native)

    def finish(self) -> None:
        """Says that the input has ended, which makes every queued record ready."""
        lib.pd_records_finish(self.native)

    def close(self) -> None:
        self.progress = ffi.new("pd_progress *", self.progress[0])
        ffi.release(self.native)


class ScanStop:
    """Why `Scan.run` returned; records.h explains each."""

    PAUSED: Final = lib.PD_SCAN_PAUSED
    INCOMPLETE: Final = lib.PD_SCAN_INCOMPLETE
    METADATA: Final = lib.PD_SCAN_METADATA
    NOT_A_RECORD: Final = lib.PD_SCAN_NOT_A_RECORD
    QUEUE_FULL: Final = lib.PD_SCAN_QUEUE_FULL


class Scan:
    """A position in a sequence of records, which may arrive in several buffers."""

    def __init__(self, queue: RecordQueue, offset: int, was_compressed: bool) -> None:
        self._queue = queue
        self._native = ffi.new("pd_scan *")
        self._native.offset, self._native.was_compressed = offset, was_compressed
        self.was_compressed = was_compressed

    def move_to(self, buffer: Buffer, start: int, end: int) -> None:
        """Continues with this part of a buffer."""
        self._buffer = buffer
        self._native.buffer, self._native.position, self._native.end = buffer.native, start, end

    def run(self, budget: int) -> int:
        """Queues the kernel's records, up to about `budget` bytes of them. Returns a `ScanStop`."""
        return without_gil(lib.pd_records_scan)(self._queue.native, self._native, budget)

    def peek(self, size: int) -> bytes:
        return self._buffer.read(self._native.position, size)

    def skip(self, size: int) -> None:
        self._native.position += size
        if not self.was_compressed:
            self._native.offset += size

    @property
    def offset(self) -> int:
        """In the input. For records that were compressed, the caller sets that of the enclosing record."""
        return self._native.offset

    @offset.setter
    def offset(self, offset: int) -> None:
        self._native.offset = offset

    @property
    def bytes_left(self) -> int:
        return self._native.end - self._native.position

    @property
    def record_type(self) -> int:
        """Of the record at which `run` stopped; 0 if its header is incomplete."""
        return self._native.type

    @property
    def record_size(self) -> int:
        """Of the record at which `run` stopped; that of a header if its header is incomplete."""
        return self._native.size
