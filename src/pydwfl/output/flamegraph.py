"""The flame graph: one offline HTML file, made of flamegraph_page/ and the profile.

The page is given JSON tables, and three deflated arrays that flamegraph_page/profile.js reads back:

- `chains`: five doubles for each call chain: its context, how many outer sites it shares with
  the chain before it, how many sites follow those, its samples and its period.
- `steps`: those following sites, outermost first, as 32-bit numbers of `sites`.
- `moments`: four doubles for each chain and slice of time that have samples: those two, the samples
  and the period.

Sites and functions are numbered from 1. A base's chains are among the others, in contexts of their own.
"""

import base64
import hashlib
import html
import json
import sys
import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import BinaryIO

from pydwfl.native.totals import Timeline
from pydwfl.output.amounts import is_clock
from pydwfl.output.call_paths import CallPaths, Site
from pydwfl.output.functions import Base, Function, shown_events
from pydwfl.output.short_names import short_name
from pydwfl.output.text import printable
from pydwfl.profile import Context, Profile
from pydwfl.tables import Numbering

_PAGE = Path(__file__).with_name("flamegraph_page")
_FEWEST_SLICES, _SAMPLES_PER_SLICE = 32, 8


def write_flamegraph(
    profile: Profile, out: BinaryIO, title: str, base: Base | None = None, advice: Iterable[str] = ()
) -> None:
    """Writes `profile` as a page that needs no other file and no network."""
    style = _joined("*.css")
    script = _joined("*.js")
    data = _page_data(profile, base) | {"advice": list(map(printable, advice))}
    page = Template(_joined("page.html")).substitute(
        title=html.escape(printable(title)),
        policy=f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}",
        style=style,
        script=script,
        # With no "<" in it, recorded text can neither close its element nor open a comment.
        profile=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
    )
    out.write(page.encode())


def _joined(pattern: str) -> str:
    """start.js comes last: the other scripts only define what it sets going."""
    paths = sorted(_PAGE.glob(pattern), key=lambda path: (path.stem == "start", path))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _page_data(profile: Profile, base: Base | None) -> dict[str, object]:
    sources = [profile, base.profile] if base else [profile]
    call_paths = CallPaths(*sources)
    names = list(map(_process_names, sources))
    # Sorted, chains with the same callers are neighbours: the page gets a tree, in depth-first order.
    chains, steps, positions = call_paths.paths.sort()
    numbers = positions, positions[profile.totals.native.count :]
    samples = sum(source.totals.count_samples() for source in sources)
    return {
        "base": base and printable(base.name),
        "events": list(map(printable, shown_events(profile, base))),
        "clocks": [printable(event) for event in profile.events if is_clock(event)],
        "contexts": [
            _context_row(context, names[is_base][context], is_base)
            for context, is_base in call_paths.contexts
        ],
        "chains": _packed_doubles(chains),
        "steps": _packed(steps),
        **_site_tables(call_paths.sites),
        **_strip([each.timeline for each in sources], numbers, samples),
    }


def _process_names(profile: Profile) -> dict[Context, str | None]:
    """Where a source has not told a process's name, it is the last that its main thread was seen with."""
    seen = {context.pid: context.comm for context in reversed(profile.contexts)}
    seen |= {context.pid: context.comm for context in profile.contexts if context.pid == context.tid}
    return {context: profile.process_names.get(context) or seen[context.pid] for context in profile.contexts}


def _context_row(context: Context, process_name: str | None, is_base: bool) -> list[object]:
    event, thread, pid, tid, _ = context
    process, thread = printable(process_name or "unnamed"), printable(thread or "unnamed")
    return [printable(event), process, _id_text(pid), thread, _id_text(tid), is_base]


def _id_text(number: int | None) -> str:
    return "" if number is None else str(number)


def _site_tables(sites: Sequence[Site]) -> dict[str, object]:
    functions, paths = Numbering[Function](1), Numbering[str | None]()
    rows = [(functions[s.function], s.kind, paths[s.module], paths[s.file], s.line) for s in sites]
    names = [printable(function.name) for function in functions]
    return {
        "sites": rows,
        "paths": [path and printable(path) for path in paths],
        "functions": [[name] if (short := short_name(name)) == name else [name, short] for name in names],
    }


def _strip(timelines: Sequence[Timeline], chains: Sequence[Sequence[int]], samples: int) -> dict[str, object]:
    """`chains` has the page's number for each stack of each timeline. A strip needs all to be timed."""
    own_samples, *others = map(Timeline.count_samples, timelines)
    if own_samples + sum(others) != samples or not own_samples:
        return {"slices": 0, "sliceTime": 0, "moments": _packed(b"")}
    last = timelines[0].last_slice() * timelines[0].slice_time
    slice_time = max(timeline.slice_time for timeline in timelines)
    # Slices with few samples each would show the beat of the sampling rather than the program's activity.
    while last // slice_time >= max(_FEWEST_SLICES, own_samples // _SAMPLES_PER_SLICE):
        slice_time *= 2
    merged = Timeline(slice_time=slice_time)
    for timeline, numbers in zip(timelines, chains, strict=False):
        merged.merge(timeline, numbers)
    moments = _packed_doubles(merged.as_doubles())
    return {"slices": last // slice_time + 1, "sliceTime": slice_time, "moments": moments}


def _packed_doubles(doubles: "array[float]") -> str:
    if sys.byteorder == "big":
        doubles.byteswap()
    return _packed(doubles.tobytes())


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 4)).decode()
