"""Many recordings as one profile: in this process, in forked workers, or on an executor.

Each of the three yields "parts" in the order of the files. A part is the `MergedFiles` of one file or of
several neighbouring ones. Merging keeps the order of first appearance, so the result does not depend on which
worker read which file.
"""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Unpack

from pydwfl.binaries.files.finder import Path
from pydwfl.errors import UsageError, checked_integer, checked_paths
from pydwfl.fleet.profiler import FileProfiler, FileResult, MergedFiles
from pydwfl.keywords import lists_keywords
from pydwfl.perf.recording import Opener, Options

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST_JOBS = 256


@lists_keywords(Options, Opener)
def profile_files(
    paths: Path | Iterable[Path],
    executor: "Executor | None" = None,
    *,
    jobs: int = 1,
    on_file: Callable[[FileResult], None] | None = None,
    **options: Unpack[Options],
) -> MergedFiles:
    """Adds up recordings of any CPUs. A file that fails is left out, and its result says why.

    They are read on `executor`, or else by `jobs` forked processes (0: one for each CPU; 1: by this
    process). `on_file` is given each result, in the order of `paths`. `options` are those of `open`.
    """
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"profile_files() got an unexpected keyword argument {min(unknown)!r}")
    # Every worker needs the options, so an iterator must not be spent by the first.
    reusable = {
        name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()
    }
    merged = MergedFiles()
    with closing(_parts(checked_paths("the recordings", paths), reusable, executor, jobs)) as parts:
        for part in parts:
            merged.merge(part)
            if on_file:
                for result in part.files:
                    on_file(result)
    return merged


def process_count(jobs: int) -> int:
    return min(jobs or len(os.sched_getaffinity(0)), MOST_JOBS)


def _parts(
    paths: Sequence[str], options: Mapping[str, Any], executor: "Executor | None", jobs: int
) -> Generator[MergedFiles, None, None]:
    jobs = checked_integer("jobs", jobs, 0, MOST_JOBS)
    if executor is not None:
        if jobs != 1:
            raise UsageError("give an executor or jobs, not both")
        from pydwfl.fleet.submitted import submitted_parts

        return submitted_parts(paths, options, executor)
    jobs = process_count(jobs)
    if jobs > 1 and len(paths) > 1:
        from pydwfl.fleet.forked import forked_parts

        return forked_parts(paths, FileProfiler(options), min(jobs, len(paths)))
    profiler = FileProfiler(options, jobs)
    return (profiler.profile(path) for path in paths)
