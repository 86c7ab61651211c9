"""Workers behind a `concurrent.futures.Executor`: threads, processes or other machines."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, Future
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any

from pydwfl.errors import UsageError, checked_paths, optional_path
from pydwfl.fleet.forked import forked_parts
from pydwfl.fleet.profiler import FileProfiler, FileResult, MergedFiles

_MOST_PENDING = 256  # bounds the profiles that wait in memory to be merged
_PATH_OPTIONS = ("symfs", "buildid_dir", "kallsyms", "vmlinux")
_OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/")

_this_thread = threading.local()


def submitted_parts(
    paths: Sequence[str], options: Mapping[str, Any], executor: Executor
) -> Generator[MergedFiles, None, None]:
    for path in paths:
        if path == "-" or path.startswith(_OWN_DESCRIPTORS):
            raise UsageError(f"workers cannot read this process's input {path!r}: save it to a file first")
    run, options = os.urandom(8), _with_absolute_paths(options)
    futures = (_submit(executor, run, options, _absolute(path)) for path in paths)
    pending: deque[Future[MergedFiles]] = deque()
    try:
        for position, path in enumerate(paths):
            pending += islice(futures, _MOST_PENDING - len(pending))
            try:
                part = pending[0].result()
            except UsageError:
                raise
            except BrokenProcessPool:
                # The pool has dropped all its work. Forked workers take over, and can tell which file kills.
                warnings.warn("the pool broke; forking for the other files", RuntimeWarning, stacklevel=3)
                yield from forked_parts(paths[position:], FileProfiler(options), len(os.sched_getaffinity(0)))
                return
            except Exception as error:
                part = MergedFiles.failure(path, error)
            pending.popleft()
            yield _named_as_given(part, path)
    finally:
        for future in pending:
            future.cancel()


def profile_file(run: bytes, options: Mapping[str, Any], path: str) -> MergedFiles:
    """A worker's task. A thread keeps its caches for one run only, since files may change between runs."""
    if getattr(_this_thread, "run", None) != run:
        _this_thread.profiler, _this_thread.run = FileProfiler(options), run
    profiler: FileProfiler = _this_thread.profiler
    return profiler.profile(path)


def _submit(executor: Executor, run: bytes, options: Mapping[str, Any], path: str) -> Future[MergedFiles]:
    """If the executor refuses the task, the future holds the error, so that failures stay in file order."""
    try:
        return executor.submit(profile_file, run, options, path)
    except Exception as error:
        refused: Future[MergedFiles] = Future()
        refused.set_exception(error)
        return refused


def _absolute(path: str) -> str:
    # Not abspath, which would drop "link/..".
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _with_absolute_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """Workers may have another working directory."""
    paths = {name: optional_path(name, options.get(name)) for name in _PATH_OPTIONS}
    return {
        **options,
        **{name: _absolute(path) for name, path in paths.items() if path},
        "search": list(map(_absolute, checked_paths("search", options.get("search") or ()))),
    }


def _named_as_given(part: MergedFiles, path: str) -> MergedFiles:
    ((sent, summary, error),) = part.files
    if summary:
        summary = summary._replace(name=path)
    return MergedFiles(part.profile, [FileResult(path, summary, error and error.replace(sent, path, 1))])
