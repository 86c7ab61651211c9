"""How a command is stopped. A signal that was ignored at the start, as under nohup, stays ignored."""

import os
import signal
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn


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
