"""A profile's stacks as the flame graphs draw them: paths of sites, from the outermost."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.model import Location
from pydwfl.output.functions import Function, Functions, kind_of
from pydwfl.output.viewers import WHOLE_ENDS, shown_frames
from pydwfl.profile import Profile, ProfileEntry
from pydwfl.tables import Memo, Numbering

STEP = struct.Struct("<I")
"""A path is a row of these: the numbers of its sites."""


class Site(NamedTuple):
    """A function at one source line."""

    function: Function
    kind: str
    module: str | None = None
    file: str | None = None
    line: int | None = None


class CallPaths:
    """Numbers the sites of a profile and of its base. Number 0 is left for the root."""

    def __init__(self, profile: Profile, base: Profile | None = None) -> None:
        self.sites = Numbering[Site](1)
        self._functions = Functions(profile, base)

    def of(self, profile: Profile) -> Iterator[tuple[bytes, ProfileEntry]]:
        """Each stack's path. An incomplete one starts from the reason why."""
        steps_at = Memo[int, bytes](lambda index: self._steps_at(profile.locations[index]))
        for entry in profile:
            path = b"".join(map(steps_at.__getitem__, entry.stack[::-1]))
            if entry.context.end not in WHOLE_ENDS:
                path = self._made_up_step(f"[{entry.context.end}]", "incomplete") + path
            yield path or self._made_up_step("[no frames]", "user"), entry

    def _made_up_step(self, name: str, kind: str) -> bytes:
        return STEP.pack(self.sites[Site(Function(name, None), kind)])

    def _steps_at(self, location: Location) -> bytes:
        sites = [
            Site(self._functions.of(f, location), kind_of(f, location), location.module, f.file, f.line)
            for f in reversed(shown_frames(location))
        ]
        return b"".join(STEP.pack(self.sites[site]) for site in sites)
