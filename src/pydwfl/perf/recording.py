"""`Recording`: the unwound samples of a perf.data."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, Self, TypeAlias, Unpack

from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.errors import InputError, UsageError, checked_paths, optional_path
from pydwfl.keywords import lists_keywords
from pydwfl.locks import Lock
from pydwfl.model import Sample
from pydwfl.native.records.batcher import thread_and_end
from pydwfl.native.totals import Totals
from pydwfl.perf.batch import Batch
from pydwfl.perf.batcher import Batcher
from pydwfl.perf.findings import FileUse, Findings
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.host import HostFiles
from pydwfl.perf.selection import Ids, Names, Selection, Times
from pydwfl.perf.summary import Summary, summarise, unreached_files
from pydwfl.profile import Context, Profile
from pydwfl.unwind.options import UnwinderOptions
from pydwfl.unwind.walker import DEFAULT_MAX_STACK, Walker

if TYPE_CHECKING:
    from pydwfl.binaries.files.bundle import Bundle

Input: TypeAlias = Path | BinaryIO

# From this version on, distributions build perf with libstdc++'s demangler, which always shows parameters.
_PARAMETERS_SINCE = (6, 4)


class Recording:
    """An iterator of `Sample`s in time order, read once. Calls from several threads are serialised."""

    def __init__(
        self,
        stream: RecordStream,
        kernel: KernelSymbols,
        walker: Walker,
        host: HostFiles,
        selection: Selection,
        keeps_timeline: bool = False,
        stitch: bool = False,
    ) -> None:
        self.stream = stream
        """For pydwfl's own outputs."""
        self._walker = walker
        self._selection = selection
        self._keeps_timeline = keeps_timeline
        self.batcher = Batcher(stream, walker, kernel, host, selection, stitch)
        self._batches = self.batcher.batches()
        self._pending: Iterator[Sample] = iter(())
        self._earlier: list[Findings] = []
        self._lock = Lock(self)
        self._is_closed = self._is_reading = self._was_interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Samples already read stay valid, and so does `summary`."""
        with self._lock:
            self._is_closed = True
            self._pending = iter(())
            if self._is_reading:  # this is a signal handler, and the read still uses the stream's memory
                self.stream.stop()
            else:
                self.stream.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        with self._lock:
            while (sample := next(self._pending, None)) is None:
                self.batcher.compact()
                self._pending = next(self.batches()).samples()
            return sample

    def profile(self) -> Profile:
        """Reads the remaining samples and adds them up, far faster than iterating over them."""
        profile, totals = Profile(), Totals()
        with self._lock:
            for sample in self._pending:
                profile.add_stack(sample)
            timeline = profile.timeline.sequel() if self._keeps_timeline else None
            with self.batcher.loop.adding_to(totals, timeline):
                next(self._guarded_batches(), None)
            sites, contexts = self._walker.sites, self._contexts(totals)
            sites.name_all()
            if self._walker.namer.by_function:
                profile.add_totals(totals, contexts, sites.shared, sites.positions, timeline)
            else:
                locations = map(sites.locations.__getitem__, range(len(sites.positions)))
                profile.add_totals(totals, contexts, locations, timeline=timeline)
            self._name_processes(profile)
        return profile

    def add_earlier_shares(self, merged: Profile, findings: Iterable[Findings]) -> None:
        """For --jobs, once this process has read the last share: completes `summary`, and `merged`."""
        self._earlier += findings
        self._name_processes(merged)

    def _name_processes(self, profile: Profile) -> None:
        main_threads = self.batcher.threads.main_threads
        names: dict[int | None, str | None] = {pid: thread.name for pid, thread in main_threads.items()}
        profile.process_names = {each: name for each in profile.contexts if (name := names.get(each.pid))}

    def _contexts(self, totals: Totals) -> dict[int, Context]:
        contexts, threads = {}, self.batcher.threads.in_order
        for number in totals.contexts():
            thread_number, end = thread_and_end(number)
            comm, pid, tid, event, _, _ = threads[thread_number]
            contexts[number] = tuple.__new__(Context, (event, comm, pid, tid, end))
        return contexts

    @property
    def summary(self) -> Summary:
        """Why the stacks read so far ended, and what would make them whole."""
        with self._lock:
            return summarise(self.stream, self.batcher, self._selection, self._earlier)

    @property
    def on_progress(self) -> Callable[[int], None] | None:
        """For the command line: called now and then with the number of bytes read so far."""
        return self.batcher.on_progress

    @on_progress.setter
    def on_progress(self, callback: Callable[[int], None] | None) -> None:
        self.batcher.on_progress = callback

    def unreached_files(self) -> list[FileUse]:
        """For `pydwfl info`: the files that were mapped, but that no stack has reached."""
        return unreached_files(self.batcher)

    def batches(self) -> Iterator[Batch]:
        """For pydwfl's own outputs: the remaining samples in bulk."""
        return filter(None, self._guarded_batches())

    def _guarded_batches(self) -> Iterator[Batch | None]:
        while True:
            self._is_reading = True
            try:
                batch = self._next_batch()
            except StopIteration:
                return
            finally:
                self._is_reading = False
                if self._is_closed:
                    self.stream.close()
            yield batch

    def _next_batch(self) -> Batch | None:
        if self._is_closed:
            raise UsageError("this recording is closed")
        if self._was_interrupted:  # or the rest would silently look empty
            raise UsageError("an exception interrupted the reading of this recording; open it again")
        try:
            return next(self._batches)
        except BaseException as error:
            self._was_interrupted = not isinstance(error, StopIteration)
            raise


