"""Profiles made by hand, for the writers' tests."""

from pydwfl.model import Location
from pydwfl.native.totals import Totals
from pydwfl.profile import Context, Profile

APP = Context("cycles", "app", 10, 10, "complete")
SIMPLE = [
    (APP, ["main", "parse", "copy"], 1, 400),
    (APP, ["main", "parse"], 1, 200),
    (APP, ["main", "render", "copy"], 5, 300),
    (APP, ["main", "render", "render"], 3, 100),
]


def function(name, module="/bin/app", **details):
    return Location(
        module, details.pop("build_id", None), details.pop("file_offset", 0), function=name, **details
    )


def profile_of(*entries):
    """Each entry is (context, chain, samples, period[, time]): locations or names, outermost first."""
    profile, locations = Profile(), {}
    profile.add_totals(Totals(), {}, [function("never_sampled", "/lib/never_sampled.so")])
    for context, chain, *amounts in entries:
        for frame in chain:
            named = isinstance(frame, str)
            locations.setdefault(frame, function(frame, file_offset=len(locations) + 1) if named else frame)
        profile.add(context, [locations[frame] for frame in reversed(chain)], *amounts)
    return profile
