"""Describes what is wrong with a recording, in one sentence for each of its damaged files."""

from pydwfl.native.records.queue import RecordQueue
from pydwfl.perf.format import metadata
from pydwfl.perf.format.header import FileHeader
from pydwfl.perf.format.scanner import DamageError

_FEATURE_NAMES = {
    metadata.BUILD_IDS: "build ids",
    metadata.MACHINE: "CPU name",
    metadata.EVENT_NAMES: "event names",
}
_TRAILER = "the build ids, CPU name and event names"


class Damage:
    """Collects the faults of one recording. The many effects of a truncated file are reported as one."""

    def __init__(self) -> None:
        self._header: FileHeader | None = None
        self._file_size = 0
        self._unreadable_features: list[int] = []
        self._last_whole_record_end: int | None = None
        self._stops: list[str] = []

    def note_header(self, header: FileHeader, file_size: int, unreadable_features: list[int]) -> None:
        self._header = header
        self._file_size = file_size
        self._unreadable_features = unreadable_features

    def note_stop(self, error: DamageError, end: int | None, part: str | None = None) -> None:
        """Notes that records could not be followed up to `end`, in the main file or the named part."""
        if self._ends_early() and part is None:
            self._last_whole_record_end = error.offset
            return
        if self._ends_early() and error.is_cut:
            return
        rest = "everything" if end is None else f"the {end - error.offset:,} bytes"
        where = f"offset {error.offset}" + (f" of {part}" if part else "")
        self._stops.append(
            f"there is {error.problem} at {where}: the samples before it are kept, and {rest} from there on "
            "could not be used"
        )

    def sentences(
        self, unpacking_problem: str | None, bad_metadata: int | None, queue: RecordQueue
    ) -> list[str]:
        causes = [*filter(None, [self._header_sentence()]), *self._stops]
        clauses = causes[:1]
        if unpacking_problem:
            clauses.append(unpacking_problem if causes else f"{unpacking_problem}, and any more is lost")
        if bad_metadata is not None:
            clauses.append(f"a corrupt description of the recording at offset {bad_metadata} was skipped")
        if count := queue.progress.malformed_samples:
            lost = "1 malformed sample was" if count == 1 else f"{count:,} malformed samples were"
            offset = queue.progress.first_malformed_offset
            clauses.append(f"{lost} skipped, starting at offset {offset}")
        return ["; ".join(clauses), *causes[1:]] if clauses else []

    def _ends_early(self) -> bool:
        header = self._header
        return header is not None and (not header.was_finished or header.data_end > self._file_size)

    def _header_sentence(self) -> str | None:
        header = self._header
        if header is None:
            return None
        stop = self._last_whole_record_end or self._file_size
        kept = f"the samples before offset {stop} are kept"
        if not header.was_finished:
            return (
                f"`perf record` was killed or is still running (the data size is 0): {kept}, "
                f"but any later ones and {_TRAILER} are lost"
            )
        if self._ends_early():
            return (
                f"the file is cut off at offset {self._file_size}: {kept}, but the last "
                f"{header.data_end - stop:,} bytes of records and {_TRAILER} are lost"
            )
        if self._unreadable_features:
            names = [name for feature, name in _FEATURE_NAMES.items() if feature in self._unreadable_features]
            return (
                f"the file is cut off or corrupt after its records, which end at offset {header.data_end}: "
                f"no sample is lost, only {'the ' + ', '.join(names) if names else 'details of the machine'}"
            )
        return None