class Options(UnwinderOptions, total=False):
    """The keywords of `open`. They mirror the flags of `pydwfl unwind`, with the defaults shown there."""

    kallsyms: Path | None
    vmlinux: Path | None
    by_function: bool
    timeline: bool
    by_thread: bool
    pid: Ids
    tid: Ids
    comm: Names
    event: Names
    time: Times
    cpu: Ids
    off_cpu: bool
    stitch: bool


class Opener:
    """Opens any number of recordings, one at a time, which then share the files that they map.

    With `like_perf`, functions are spelled as the perf that made each recording spells them.
    With `timeline`, a profile also keeps when its stacks were sampled.
    Without `by_thread`, samples have no pid or tid, so a profile adds up all threads of one name.
    """

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        buildid_dir: Path | None = None,
        search: Path | Iterable[Path] = (),
        debuginfod: bool = False,
        kallsyms: Path | None = None,
        vmlinux: Path | None = None,
        inline: bool = True,
        lines: bool = False,
        demangle: bool = True,
        like_perf: bool = False,
        by_function: bool = False,
        timeline: bool = False,
        by_thread: bool = True,
        max_stack: int = DEFAULT_MAX_STACK,
        cache: bool = True,
        pid: Ids = None,
        tid: Ids = None,
        comm: Names = None,
        event: Names = None,
        time: Times = None,
        cpu: Ids = None,
        off_cpu: bool = False,
        stitch: bool = False,
    ) -> None:
        self._selection = Selection(pid, tid, comm, event, time, cpu, off_cpu)
        search = checked_paths("search", search or ())
        self._finder = Finder(
            symfs=symfs, buildid_dir=buildid_dir, search=search, debuginfod=debuginfod, needs_cache=False
        )
        self._like_perf, self._timeline, self._by_thread = like_perf, timeline, by_thread
        namer = partial(Namer, demangle=demangle, inline=inline, lines=lines, by_function=by_function)
        self._namers = {shown: namer(parameters=shown, like_perf=like_perf) for shown in (False, True)}
        self._kallsyms, self._vmlinux = optional_path("kallsyms", kallsyms), optional_path("vmlinux", vmlinux)
        self._max_stack, self._cache, self._stitch = max_stack, cache, stitch

    def open(self, source: Input, *, keeps_bytes: bool = False) -> Recording:
        self._finder.forget_lookups()
        stream, bundle = _open_stream(source, keeps_bytes)
        try:
            self._use_bundle(stream, bundle)
            namer = self._namers[not self._like_perf or stream.is_by_perf_since(*_PARAMETERS_SINCE)]
            host = HostFiles(stream, self._finder)
            kernel = KernelSymbols(
                self._finder,
                namer,
                kallsyms=self._kallsyms,
                vmlinux=self._vmlinux,
                release=stream.kernel_release,
                recorded_kallsyms=stream.kallsyms_path,
                is_running=host.runs_recorded_kernel,
            )
            walker = Walker(self._finder, namer, self._max_stack, self._cache, kernel.locate)
            walker.rejection_reason = host.rejection_reason
            recording = Recording(stream, kernel, walker, host, self._selection, self._timeline, self._stitch)
            recording.batcher.threads.leaves_out_ids = not self._by_thread
            return recording
        except BaseException:
            stream.close()
            raise

    def _use_bundle(self, stream: RecordStream, bundle: "Bundle | None") -> None:
        """Either the recording came in one, or --buildid-dir may be its own, packed or not."""
        search_path = self._finder.search_path
        if bundle is None and search_path.given_cache:
            from pydwfl.binaries.files.bundle import Bundle

            given = Bundle(search_path.given_cache)
            bundle = given if given.fingerprint and given.fingerprint == stream.fingerprint else None
        search_path.use_bundle(bundle)
        if bundle and bundle.vdso_build_id:
            stream.build_ids.setdefault("[vdso]", bundle.vdso_build_id)


def _open_stream(source: Input, keeps_bytes: bool) -> "tuple[RecordStream, Bundle | None]":
    try:
        return RecordStream(source, keeps_bytes=keeps_bytes), None
    except InputError:
        if isinstance(source, str | bytes | os.PathLike) and source != "-":
            from pydwfl.perf.bundled import open_bundled

            if bundled := open_bundled(os.fsdecode(source)):
                return bundled
        raise


@lists_keywords(Options, Opener)
def open(source: Input = "perf.data", **options: Unpack[Options]) -> Recording:
    """Opens a perf.data: a path, "-" for standard input, or a binary file."""
    return Opener(**options).open(source)
