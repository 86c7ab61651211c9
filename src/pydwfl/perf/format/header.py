"""The header of the file format, with the attributes and feature sections that it points to."""

from pydwfl.model import ByteOrder
from pydwfl.native.records.buffer import Buffer
from pydwfl.perf.format import limits, metadata
from pydwfl.perf.format.cursor import Cursor, MalformedError
from pydwfl.perf.format.events import SMALLEST_ATTR
from pydwfl.perf.format.limits import UnusableError

MAGIC: dict[ByteOrder, bytes] = {"little": b"PERFILE2", "big": b"2ELIFREP"}
PIPE_HEADER_SIZE = 16
FILE_HEADER_SIZE = 104
SECTION_SIZE = 16
_HEADER_SIZE_WITHOUT_FEATURES = 72

_MISTAKEN_INPUTS = {
    b"\x7fELF": "is an ELF file, not a perf.data recording; for a core file use `pydwfl stack --core`",
    b"PERFFILE": "is in the obsolete PERFFILE format (perf.data version 1), which pydwfl does not read; "
    "record again with perf 3.4 or newer",
}
_MISTAKEN_INPUTS[b"ELIFFREP"] = _MISTAKEN_INPUTS[b"PERFFILE"]
_RECORD_AGAIN = "so nothing can be read from it; copy or record it again"


def identify(start: bytes) -> tuple[ByteOrder, bool]:
    """From an input's first 16 bytes: its byte order, and whether it is in the pipe format."""
    if not start:
        raise UnusableError("is empty; record with `perf record --call-graph dwarf`")
    for byte_order, magic in MAGIC.items():
        if magic.startswith(start[:8]):
            if len(start) < PIPE_HEADER_SIZE:
                raise UnusableError(f"ends inside its header, {_RECORD_AGAIN}")
            return byte_order, int.from_bytes(start[8:16], byte_order) == PIPE_HEADER_SIZE
    for magic, message in _MISTAKEN_INPUTS.items():
        if start.startswith(magic):
            raise UnusableError(message)
    raise UnusableError("is not a perf.data recording; record with `perf record --call-graph dwarf`")


def _feature_numbers(bitmap: bytes, byte_order: ByteOrder) -> list[int]:
    """The bitmap is an array of the recorder's `long`; the right width is the one that finds a host name."""
    readings = []
    for width in (8, 4):
        words = (int.from_bytes(bitmap[at : at + width], byte_order) for at in range(0, len(bitmap), width))
        bits = sum(word << (8 * width * index) for index, word in enumerate(words))
        readings.append([number for number in range(bits.bit_length()) if bits >> number & 1])
    # Failing that, the wrong width is the one that moves the common features up to 32 and beyond.
    return min(readings, key=lambda numbers: (metadata.HOSTNAME not in numbers, numbers[:1]))


class FileHeader:
    """Where the parts of a mapped file lie."""

    def __init__(self, file: Buffer, byte_order: ByteOrder) -> None:
        self._file = file
        self._byte_order = byte_order
        try:
            fields = self._cursor(8, _HEADER_SIZE_WITHOUT_FEATURES - 8).numbers("6Q")
            size, self._attr_stride, self._attrs_start, self._attrs_size, self.data_start, data_size = fields
            has_features = size >= FILE_HEADER_SIZE and data_size > 0
            bitmap = self._read(_HEADER_SIZE_WITHOUT_FEATURES, 32) if has_features else b""
        except MalformedError:
            raise UnusableError(f"ends inside its header, {_RECORD_AGAIN}") from None
        if size < _HEADER_SIZE_WITHOUT_FEATURES or self.data_start < _HEADER_SIZE_WITHOUT_FEATURES:
            raise UnusableError(f"has a corrupt header, {_RECORD_AGAIN}")
        self.was_finished = data_size > 0
        """perf writes the size of the data last of all."""
        self.data_end: int = self.data_start + data_size if self.was_finished else file.size
        self.features = _feature_numbers(bitmap, byte_order)

    @property
    def is_from_simpleperf(self) -> bool:
        return any(feature >= metadata.FIRST_SIMPLEPERF_FEATURE for feature in self.features)

    def read_events(self, into: metadata.Metadata) -> None:
        room = self._attr_stride - SECTION_SIZE
        limits.check_limit(room, limits.LARGEST_ATTR, "bytes for each event")
        if room < SMALLEST_ATTR or self._attrs_size < self._attr_stride:
            raise UnusableError(f"describes no events, {_RECORD_AGAIN}")
        count = self._attrs_size // self._attr_stride
        limits.check_limit(count, limits.MOST_EVENTS, "events")
        try:
            for index in range(count):
                entry = self._cursor(self._attrs_start + index * self._attr_stride, self._attr_stride)
                attr = entry.take(room)
                ids_start, ids_size = entry.numbers("QQ")
                limits.check_limit(ids_size // 8, limits.MOST_EVENT_IDS, "event ids")
                size = int.from_bytes(attr[4:8], self._byte_order)
                into.add_event(attr[: max(size, SMALLEST_ATTR)], self._read(ids_start, ids_size))
        except MalformedError:
            raise UnusableError(f"is cut off or corrupt in its list of events, {_RECORD_AGAIN}") from None

    def section(self, feature: int) -> tuple[int, int]:
        """The start and size of a feature that the file has. Raises MalformedError."""
        entry = self.data_end + SECTION_SIZE * self.features.index(feature)
        start, size = self._cursor(entry, SECTION_SIZE).numbers("QQ")
        if size and start + size > self._file.size:
            raise MalformedError
        return start, size

    def read_features(self, into: metadata.Metadata) -> list[int]:
        """Returns the features that could not be read."""
        unreadable = []
        for feature in self.features:
            try:
                start, size = self.section(feature)
                # simpleperf's other sections are large, and of no use here.
                if size and (
                    feature < metadata.FIRST_SIMPLEPERF_FEATURE or feature == metadata.SIMPLEPERF_INFO
                ):
                    limits.check_limit(size, limits.MOST_METADATA_BYTES, "bytes of metadata")
                    into.add_feature(feature, self._read(start, size))
            except MalformedError:
                unreadable.append(feature)
        return unreadable

    def _read(self, start: int, size: int) -> bytes:
        if not size:
            return b""
        if start + size > self._file.size:
            raise MalformedError
        return self._file.read(start, size)

    def _cursor(self, start: int, size: int) -> Cursor:
        return Cursor(self._read(start, size), self._byte_order)
