"""A recording in any of perf's forms, as one stream of records in time order."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from sys import byteorder as host_byte_order

from pydwfl.compression import MissingCodecError
from pydwfl.errors import InputError, UsageError
from pydwfl.native.records.buffer import Buffer
from pydwfl.native.records.queue import RecordQueue
from pydwfl.perf.format import metadata
from pydwfl.perf.format.buffers import Buffers
from pydwfl.perf.format.damage import Damage
from pydwfl.perf.format.header import PIPE_HEADER_SIZE, FileHeader, identify
from pydwfl.perf.format.limits import UnusableError
from pydwfl.perf.format.scanner import DamageError, Scanner, ScanResults
from pydwfl.perf.format.source import InputFile, InputName, data_files, name_of, open_regular_file

_STEP_BYTES = 4 << 20
_TRIM_BYTES = 24 << 20


class RecordStream:
    """Call `advance`, take the ready records from `queue`, and repeat.

    `source` is the path of a file or directory, "-" for standard input, or a binary file, which stays open.
    In the pipe format `events`, their names and `build_ids` may grow or change as the stream advances.
    """

    def __init__(
        self, source: InputName, *, name: str = "", parts: Sequence[str] = (), keeps_bytes: bool = False
    ) -> None:
        """With `keeps_bytes`, `main_file` holds even a pipe's, and so reading starts only at its end."""
        self.name = name or name_of(source)
        self.parts = list(parts)
        """The paths of the data.N files of `perf record --threads`."""
        self._keeps_bytes = keeps_bytes
        self._is_closed = False
        self._resources = ExitStack()
        self._buffers = Buffers()
        self._resources.callback(self._buffers.close)
        self._damage = Damage()
        self._scanner: Scanner | None = None
        self._earlier_files_size = 0
        self._allowance = self._taken_bytes = self._untrimmed_bytes = 0
        try:
            with self._input_errors():
                self._open(source)
        except BaseException:
            self.close()
            raise

    def advance(self) -> bool:
        """Makes more records ready, and invalidates those already taken. False when none are left."""
        if self._is_closed:
            raise UsageError(f"{self.name} is closed")
        taken = self._allowance - self.queue.progress.allowance
        self._taken_bytes += taken
        self._untrimmed_bytes += taken
        self._allowance = self.queue.progress.allowance = _STEP_BYTES
        self._trim_if_due()
        try:
            with self._input_errors():
                return self.queue.has_ready_record() or self._scan_ahead()
        finally:
            self.require_intact()

    def require_intact(self) -> None:
        """Call this before passing on what was made from the records."""
        if not self._buffers.files_are_intact():
            raise InputError(
                f"{self.name} shrank or was overwritten while it was being read; "
                "try again once nothing writes to it"
            )

    def stop(self) -> None:
        """Makes the next `advance` fail, but frees nothing."""
        self._is_closed = True

    def close(self) -> None:
        self.stop()
        self._resources.close()

    def close_with(self, resources: ExitStack) -> None:
        self._resources.enter_context(resources)

    @property
    def fingerprint(self) -> str:
        """Tells this recording from others: the kernel numbers each event anew."""
        from hashlib import sha256

        facts = (
            self.hostname,
            self.command_line,
            self.sample_times,
            [list(event.ids) for event in self.events],
        )
        return sha256(ascii(facts).encode()).hexdigest()

    @property
    def position(self) -> int:
        """How many of `size` bytes have been read."""
        if not self._is_mapped:
            return self._input.bytes_read
        if self._scanner is None:
            return self.size or 0
        return self._earlier_files_size + self._scanner.offset

    @property
    def fraction_taken(self) -> float:
        """About how much of the input's records were taken before the last `advance`. Equal in every run."""
        scanned = self.position / (self.size or 1)
        return scanned * self._taken_bytes / (self.queue.progress.scanned_bytes or 1)

    @property
    def survives_fork(self) -> bool:
        """Whether two processes could each read on from here. They would share a pipe, or a spool on disk."""
        return self._is_mapped and self._results.unpacked_bytes < _STEP_BYTES

    @property
    def damage(self) -> list[str]:
        """A sentence for each fault found so far."""
        return self._damage.sentences(
            self._input.unpacking_problem, self._results.first_bad_metadata, self.queue
        )

    @property
    def form(self) -> str:
        """How the recording was written, such as "pipe, zstd"."""
        traits = {
            "directory": self._directory is not None or bool(self.parts),
            "pipe": self._is_pipe_format,
            "file": not (self._directory or self.parts or self._is_pipe_format),
            "zstd": self._results.packed_bytes > 0 or metadata.COMPRESSION in self.features,
            "simpleperf": self._is_from_simpleperf,
        }
        wrappers = (f"packed with {wrapper}" for wrapper in reversed(self._input.wrappers))
        return ", ".join([*(trait for trait, applies in traits.items() if applies), *wrappers])

    @property
    def machine(self) -> str | None:
        """As `uname -m` said it, or a family name such as "x86" from newer versions of perf."""
        return self._metadata.text(metadata.MACHINE)

    @property
    def elf_machine(self) -> tuple[int, int] | None:
        """e_machine and e_flags."""
        return self._metadata.elf_machine()

    @property
    def hostname(self) -> str | None:
        return self._metadata.text(metadata.HOSTNAME)

    @property
    def kernel_release(self) -> str | None:
        return self._metadata.text(metadata.KERNEL_RELEASE)

    @property
    def perf_version(self) -> str | None:
        return self._metadata.text(metadata.PERF_VERSION)

    @property
    def sample_times(self) -> tuple[int, int] | None:
        """Of the first sample and the last, if perf noted them, as it does while it collects build ids."""
        data = self.features.get(metadata.SAMPLE_TIMES, b"")
        first, last = (int.from_bytes(data[at : at + 8], self.byte_order) for at in (0, 8))
        return (first, last) if 0 < first <= last else None

    def is_by_perf_since(self, major: int, minor: int = 0) -> bool:
        """A recording that does not say counts as one of the newest."""
        numbers = re.match(r"(\d{1,3})\.(\d{1,3})\b", self.perf_version or "")
        return not numbers or (int(numbers[1]), int(numbers[2])) >= (major, minor)

    @property
    def command_line(self) -> list[str] | None:
        return self._metadata.command_line()

    @property
    def uses_monotonic_clock(self) -> bool:
        return any(event.uses_monotonic_clock for event in self.events)

    @property
    def kallsyms_path(self) -> str | None:
        """The copy of /proc/kallsyms that `perf record --kcore` saved."""
        path = self._directory and os.path.join(self._directory, "kcore_dir", "kallsyms")
        return path if path and os.path.isfile(path) else None

    @contextmanager
    def _input_errors(self) -> Iterator[None]:
        try:
            yield
        except (UnusableError, MissingCodecError) as error:
            raise InputError(f"{self.name} {error}") from None
        except FileNotFoundError as error:
            raise InputError(
                f"{error.filename or self.name} does not exist; "
                "name a recording, or make one with `perf record --call-graph dwarf`"
            ) from None
        except PermissionError as error:
            raise InputError(
                f"{error.filename or self.name} cannot be read: permission denied; "
                "perf lets only the user who recorded it read it, so change its owner with chown"
            ) from None
        except (OSError, EOFError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{self.name} cannot be read: {reason}") from None

    def _open(self, source: InputName) -> None:
        self._input = InputFile(source, self._resources)
        self._directory = self._input.directory
        self.byte_order, self._is_pipe_format = identify(self._input.start)
        self._is_mapped = self._input.is_mappable or not self._is_pipe_format or self._keeps_bytes
        file = None
        if self._is_mapped:
            self.main_file = self._input.as_file()
            file = self._buffers.map_file(self.main_file)
        self.size: int | None = file.size if file else self._input.size
        header = FileHeader(file, self.byte_order) if file and not self._is_pipe_format else None
        self._is_from_simpleperf = header is not None and header.is_from_simpleperf
        self._create_queue()
        if file and header:
            self._read_header(header, file)
        else:
            self._read_pipe_metadata(file)

    def _create_queue(self) -> None:
        self.queue = RecordQueue(self.byte_order != host_byte_order, self._is_from_simpleperf)
        self._resources.callback(self.queue.close)
        self._metadata = metadata.Metadata(self.queue, self.byte_order)
        self._results = ScanResults(self.queue, self._buffers, self._metadata)
        self.events = self._metadata.events
        self.features = self._metadata.features
        """The raw feature sections by number, except the table of build ids."""
        self.build_id_entries = self._metadata.build_id_entries
        self.build_ids = self._metadata.build_ids
        self.ambiguous_paths = self._metadata.ambiguous_paths
        """Paths that were listed with several build ids; `build_ids` has the last."""

    def _read_header(self, header: FileHeader, file: Buffer) -> None:
        header.read_events(self._metadata)
        unreadable = header.read_features(self._metadata)
        self._damage.note_header(header, file.size, unreadable)
        paths = self.parts = self.parts or self._find_data_files()
        self.queue.progress.ignores_rounds = bool(paths)
        self.size = file.size + sum(map(os.path.getsize, paths))

        steps = [
            self._read_main(Scanner(self._results, header.data_start), file, min(header.data_end, file.size))
        ]
        if metadata.SIMPLEPERF_INITIAL_RECORDS in set(header.features).difference(unreadable):
            start, size = header.section(metadata.SIMPLEPERF_INITIAL_RECORDS)
            steps.insert(0, self._read_main(Scanner(self._results, start), file, start + size))
        self._steps = chain(*steps, self._read_data_files(paths, file.size))

    def _find_data_files(self) -> list[str]:
        version = self.features.get(metadata.DIRECTORY_FORMAT, b"")
        folder, name = os.path.split(self._input.path or "")
        if version and name == "data":
            self._directory = folder or "."
        paths = data_files(self._directory) if self._directory else []
        if any(version) and not paths:
            raise UnusableError(
                "lacks the data.N files of `perf record --threads`; copy and name the whole directory"
            )
        return paths

    def _read_pipe_metadata(self, file: Buffer | None) -> None:
        scanner = Scanner(self._results, PIPE_HEADER_SIZE)
        self._steps = chain(self._read_main(scanner, file, file.size if file else None))
        while not self.queue.progress.scanned_samples and self._step():
            pass
        if not self.events:
            raise UnusableError("ends before it describes any event; see what `perf record` itself reported")

    def _read_main(self, scanner: Scanner, file: Buffer | None, end: int | None) -> Iterator[None]:
        self._scanner = scanner
        try:
            if file is None or end is None:
                self._input.skip_start()
                yield from scanner.read_stream(self._input.read_into)
            else:
                yield from scanner.read_mapped(file, end)
        except DamageError as error:
            self._damage.note_stop(error, end)

    def _read_data_files(self, paths: list[str], main_size: int) -> Iterator[None]:
        size = main_size
        for path in paths:
            self._earlier_files_size += size
            self._scanner = Scanner(self._results, 0)
            with open_regular_file(path) as opened:
                size = os.fstat(opened.fileno()).st_size
                if not size:
                    continue
                file = self._buffers.map_file(opened)
            try:
                yield from self._scanner.read_mapped(file, file.size)
            except DamageError as error:
                self._damage.note_stop(error, file.size, os.path.basename(path))

    def _scan_ahead(self) -> bool:
        """Scans a few megabytes, or less if a pipe might keep ready records waiting. False if all is done."""
        goal = self.queue.progress.scanned_bytes + _STEP_BYTES
        could_block = self.size is None
        while self._step():
            if self.queue.progress.scanned_bytes >= goal or (could_block and self.queue.has_ready_record()):
                return True
        return self.queue.has_ready_record()

    def _step(self) -> bool:
        """Scans a little more of the input. False at its end."""
        before = self.queue.progress.scanned_bytes
        for _ in self._steps:
            self._untrimmed_bytes += self.queue.progress.scanned_bytes - before
            self._trim_if_due()
            return True
        self._scanner = None
        self.queue.finish()
        return False

    def _trim_if_due(self) -> None:
        if self._untrimmed_bytes >= _TRIM_BYTES:
            self._untrimmed_bytes = 0
            self._buffers.trim()
