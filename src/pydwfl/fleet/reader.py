"""Reads recordings one after another, keeping the binaries that they share."""

import gc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydwfl.errors import Error, InputError, UsageError
from pydwfl.perf.recording import Opener, Recording
from pydwfl.perf.summary import Summary
from pydwfl.profile import Profile

# Past either of these, the caches are dropped. The second bounds what summaries do not list, such as
# kernels, JIT code and the names of functions.
_MOST_BINARIES = 1000
_MOST_RECORDINGS = 200


class FileResult(NamedTuple):
    """What became of one file: it has a summary, or else an error."""

    path: str
    summary: Summary | None
    error: str | None = None


class MergedFiles:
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


class FileProfiler:
    """For one thread at a time. `options` are the keywords of `Opener`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._start_afresh()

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
        """Raises only what would go wrong for every file alike."""
        profiles: list[Profile] = []
        try:
            result = self.read(path, lambda recording: profiles.append(recording.profile()))
        except UsageError:
            raise
        except Exception as error:
            self._is_spent = True  # its caches may be half filled
            return MergedFiles.failure(path, error)
        return MergedFiles(profiles[0] if result.summary else Profile(), [result])

    def _start_afresh(self) -> None:
        self._opener = Opener(**self._options)
        self._binaries: set[tuple[str | None, str | None]] = set()
        self._recordings = 0
        self._is_spent = False

    def _prepare(self) -> None:
        if self._is_spent or len(self._binaries) > _MOST_BINARIES or self._recordings >= _MOST_RECORDINGS:
            self._start_afresh()
            gc.collect()  # binaries and their finder refer to each other
        elif self._recordings:
            gc.collect(1)  # the last recording: few objects, but they hold megabytes in C
        self._recordings += 1
