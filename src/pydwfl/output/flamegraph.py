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
import struct
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain, starmap
from pathlib import Path
from string import Template
from typing import BinaryIO

from pydwfl.native.totals import Timeline
from pydwfl.output.amounts import is_clock
from pydwfl.output.call_paths import STEP, CallPaths, Site
from pydwfl.output.functions import Base, Function, shown_events
from pydwfl.output.short_names import short_name
from pydwfl.output.text import printable
from pydwfl.profile import Context, Profile
from pydwfl.tables import Numbering

_PAGE = Path(__file__).with_name("flamegraph_page")
_CHAIN = struct.Struct("<5d")
_MOMENT = struct.Struct("<4d")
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
    call_paths, contexts = CallPaths(*sources), Numbering[tuple[Context, int]]()
    names = list(map(_process_names, sources))
    stacks = [
        (path, contexts[context, source], samples, period, source, number)
        for source, each in enumerate(sources)
        for number, (path, (context, _, samples, period)) in enumerate(call_paths.of(each))
    ]
    # Sorted, chains with the same callers are neighbours: the page gets a tree, in depth-first order.
    stacks.sort()
    chains: list[bytes] = []
    steps, previous = [], b""
    chain_numbers = [[0] * len(stacks) for _ in sources]
    for path, context_number, samples, period, source, number in stacks:
        chain_numbers[source][number] = len(chains)
        shared = _shared_steps(previous, path)
        chains.append(_CHAIN.pack(context_number, shared, len(path) // STEP.size - shared, samples, period))
        steps.append(path[shared * STEP.size :])
        previous = path
    return {
        "base": base and printable(base.name),
        "events": list(map(printable, shown_events(profile, base))),
        "clocks": [printable(event) for event in profile.events if is_clock(event)],
        "contexts": [
            _context_row(context, names[source][context], source > 0) for context, source in contexts
        ],
        "chains": _packed(b"".join(chains)),
        "steps": _packed(b"".join(steps)),
        **_site_tables(call_paths.sites.in_order),
        **_strip([each.timeline for each in sources], chain_numbers, sum(stack[2] for stack in stacks)),
    }


def _process_names(profile: Profile) -> dict[Context, str | None]:
    """Where a source has not told a process's name, it is the last that its main thread was seen with."""
    seen = {context.pid: context.comm for context in reversed(profile.contexts)}
    seen |= {context.pid: context.comm for context in profile.contexts if context.pid == context.tid}
    return {context: profile.process_names.get(context) or seen[context.pid] for context in profile.contexts}


def _context_row(context: Context, process_name: str | None, is_base: bool) -> list[object]:
    pid, tid = ("" if number is None else str(number) for number in (context.pid, context.tid))
    process, thread = (printable(name or "unnamed") for name in (process_name, context.comm))
    return [printable(context.event), process, pid, thread, tid, is_base]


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
    own = list(timelines[0])
    if sum(moment[2] for moment in chain(own, *timelines[1:])) != samples or not own:
        return {"slices": 0, "sliceTime": 0, "moments": _packed(b"")}
    last = max(moment[1] for moment in own) * timelines[0].slice_time
    slice_time = max(timeline.slice_time for timeline in timelines)
    # Slices with few samples each would show the beat of the sampling rather than the program's activity.
    while last // slice_time >= max(_FEWEST_SLICES, sum(moment[2] for moment in own) // _SAMPLES_PER_SLICE):
        slice_time *= 2
    merged = Timeline(slice_time=slice_time)
    for timeline, numbers in zip(timelines, chains, strict=True):
        merged.merge(timeline, numbers)
    moments = _packed(b"".join(starmap(_MOMENT.pack, merged)))
    return {"slices": last // slice_time + 1, "sliceTime": slice_time, "moments": moments}


def _shared_steps(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    difference = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return (size * 8 - difference.bit_length()) // (STEP.size * 8)


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 4)).decode()
