"""The flame graph: one offline HTML file, made of flamegraph_page/ and the profile.

The page is given JSON tables, and two deflated arrays that flamegraph_page/profile.js reads back:

- `chains`: five doubles for each call chain: its context, how many outer sites it shares with
  the chain before it, how many sites follow those, its samples and its period.
- `steps`: those following sites, outermost first, as 32-bit indexes into `sites`.

A frame is what one box shows; a site is a frame at one source line.
"""

import base64
import hashlib
import html
import json
import struct
import zlib
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, BinaryIO

from pydwfl.binaries.jit.formats import PYTHON_PREFIX
from pydwfl.model import Location
from pydwfl.output.text import printable
from pydwfl.output.viewers import WHOLE_ENDS, ShownFrame, shown_frames
from pydwfl.profile import Context, Profile
from pydwfl.tables import Numbering

_PAGE = Path(__file__).with_name("flamegraph_page")
_SCRIPTS = ["profile.js", "tree.js", "graph.js", "text.js", "page.js"]
_STEP = struct.Struct("<I")
_CHAIN = struct.Struct("<5d")


def write_flamegraph(profile: Profile, out: BinaryIO, title: str) -> None:
    """Writes `profile` as a page that needs no other file and no network."""
    style = _asset("style.css")
    script = "\n".join(map(_asset, _SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        title=html.escape(printable(title)),
        policy=f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}",
        style=style,
        script=script,
        # With no "<" in it, recorded text can neither close its element nor open a comment.
        profile=json.dumps(_page_data(profile), separators=(",", ":")).replace("<", r"\u003c"),
    )
    out.write(page.encode())


def _asset(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _page_data(profile: Profile) -> dict[str, Any]:
    sites = _Sites()
    contexts = Numbering[Context]()
    steps_at = cache(lambda index: sites.steps_at(profile.locations[index]))
    paths = []
    for context, stack, samples, period in profile:
        path = b"".join(map(steps_at, stack[::-1]))
        if context.end not in WHOLE_ENDS:
            path = sites.step(f"[{context.end}]", "incomplete") + path
        paths.append((path or sites.step("[no frames]", "user"), contexts[context], samples, period))

    # Sorted, chains with the same callers are neighbours: the page gets a tree, in depth-first order.
    chains, steps, previous = [], [], b""
    for path, context_number, samples, period in sorted(paths):
        shared = _shared_steps(previous, path)
        chains.append(_CHAIN.pack(context_number, shared, len(path) // _STEP.size - shared, samples, period))
        steps.append(path[shared * _STEP.size :])
        previous = path
    return {
        "contexts": [list(map(_shown, context)) for context in contexts],
        "paths": list(map(_shown, sites.paths)),
        "frames": [(printable(name), kind, module) for name, kind, module in sites.frames],
        "sites": list(sites.sites),
        "chains": _packed(chains),
        "steps": _packed(steps),
    }


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, str) else value


def _shared_steps(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    difference = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return (size * 8 - difference.bit_length()) // (_STEP.size * 8)


def _packed(parts: list[bytes]) -> str:
    return base64.b64encode(zlib.compress(b"".join(parts), 4)).decode()


def _kind(location: Location, frame: ShownFrame) -> str:
    if frame.inlined:
        return "inlined"
    if frame.name.startswith(PYTHON_PREFIX):
        return "python"
    return "kernel" if location.kernel else "user"


class _Sites:
    """The tables of sites, of their frames, and of the paths of modules and source files."""

    def __init__(self) -> None:
        self.paths = Numbering[str | None]()
        self.frames = Numbering[tuple[str, str, int]]()
        self.sites = Numbering[tuple[int, int, int | None]]()

    def step(
        self,
        name: str,
        kind: str,
        module: str | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> bytes:
        frame = self.frames[name, kind, self.paths[module]]
        return _STEP.pack(self.sites[frame, self.paths[file], line])

    def steps_at(self, location: Location) -> bytes:
        """The sites of one address, outermost first."""
        return b"".join(
            self.step(frame.name, _kind(location, frame), location.module, frame.file, frame.line)
            for frame in reversed(shown_frames(location))
        )
