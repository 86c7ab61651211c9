"""What a command tells the user besides its result: messages, a progress bar and an exit status."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from pydwfl.output.text import printable

if TYPE_CHECKING:
    from pydwfl.perf.recording import Recording

EXIT_FAILURE, EXIT_USAGE, EXIT_STRICT = 1, 2, 3
_DELAY = 0.3  # seconds; a shorter run neither shows the bar nor pays for importing it


def say(message: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(f"pydwfl: {printable(message)}", file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def progress(label: str, total: int | None, unit: str, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far. The bar shows only on a terminal."""
    bar: Any = None
    due = time.monotonic() + _DELAY if wanted and sys.stderr and sys.stderr.isatty() else None

    def update(done: int) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(done - bar.n)
        elif due is not None and time.monotonic() >= due:
            from tqdm import tqdm

            bar = tqdm(
                desc=printable(label),
                total=total,
                initial=done,
                unit=unit,
                unit_scale=unit == "B",
                leave=False,
            )

    try:
        yield update
    finally:
        if bar is not None:
            bar.close()


@contextmanager
def reading_progress(recording: "Recording", wanted: bool) -> Iterator[None]:
    """Shows how many of the recording's bytes have been read."""
    with progress(recording.stream.name, recording.stream.size, "B", wanted) as recording.on_progress:
        yield
