"""What the writers of profiles share: how frames and incomplete stacks are shown."""

from typing import NamedTuple

from pydwfl.model import Location

WHOLE_ENDS = ("complete", "stitched", "recorded", "no-user-stack")
"""Stacks that end in any other way are shown under a root that names their end."""


class ShownFrame(NamedTuple):
    name: str
    symbol: str | None
    file: str | None
    line: int | None
    inlined: bool


def shown_frames(location: Location) -> list[ShownFrame]:
    """The inlined frames at `location`, then the physical one.

    A nameless one is called after its module, and its function's start if that is known.
    """
    base = (location.module or "").rpartition("/")[2] or "unknown"
    nameless = base if base.startswith("[") else f"[{base}]"
    frames = [ShownFrame(c.function or nameless, c.symbol, c.file, c.line, True) for c in location.inlined]
    name = location.function or (
        nameless if location.start is None else f"{nameless[:-1]}+{location.start:#x}]"
    )
    return [*frames, ShownFrame(name, location.symbol, location.file, location.line, False)]
