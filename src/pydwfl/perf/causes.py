"""Why a recording's stacks were cut short, in more detail than their `end`."""

import re
from collections import Counter
from itertools import compress, count

from pydwfl.native.records.batcher import NEED_STEP
from pydwfl.perf.batcher import Batcher
from pydwfl.unwind.modules import CodeModule, FileModule, is_anonymous

_SWITCHES_STACKS = r"fcontext|(swap|set)context|(ctx|context|stack)_?(switch|swap)|switch_?(context|stack)"


class Causes:
    """All the counts are estimates, to be compared with `samples`."""

    def __init__(
        self,
        samples: int,
        truncated: int,
        would_stitch: int,
        short_copies: int,
        needs: Counter[int],
        places: Counter[tuple[str, str, str]],
        unnamed_generated: int,
    ) -> None:
        self.samples, self.truncated, self.would_stitch = samples, truncated, would_stitch
        self.short_copies = short_copies
        """Truncated stacks of which the kernel copied less than it was asked to."""
        self.needs = needs
        """The other truncated stacks, by a size of copy below which they stay so."""
        self.places = places
        """Stacks that ended as no-unwind-info or bad-frame, by the cause, the file and the function."""
        self.unnamed_generated = unnamed_generated
        """The most that a perf map might name: a count of innermost frames, or of all in proportion."""


def causes_of(batcher: Batcher) -> Causes:
    loop, sites = batcher.loop, batcher.walker.sites
    sites.name_all()
    frames, leaves = loop.site_uses()
    modules = sites.columns(0)[0] if frames else []
    places = Counter[tuple[str, str, str]]()
    lacking, bad = loop.site_uses("no_unwind_info", "bad_frame")
    has_tables: dict[int, bool] = {}
    for stacks in lacking, bad:
        for site in compress(count(), stacks):
            number = modules[site]
            if stacks is lacking and number not in has_tables:
                own = list(compress(count(), map(number.__eq__, modules)))
                has_tables[number] = 2 * sum(map(sites.follows_cfi, own)) > len(own)
            module, function = sites.modules[number], sites.shared[sites.positions[site]].function or ""
            if cause := _cause(module, function, stacks is bad, has_tables.get(number, True)):
                places[cause, module.name or "", function] += stacks[site]

    generated = {number for number, module in enumerate(sites.modules) if _is_generated(module)}
    unnamed = [
        site
        for site in compress(range(len(frames)), map(generated.__contains__, modules) if generated else ())
        if sites.shared[sites.positions[site]].function is None
    ]
    samples, cut = sum(leaves), loop.native.truncations
    in_proportion = sum(map(frames.__getitem__, unnamed)) * samples // max(sum(frames), 1)
    return Causes(
        samples,
        cut.count,
        cut.would_stitch,
        cut.short_copies,
        +Counter({NEED_STEP * steps: stacks for steps, stacks in enumerate(cut.by_need, 1)}),
        places,
        max(in_proportion, sum(map(leaves.__getitem__, unnamed))),
    )


def _is_generated(module: CodeModule) -> bool:
    return bool(module.file_request and is_anonymous(module.file_request)) and not isinstance(
        module, FileModule
    )


def _cause(module: CodeModule, function: str, is_bad_frame: bool, has_tables: bool) -> str | None:
    """Why stacks were cut short in this function; None if other advice covers that."""
    if _is_generated(module):
        return "generated"
    if not isinstance(module, FileModule) or module.needs_newer_libdw:
        return None
    if re.search(_SWITCHES_STACKS, function, re.IGNORECASE):
        return "switch"
    if is_bad_frame:
        return "bad-frame"
    return "no-entry" if has_tables or module.has_go or module.is_kernel_page else "no-tables"
