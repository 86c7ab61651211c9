"""Reading the recordings named on the command line: one after another, or all into one Profile."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

from pydwfl.cli.console import progress, reading_progress, say, warn
from pydwfl.cli.signals import read_pipes_to_the_end
from pydwfl.errors import Error, InputError, UsageError, checked_integer
from pydwfl.fleet import MOST_JOBS, process_count, profile_files
from pydwfl.fleet.profiler import FileProfiler, FileResult, add_up
from pydwfl.perf.recording import Recording
from pydwfl.perf.summary import Summary
from pydwfl.profile import Profile

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from pydwfl.output.functions import Base


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="*", help='default perf.data; "-" is standard input')
    add("-i", "--input", metavar="FILE", action="append", default=[], help="a FILE, as perf has it")


def add_base_flag(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--base", metavar="FILE", help=purpose)


def add_worker_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("adding up in parallel").add_mutually_exclusive_group().add_argument
    add(
        "-j",
        "--jobs",
        metavar="N",
        type=int,
        help="N processes, even for one file; 0 is one per CPU",
    )
    add("--scheduler", metavar="ADDRESS", help="read the files on a Dask cluster")


class Inputs:
    """The files to read. Among several, one that fails is reported and left out; if all fail, that raises."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.files: list[str] = [*arguments.input, *arguments.files] or ["perf.data"]
        self.jobs: int = 1 if arguments.jobs is None else arguments.jobs
        self.scheduler: str | None = arguments.scheduler
        self.base: str | None = arguments.base
        self.all_files = [*self.files, self.base]
        if self.all_files.count("-") > 1:
            raise UsageError("standard input can be read only once")
        checked_integer("--jobs", self.jobs, 0, MOST_JOBS)
        if self.scheduler == "":
            raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
        read_pipes_to_the_end(self.files)

    def read_each(
        self, consume: Callable[[Recording], None], keywords: dict[str, Any], shows_progress: bool
    ) -> list[Summary]:
        """Opens each file in turn, with the `keywords` of `pydwfl.open`, and hands it to `consume`."""
        profiler, results = FileProfiler(keywords), []
        for file in self.files:
            results.append(_read(profiler, file, consume, shows_progress))
            self._report_failure(results[-1])
        return self._summaries(results)

    def read_profile(self, keywords: dict[str, Any], shows_progress: bool) -> tuple[Profile, list[Summary]]:
        """Adds all the files up, on the workers that the flags ask for."""
        if len(self.files) == 1 and not self.scheduler:  # progress can then be shown in bytes
            profiles: list[Profile] = []
            summaries = self.read_each(self._adding_to(profiles), keywords, shows_progress)
            return profiles[0], summaries
        with ExitStack() as resources:
            executor = resources.enter_context(_cluster(self.scheduler)) if self.scheduler else None
            update = resources.enter_context(progress("recordings", len(self.files), "file", shows_progress))
            done = count(1)

            def on_file(result: FileResult) -> None:
                self._report_failure(result)
                update(next(done))

            merged = profile_files(self.files, executor, jobs=self.jobs, on_file=on_file, **keywords)
        return merged.profile, self._summaries(merged.files)

    def read_base(
        self, profile: Profile, keywords: dict[str, Any], shows_progress: bool
    ) -> tuple["Base | None", list[Summary]]:
        """The recording to compare `profile` with, if any."""
        if self.base is None:
            return None, []
        from pydwfl.output.functions import Base

        profiles: list[Profile] = []
        if keywords["pid"] or keywords["tid"]:  # its ids are others, so its threads are chosen by name
            names = {context.comm for context in profile.contexts if context.comm}
            keywords = keywords | {"pid": None, "tid": None, "comm": sorted(names) or None}
        result = _read(FileProfiler(keywords), self.base, self._adding_to(profiles), shows_progress)
        if result.summary is None:
            raise InputError(result.error)
        events = profiles[0].events
        if profile.events and not set(events) & set(profile.events):
            raise InputError(
                f"the base {self.base} has no samples of {' or '.join(profile.events)}"
                + (f", only of {', '.join(events)}" if events else "")
                + "; record both with the same -e, and select what both have"
            )
        return Base(self.base, profiles[0]), [result.summary]

    def _adding_to(self, profiles: list[Profile]) -> Callable[[Recording], None]:
        return lambda recording: profiles.append(add_up(recording, process_count(self.jobs)))

    def _report_failure(self, result: FileResult) -> None:
        if result.error and len(self.files) > 1:
            say(result.error)

    def _summaries(self, results: list[FileResult]) -> list[Summary]:
        if summaries := [result.summary for result in results if result.summary]:
            return summaries
        raise InputError(
            results[0].error if len(results) == 1 else f"none of the {len(results)} files could be read"
        )


def _read(
    profiler: FileProfiler, file: str, consume: Callable[[Recording], None], shows_progress: bool
) -> FileResult:
    def consume_with_progress(recording: Recording) -> None:
        with reading_progress(recording, shows_progress):
            consume(recording)

    return profiler.read(file, consume_with_progress)


@contextmanager
def _cluster(address: str) -> Iterator["Executor"]:
    import logging

    try:
        from pydwfl.fleet.dask import dask_executor
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'pydwfl[dask]', or use --jobs") from None
    logging.disable()  # Dask logs each failure with a traceback; we report it in one line
    with ExitStack() as resources:
        try:
            executor = resources.enter_context(dask_executor(address, warn))
        except UsageError as error:
            raise UsageError(f"--scheduler takes an address such as tcp://HOST:8786: {error}") from None
        yield executor
