"""What a running process and a core file have in common."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self, Unpack

from pydwfl.errors import UsageError
from pydwfl.locks import Lock
from pydwfl.model import Stack
from pydwfl.unwind.unwinder import Unwinder, UnwinderOptions
from pydwfl.unwind.walker import Walker

if TYPE_CHECKING:
    from pydwfl.live.cpython.interpreter import Interpreter
    from pydwfl.native.cpython import Chain


class Thread(NamedTuple):
    """A thread at one moment."""

    stack: Stack
    running: bool | None
    """Whether it was on a CPU or waiting for one. A core does not tell."""
    holds_gil: bool | None
    """None unless a Python was read."""


def no_stack() -> Stack:
    """For a thread whose registers cannot be read."""
    return Stack([], "no-user-stack", list)


def thread_with(stack: Stack, running: bool | None, chain: "Chain | None") -> Thread:
    return Thread(stack, running, chain.holds_gil if chain else None)


class TargetUnwinder(Unwinder):
    @property
    def walker(self) -> Walker:
        assert self._walker is not None  # a closed Target refuses first
        return self._walker


class Target:
    """A process, running or dumped, whose threads are unwound. Calls from several threads are serialised."""

    def __init__(self, python: bool, relative: "Target | None", **options: Unpack[UnwinderOptions]) -> None:
        """A `relative` has the same options and sees the same files."""
        self._unwinder: TargetUnwinder = relative._unwinder if relative else TargetUnwinder(**options)
        self._lock: Lock = relative._lock if relative else Lock(self)
        self._is_closed = False
        self._python: Interpreter | None = None
        if python:
            from pydwfl.live.cpython import interpreter

            self._python = interpreter.Interpreter(
                self._unwinder.walker.finder, relative._python if relative else None
            )
        self.python_problem: str | None = None
        """Why the latest stacks lack Python frames that they should have."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stacks that were already taken stay usable."""
        with self._lock:
            self._is_closed = True
            self._python = None
            vars(self).pop("_unwinder", None)  # it goes with the last relative

    def threads(self) -> dict[int, Thread]:
        raise NotImplementedError

    def stacks(self) -> dict[int, Stack]:
        """The stack of each of `threads()`."""
        return {tid: thread.stack for tid, thread in self.threads().items()}

    def _note_problem(self, chains: "Mapping[int, Chain]") -> None:
        self.python_problem = self._python.problem(chains) if self._python else None

    @property
    def notes(self) -> list[str]:
        """For the command line: what went wrong in fetching files."""
        return list(self._unwinder.walker.finder.search_path.notes)

    def _require_open(self) -> None:
        if self._is_closed:
            raise UsageError(f"this {type(self).__name__} is closed")
