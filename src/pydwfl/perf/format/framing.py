"""Takes a sequence of records through the C scanner, and handles those that it stops at."""

from collections.abc import Iterable, Iterator

from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.perf.format import limits
from pydwfl.perf.format.buffers import Buffers, Piece
from pydwfl.perf.format.compression import PIECE_SIZE, CorruptError, Unpacker
from pydwfl.perf.format.cursor import Cursor, MalformedError
from pydwfl.perf.format.limits import UnusableError
from pydwfl.perf.format.metadata import TRACING_DATA, TRACING_DATA_RECORD, Metadata

_AUXTRACE = 71
_COMPRESSED = 81
_COMPRESSED2 = 83
_SCAN_BUDGET = 4 << 20


class DamageError(Exception):
    """A sequence of records cannot be followed beyond `offset`. Never leaves the reader."""

    def __init__(self, offset: int, problem: str, is_cut: bool = False) -> None:
        self.offset = offset
        self.problem = problem
        self.is_cut = is_cut


class Intake:
    """Where the framers of one stream put what they find."""

    def __init__(self, native: CData, buffers: Buffers, metadata: Metadata) -> None:
        self.native = native
        self.buffers = buffers
        self.metadata = metadata
        self.packed_bytes = self.unpacked_bytes = 0
        self.first_bad_metadata: int | None = None


class Framer:
    """One file's records, or those inside its compressed ones.

    The methods are generators that pause every few megabytes, and raise DamageError.
    """

    def __init__(self, intake: Intake, offset: int, was_compressed: bool = False) -> None:
        self._intake = intake
        self._scan = ffi.new("pd_scan *", {"offset": offset, "was_compressed": was_compressed})
        self._partial_record = bytearray()
        self._payload_left = 0
        self._tracing_data: bytearray | None = None
        self._compressed: tuple[Unpacker, Framer] | None = None

    @property
    def offset(self) -> int:
        """How far into the input it has come."""
        return int(self._scan.offset)

    def read_mapped(self, file: CData, end: int) -> Iterator[None]:
        end = min(end, file.size)  # a header may put its records anywhere
        yield from self._frame(file, min(self.offset, end), end)
        self._check_end(self._scan.position < self._scan.end)

    def read_pieces(self, pieces: Iterable[Piece]) -> Iterator[None]:
        for piece in pieces:
            yield from self._feed(piece)
        self._check_end(bool(self._partial_record))

    def _feed(self, piece: Piece) -> Iterator[None]:
        scan = self._scan
        if self._partial_record and len(self._partial_record) + len(piece) < scan.size:
            self._partial_record += piece
            return
        buffer, start, end = self._intake.buffers.spool(bytes(self._partial_record), piece)
        buffer.users += 1  # the compressed records in it are spooled in their turn
        yield from self._frame(buffer, start, end)
        self._partial_record = bytearray(self._peek(end - scan.position))
        buffer.users -= 1
        if scan.size > PIECE_SIZE:
            raise DamageError(self.offset, "a record of an impossible size")
        yield

    def _frame(self, buffer: CData, start: int, end: int) -> Iterator[None]:
        scan = self._scan
        scan.buffer, scan.position, scan.end = buffer, start, end
        while self._pass_payload():
            stop = lib.pd_records_scan(self._intake.native, scan, _SCAN_BUDGET)
            if stop == lib.PD_SCAN_INCOMPLETE:
                return
            if stop == lib.PD_SCAN_NOT_A_RECORD:
                is_text = all(32 <= byte < 127 or byte in b"\t\n\r" for byte in self._peek(8))
                raise DamageError(self.offset, "text in place of a record" if is_text else "a corrupt record")
            if stop == lib.PD_SCAN_QUEUE_FULL:
                raise UnusableError(
                    f"has over {lib.PD_MOST_RUNS:,} records out of time order at once, which is the limit"
                )
            if stop == lib.PD_SCAN_METADATA:
                yield from self._handle(scan.type, self._peek(scan.size))
                self._step(scan.size)
            else:
                yield

    def _peek(self, size: int) -> bytes:
        return bytes(ffi.buffer(self._scan.buffer.data + self._scan.position, size))

    def _step(self, size: int) -> None:
        self._scan.position += size
        if not self._scan.was_compressed:
            self._scan.offset += size

    def _handle(self, kind: int, record: bytes) -> Iterator[None]:
        cursor = Cursor(record, self._intake.metadata.byte_order, 8)
        try:
            if kind == _COMPRESSED:
                yield from self._unpack(cursor.take(cursor.left))
            elif kind == _COMPRESSED2:
                yield from self._unpack(cursor.take(cursor.u64()))
            elif kind == _AUXTRACE:
                self._payload_left = cursor.u64()
            elif kind == TRACING_DATA_RECORD:
                self._payload_left = cursor.u32()
                limits.check_limit(self._payload_left, limits.MOST_METADATA_BYTES, "bytes of metadata")
                self._tracing_data = bytearray()
            else:
                self._intake.metadata.add_record(kind, record)
        except MalformedError:
            if kind in (_COMPRESSED, _COMPRESSED2, _AUXTRACE, TRACING_DATA_RECORD):
                raise DamageError(self.offset, "a corrupt record") from None
            self._note_bad_metadata()

    def _note_bad_metadata(self) -> None:
        if self._intake.first_bad_metadata is None:
            self._intake.first_bad_metadata = self.offset

    def _pass_payload(self) -> bool:
        """Moves over the bytes that follow some records without counting in their size. True once past."""
        if size := min(self._payload_left, self._scan.end - self._scan.position):
            if self._tracing_data is not None:
                self._tracing_data += self._peek(size)
            self._step(size)
            self._payload_left -= size
        if self._tracing_data is not None and not self._payload_left:
            try:
                self._intake.metadata.add_feature(TRACING_DATA, bytes(self._tracing_data))
            except MalformedError:
                self._note_bad_metadata()
            self._tracing_data = None
        return not self._payload_left

    def _unpack(self, data: bytes) -> Iterator[None]:
        """All of a file's compressed records are one zstd stream, cut without regard to what is inside."""
        if self._scan.was_compressed:
            raise DamageError(self.offset, "a compressed record inside another")
        if self._compressed is None:
            self._compressed = Unpacker("zstd"), Framer(self._intake, self.offset, was_compressed=True)
        unpacker, inner = self._compressed
        inner._scan.offset = self.offset
        intake = self._intake
        intake.packed_bytes += len(data)
        try:
            for piece in unpacker.unpack(data):
                intake.unpacked_bytes += len(piece)
                limits.check_expansion(intake.packed_bytes, intake.unpacked_bytes)
                yield from inner._feed(piece)
        except CorruptError:
            raise DamageError(self.offset, "corrupt compressed data") from None

    def _check_end(self, has_bytes_left: bool) -> None:
        if has_bytes_left or self._payload_left:
            raise DamageError(self.offset, "an incomplete record", is_cut=True)
        if self._compressed:
            inner = self._compressed[1]
            inner._check_end(bool(inner._partial_record))
