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
    """The inlined frames at `location`, then the physical one."""
    frames = [
        ShownFrame(c.function or stand_in(location.module, None), c.symbol, c.file, c.line, True)
        for c in location.inlined
    ]
    name = location.function or stand_in(location.module, location.start)
    return [*frames, ShownFrame(name, location.symbol, location.file, location.line, False)]


def stand_in(module: str | None, start: int | None) -> str:
    """A nameless function is called after its module, and its start if that is known."""
    base = (module or "").rpartition("/")[2] or "unknown"
    name = base if base.startswith("[") else f"[{base}]"
    return name if start is None else f"{name[:-1]}+{start:#x}]"
