"""Keeps repeated checks of the file system to a small share of the time."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, thread_time


class Budget:
    """Allows `burst` seconds of work at once, and from then on a `share` of the time that passes."""

    def __init__(self, share: float, burst: float) -> None:
        self._share = share
        self._saving_time = burst / share
        self.next_time = 0.0
        """By `time.monotonic`, when more work is allowed."""

    @property
    def allows_more(self) -> bool:
        return monotonic() >= self.next_time

    @contextmanager
    def spending(self) -> Iterator[None]:
        start, earliest = thread_time(), monotonic() - self._saving_time
        yield
        self.next_time = max(self.next_time, earliest) + (thread_time() - start) / self._share
