"""How a command is stopped. A signal that was ignored at the start, as under nohup, stays ignored."""

import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the same without its enums, which are slow to make

INTERRUPTED = 128 + signal.SIGINT

_INSISTENCE = 5.0  # seconds


class Stopped(BaseException):
    """A signal, raised so that what is half done gets cleaned up."""

    def __init__(self, number: int) -> None:
        self.number = number


def raise_on_signals() -> None:
    """Makes SIGTERM and SIGHUP raise, as Ctrl-C does."""
    for number in signal.SIGTERM, signal.SIGHUP:
        _handle(number, _stop)


def read_pipes_to_the_end(inputs: Sequence[str]) -> None:
    """At the end of a pipeline, only a second Ctrl-C raises. The first is for `perf record`."""
    if any(_is_pipe(name) for name in inputs if name == "-" or len(inputs) == 1):
        _handle(signal.SIGINT, _read_on)


def note_signals() -> list[float]:
    """A list that gets the time of each request to stop. Only a request well after the first raises."""
    times: list[float] = []

    def note(number: int, _: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > _INSISTENCE:
            raise Stopped(number)

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        _handle(number, note)
    return times


def _handle(number: int, handler: Callable[[int, object], None]) -> None:
    if signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, handler)


def _stop(number: int, _: object) -> NoReturn:
    raise Stopped(number)


def _read_on(number: int, _: object) -> None:
    signal.signal(number, signal.default_int_handler)
    with suppress(OSError):  # not through sys.stderr, since the signal may have come in the middle of a print
        os.write(2, b"pydwfl: reading to the end of the pipe; press Ctrl-C again to give up\n")


def _is_pipe(name: str) -> bool:
    try:
        mode = os.stat(0 if name == "-" else name).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
