"""Reads recordings one after another, keeping the binaries that they share."""

import gc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydwfl.errors import Error, InputError, UsageError
from pydwfl.perf.recording import Opener, Recording
from pydwfl.perf.summary import Summary
from pydwfl.profile import Profile

# The caches are dropped when either limit is passed. The second bounds what summaries do not list, such as
# kernels, JIT code and the names of functions.
_MOST_BINARIES = 1000
_MOST_RECORDINGS = 200


class FileResult(NamedTuple):
    """What became of one file: it has a summary, or else an error."""

    path: str
    summary: Summary | None
    error: str | None = None


class MergedFiles:
    """The profile of some files, and what became of each."""

    def __init__(self, profile: Profile | None = None, files: Iterable[FileResult] = ()) -> None:
        self.profile = Profile() if profile is None else profile
        self.files = list(files)

    @classmethod
    def failure(cls, path: str, reason: str | BaseException) -> Self:
        if isinstance(reason, BaseException) and not isinstance(reason, Error):
            reason = f"failed with {type(reason).__name__}: {reason}".removesuffix(": ")
        return cls(files=[FileResult(path, None, f"{path}: {reason}")])

    def merge(self, later: "MergedFiles") -> None:
        self.profile.merge(later.profile)
        self.files += later.files


def add_up(recording: Recording, jobs: int) -> Profile:
    if jobs == 1:
        return recording.profile()
    from pydwfl.fleet.shares import profile_in_shares

    return profile_in_shares(recording, jobs)


class FileProfiler:
    """For one thread at a time. `options` are the keywords of `Opener`. `jobs` processes share each file."""

    def __init__(self, options: Mapping[str, Any], jobs: int = 1) -> None:
        self._options, self._jobs = options, jobs
        self._reset()

    def read(self, path: str, consume: Callable[[Recording], None]) -> FileResult:
        try:
            self._prepare()
            with self._opener.open(path) as recording:
                consume(recording)
                summary = recording.summary
        except InputError as error:
            return FileResult(path, None, str(error))
        self._binaries.update((use.found_at, use.build_id) for use in summary.files if not use.is_absent)
        return FileResult(path, summary)

    def profile(self, path: str) -> MergedFiles:
        """A failure is returned as the file's result. A UsageError would hit every file, so it raises."""
        profiles: list[Profile] = []
        try:
            result = self.read(path, lambda recording: profiles.append(add_up(recording, self._jobs)))
        except UsageError:
            raise
        except Exception as error:
            self._needs_reset = True  # its caches may be half filled
            return MergedFiles.failure(path, error)
        return MergedFiles(profiles[0] if result.summary else Profile(), [result])

    def _reset(self) -> None:
        self._opener = Opener(**self._options)
        self._binaries: set[tuple[str | None, str | None]] = set()
        self._recordings = 0
        self._needs_reset = False

    def _prepare(self) -> None:
        if self._needs_reset or len(self._binaries) > _MOST_BINARIES or self._recordings >= _MOST_RECORDINGS:
            self._reset()
            gc.collect()  # binaries and their finder refer to each other
        elif self._recordings:
            gc.collect(1)  # frees the last recording, whose few objects hold megabytes in C
        self._recordings += 1
