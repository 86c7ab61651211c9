"""A profile's stacks as the flame graphs draw them: paths of sites, from the outermost."""

from itertools import repeat
from typing import NamedTuple

from pydwfl.model import Location
from pydwfl.native.output import FirstUses
from pydwfl.native.output.paths import Paths
from pydwfl.output.functions import Function, Functions, kind_of
from pydwfl.output.viewers import WHOLE_ENDS, shown_frames
from pydwfl.profile import Context, Profile
from pydwfl.tables import Memo, Numbering


class Site(NamedTuple):
    """A function at one source line."""

    function: Function
    kind: str
    module: str | None = None
    file: str | None = None
    line: int | None = None


class CallPaths:
    """A path for each stack of a profile, then of its base. An incomplete one starts from the reason why."""

    def __init__(self, profile: Profile, base: Profile | None = None) -> None:
        self._functions = Functions(profile, base)
        self._sites = Numbering[Site](1)
        sources = [profile] if base is None else [profile, base]
        sites = [list(map(self._sites_at, source.locations)) for source in sources]
        root_of = Memo(self._root)
        roots = [[root_of[context.end] for context in source.contexts] for source in sources]
        filler = self._made_up_site("[no frames]", "user")

        uses = FirstUses(len(self._sites) + 1)
        self.paths = Paths(uses, filler)
        self.contexts: list[tuple[Context, bool]] = []
        """By a path's `context`, with whether it is the base's."""
        for position, source in enumerate(sources):
            used, numbers = source.totals.contexts(), [0] * len(source.contexts)
            for number, context in enumerate(used, len(self.contexts)):
                numbers[context] = number
            self.contexts += zip(map(source.contexts.__getitem__, used), repeat(position > 0))
            self.paths.add(source.totals, sites[position], numbers, roots[position])
        self.sites = [self._sites.in_order[number - 1] for number in uses.in_order()]
        """By a step's number less 1: number 0 is left for the root."""

    def _root(self, end: str) -> int:
        return 0 if end in WHOLE_ENDS else self._made_up_site(f"[{end}]", "incomplete")

    def _made_up_site(self, name: str, kind: str) -> int:
        return self._sites[Site(Function(name, None), kind)]

    def _sites_at(self, location: Location) -> list[int]:
        function_of, module = self._functions.of, location.module
        return [
            self._sites[Site(function_of(f, location), kind_of(f, location), module, f.file, f.line)]
            for f in reversed(shown_frames(location))
        ]
