"""What a running process and a core file have in common."""

from typing import Self, Unpack

from pydwfl.errors import UsageError
from pydwfl.locks import Lock
from pydwfl.model import Stack
from pydwfl.unwind.unwinder import Unwinder, UnwinderOptions
from pydwfl.unwind.walker import Walker


def no_stack() -> Stack:
    """For a thread whose registers cannot be read."""
    return Stack([], "no-user-stack", list)


class _TargetUnwinder(Unwinder):
    @property
    def walker(self) -> Walker:
        assert self._walker is not None  # a closed Target refuses first
        return self._walker


class Target:
    """A process, running or dumped, whose threads are unwound. Calls from several threads are serialised."""

    def __init__(self, **options: Unpack[UnwinderOptions]) -> None:
        self._unwinder = _TargetUnwinder(**options)
        self._lock = Lock(self)
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stacks that were already taken stay usable."""
        with self._lock:
            self._is_closed = True
            self._unwinder.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise UsageError(f"this {type(self).__name__} is closed")
