"""Queues a sequence of records, and handles those that the C scan leaves: metadata and compressed data."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from pydwfl.compression import PIECE_SIZE, CorruptError, Unpacker
from pydwfl.native.records.buffer import Buffer
from pydwfl.native.records.constants import RecordType
from pydwfl.native.records.queue import MOST_RUNS, RecordQueue, Scan, ScanStop
from pydwfl.perf.format import limits
from pydwfl.perf.format.buffers import Buffers, Fill, Piece, copy_into
from pydwfl.perf.format.cursor import Cursor, MalformedError
from pydwfl.perf.format.limits import UnusableError
from pydwfl.perf.format.metadata import TRACING_DATA, Metadata

_SCAN_BUDGET = 4 << 20
# The most that a decompressor gives in one allocation. With more, the heap grows and shrinks each time.
_UNPACKED_AT_ONCE = 32 << 10
_TYPES_WITH_PAYLOAD = (
    RecordType.COMPRESSED,
    RecordType.COMPRESSED2,
    RecordType.AUXTRACE,
    RecordType.TRACING_DATA,
)


class DamageError(Exception):
    """A sequence of records cannot be followed beyond `offset`. Never leaves the reader."""

    def __init__(self, offset: int, problem: str, is_cut: bool = False) -> None:
        self.offset = offset
        self.problem = problem
        self.is_cut = is_cut


class ScanResults:
    """Shared by the scanners of one recording, which put here what they find."""

    def __init__(self, queue: RecordQueue, buffers: Buffers, metadata: Metadata) -> None:
        self.queue = queue
        self.buffers = buffers
        self.metadata = metadata
        self.packed_bytes = self.unpacked_bytes = 0
        self.first_bad_metadata: int | None = None


class Scanner:
    """Scans one file's records, or those inside its compressed ones.

    The methods are generators that pause every few megabytes, and raise DamageError.
    """

    def __init__(self, results: ScanResults, offset: int, was_compressed: bool = False) -> None:
        self._results = results
        self._scan = Scan(results.queue, offset, was_compressed)
        self._partial_record = bytearray()
        self._payload_left = 0
        self._tracing_data: bytearray | None = None
        self._compressed: tuple[Unpacker, Scanner] | None = None

    @property
    def offset(self) -> int:
        """How far into the input the scan has come."""
        return self._scan.offset

    def read_mapped(self, file: Buffer, end: int) -> Iterator[None]:
        end = min(end, file.size)  # a header may put its records anywhere
        yield from self._scan_buffer(file, min(self.offset, end), end)
        self._check_end(self._scan.bytes_left > 0)

    def read_stream(self, read_into: Fill) -> Iterator[None]:
        """`read_into` takes a room of at least PIECE_SIZE, and gives 0 at the end."""
        has_ended = False

        def complete_a_record(room: memoryview) -> int:
            nonlocal has_ended
            end = 0
            while end <= len(room) - PIECE_SIZE and not has_ended:
                end += (count := read_into(room[end:]))
                has_ended = not count
            return end

        while not has_ended:
            missing = self._scan.record_size - len(self._partial_record) if self._partial_record else 1
            yield from self._feed_all(complete_a_record, missing - 1 + PIECE_SIZE)
        self._check_end(bool(self._partial_record))

    def _feed(self, piece: Piece) -> Iterator[None]:
        if self._partial_record and len(self._partial_record) + len(piece) < self._scan.record_size:
            self._partial_record += piece
        else:
            yield from self._feed_all(partial(copy_into, [piece]), len(piece))

    def _feed_all(self, fill: Fill, most_bytes: int) -> Iterator[None]:
        scan, rest = self._scan, self._partial_record
        buffer, start, end = self._results.buffers.spool(
            len(rest) + most_bytes, lambda room: copy_into([rest], room) + fill(room[len(rest) :])
        )
        buffer.pin()  # or unpacking a compressed record in it could reuse it
        yield from self._scan_buffer(buffer, start, end)
        self._partial_record = bytearray(scan.peek(scan.bytes_left))
        buffer.unpin()
        if scan.record_size > PIECE_SIZE:
            raise DamageError(self.offset, "a record of an impossible size")
        yield

    def _scan_buffer(self, buffer: Buffer, start: int, end: int) -> Iterator[None]:
        scan = self._scan
        scan.move_to(buffer, start, end)
        while self._pass_payload():
            stop = scan.run(_SCAN_BUDGET)
            if stop == ScanStop.INCOMPLETE:
                return
            if stop == ScanStop.NOT_A_RECORD:
                is_text = all(32 <= byte < 127 or byte in b"\t\n\r" for byte in scan.peek(8))
                raise DamageError(self.offset, "text in place of a record" if is_text else "a corrupt record")
            if stop == ScanStop.QUEUE_FULL:
                raise UnusableError(
                    f"has over {MOST_RUNS:,} records out of time order at once, which is the limit"
                )
            if stop == ScanStop.METADATA:
                yield from self._handle(scan.record_type, scan.peek(scan.record_size))
                scan.skip(scan.record_size)
            else:
                yield

    def _handle(self, kind: int, record: bytes) -> Iterator[None]:
        cursor = Cursor(record, self._results.metadata.byte_order, 8)
        try:
            if kind == RecordType.COMPRESSED:
                yield from self._unpack(cursor.take(cursor.left))
            elif kind == RecordType.COMPRESSED2:
                yield from self._unpack(cursor.take(cursor.u64()))
            elif kind == RecordType.AUXTRACE:
                self._payload_left = cursor.u64()
            elif kind == RecordType.TRACING_DATA:
                self._payload_left = cursor.u32()
                limits.check_limit(self._payload_left, limits.MOST_METADATA_BYTES, "bytes of metadata")
                self._tracing_data = bytearray()
            else:
                self._results.metadata.add_record(kind, record)
        except MalformedError:
            if kind in _TYPES_WITH_PAYLOAD:
                raise DamageError(self.offset, "a corrupt record") from None
            self._note_bad_metadata()

    def _note_bad_metadata(self) -> None:
        if self._results.first_bad_metadata is None:
            self._results.first_bad_metadata = self.offset

    def _pass_payload(self) -> bool:
        """Moves over the bytes that follow some records without counting in their size. True once past."""
        if size := min(self._payload_left, self._scan.bytes_left):
            if self._tracing_data is not None:
                self._tracing_data += self._scan.peek(size)
            self._scan.skip(size)
            self._payload_left -= size
        if self._tracing_data is not None and not self._payload_left:
            try:
                self._results.metadata.add_feature(TRACING_DATA, bytes(self._tracing_data))
            except MalformedError:
                self._note_bad_metadata()
            self._tracing_data = None
        return not self._payload_left

    def _unpack(self, data: bytes) -> Iterator[None]:
        """All of a file's compressed records are one zstd stream, cut without regard to what is inside."""
        if self._scan.was_compressed:
            raise DamageError(self.offset, "a compressed record inside another")
        if self._compressed is None:
            self._compressed = Unpacker("zstd"), Scanner(self._results, self.offset, was_compressed=True)
        unpacker, inner = self._compressed
        inner._scan.offset = self.offset
        pieces = self._counted(len(data), unpacker.unpack(data, _UNPACKED_AT_ONCE))
        try:
            for piece in pieces:
                if len(piece) < _UNPACKED_AT_ONCE:
                    yield from inner._feed(piece)
                else:
                    more = islice(pieces, PIECE_SIZE // _UNPACKED_AT_ONCE - 1)
                    yield from inner._feed_all(partial(copy_into, chain([piece], more)), PIECE_SIZE)
        except CorruptError:
            raise DamageError(self.offset, "corrupt compressed data") from None

    def _counted(self, packed_size: int, pieces: Iterator[bytes]) -> Iterator[bytes]:
        results = self._results
        results.packed_bytes += packed_size
        for piece in pieces:
            results.unpacked_bytes += len(piece)
            limits.check_expansion(results.packed_bytes, results.unpacked_bytes)
            yield piece

    def _check_end(self, has_bytes_left: bool) -> None:
        if has_bytes_left or self._payload_left:
            raise DamageError(self.offset, "an incomplete record", is_cut=True)
        if self._compressed:
            inner = self._compressed[1]
            inner._check_end(bool(inner._partial_record))
