"""`--format folded`: a line for each distinct stack, outermost frame first, and its summed period."""

import os
from itertools import count
from typing import BinaryIO

from pydwfl.model import Location
from pydwfl.native.output import Renderer, Texts
from pydwfl.native.totals import Totals
from pydwfl.output.text import printable
from pydwfl.output.viewers import WHOLE_ENDS, shown_frames, stand_in
from pydwfl.profile import Context, Profile


def write_folded(profile: Profile, out: BinaryIO) -> None:
    """Stacks with the same text become one line. The lines are sorted, so equal profiles give equal text."""
    several_events = len(profile.events) > 1
    roots = [_root(context, several_events) for context in profile.contexts]
    rows = list(map(_names, profile.locations))
    names = [_escaped(n) if ";" in n or not n.isprintable() else n for row in rows for n in row]
    root_ranks, name_ranks = _ranks(roots), _ranks(names)

    lines = Totals()
    widths = map(len, rows) if len(names) > len(rows) else None
    lines.merge(
        profile.totals, map(root_ranks.__getitem__, roots), map(name_ranks.__getitem__, names), widths
    )
    lines.sort()
    Renderer(out).write_folded(lines, Texts(root_ranks), Texts(map(";".__add__, name_ranks)))


def _ranks(texts: list[str]) -> dict[str, int]:
    return dict(zip(sorted(dict.fromkeys(texts)), count()))


def _escaped(text: str) -> str:
    return printable(text).replace(";", ":")


def _root(context: Context, several_events: bool) -> str:
    """The start of a line. It keeps events apart, and groups incomplete or inferred stacks by their end."""
    parts = [context.event] if several_events else []
    parts.append(context.comm or "[unknown]")
    if context.end not in WHOLE_ENDS or context.end == "stitched":
        parts.append(f"[{context.end}]")
    return ";".join(map(_escaped, parts))


def _names(location: Location) -> list[str]:
    """The frames at a location, innermost first."""
    if not location.inlined and not location.file:
        return [location.function or stand_in(location.module, location.start)]
    return [
        f"{name} ({os.path.basename(file)}:{line or 0})" if file else name
        for name, _, file, line, _ in shown_frames(location)
    ]
