"""One recording on several processes.

Each follows the records from the start, but unwinds only its share: a stretch of time. Merged in order, the
shares give the serial profile. This process takes the last, so it meets every record, and can summarise.
"""

from itertools import pairwise
from math import inf

from pydwfl.errors import InputError
from pydwfl.fleet.worker import Worker
from pydwfl.perf.findings import Findings, findings_of
from pydwfl.perf.recording import Recording
from pydwfl.profile import Profile

_SMALLEST_SHARE = 16 << 20  # bytes, on average; less is read sooner than a worker opens its binaries
_COST_OF_FOLLOWING = 0.35  # a sample, next to unwinding it


def profile_in_shares(recording: Recording, jobs: int) -> Profile:
    """`recording.profile()`, for one that has just been opened. Serial where shares would differ from it."""
    count = min(jobs, (recording.stream.size or 0) // _SMALLEST_SHARE)
    if count < 2 or not recording.batcher.can_share:
        return recording.profile()
    *earlier, last = pairwise(_bounds(count))
    workers: list[_ShareWorker] = []
    try:
        for share in earlier:
            _ShareWorker(recording).start(workers)
            workers[-1].send(share)
        recording.batcher.take_share(*last)
        own = recording.profile()
        answers = []
        for worker in workers:
            answers.append(worker.receive())
            if answers[-1] is None:
                workers.remove(worker)
                raise InputError(f"{recording.stream.name}: a worker {worker.stop()}; try without --jobs")
    finally:
        for worker in workers:
            worker.stop()
    profiles, findings = zip(*answers, strict=True)
    merged: Profile = profiles[0]
    for profile in (*profiles[1:], own):
        merged.merge(profile)
    recording.add_earlier_shares(merged, findings)
    return merged


def _bounds(count: int) -> list[float]:
    """Later shares are shorter by what it costs to reach them, so that all end together."""
    kept = 1 - _COST_OF_FOLLOWING
    return [*((1 - kept**number) / (1 - kept**count) for number in range(count)), inf]


class _ShareWorker(Worker[tuple[float, float], tuple[Profile, Findings]]):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def work(self, order: tuple[float, float]) -> tuple[Profile, Findings]:
        recording = self._recording
        recording.on_progress = None
        recording.batcher.take_share(*order)
        return recording.profile(), findings_of(recording.batcher)
