"""`-o FILE.svg`: a flame graph as a picture, with no script. It shows the profile's first event."""

import colorsys
import zlib
from collections.abc import Iterator
from html import escape
from math import sqrt
from typing import BinaryIO, NamedTuple

from pydwfl.native.output.paths import STEP_SIZE
from pydwfl.output.amounts import percent, weight_text
from pydwfl.output.call_paths import CallPaths, Site
from pydwfl.output.functions import Base, Function, shown_events
from pydwfl.output.short_names import fitted, short_name
from pydwfl.output.text import printable
from pydwfl.profile import Profile

_WIDTH, _MARGIN, _HEADING_HEIGHT, _ROW_HEIGHT = 1200, 10, 56, 17
_ROWS_IN_A_WINDOW = 36
_NARROWEST_BOX, _LETTER_WIDTH, _SHORTEST_LABEL = 0.3, 6.65, 4
# Hue, saturation and lightness, as in the page's light theme.
_KINDS = {
    "user": (22, 96, 70),
    "inlined": (44, 96, 74),
    "python": (156, 52, 64),
    "interpreter": (165, 18, 86),
    "kernel": (216, 88, 77),
    "incomplete": (222, 12, 76),
}
_CHANGES = {"grew": (4, 92, 68), "same": (0, 0, 88), "shrank": (212, 92, 66)}


class _Stack(NamedTuple):
    path: bytes
    weight: int
    base_weight: int


class _Box(NamedTuple):
    site: Site
    depth: int
    start: int
    """The weight to its left."""
    weight: int
    base_weight: int


def write_svg(profile: Profile, out: BinaryIO, title: str, base: Base | None = None) -> None:
    event = next(iter(shown_events(profile, base)), "samples")
    call_paths = CallPaths(profile, base and base.profile)
    contexts, samples, periods = map(call_paths.paths.column, ("context", "samples", "period"))
    now: list[tuple[bytes, int, int]] = []
    before: list[tuple[bytes, int, int]] = []
    for number, row in zip(contexts, zip(call_paths.paths, samples, periods, strict=True), strict=True):
        context, is_base = call_paths.contexts[number]
        if context.event == event:
            (before if is_base else now).append(row)
    unit = event if any(period for _, _, period in now) else "samples"
    stacks = [_Stack(path, period if unit == event else count, 0) for path, count, period in now]
    stacks += [_Stack(path, 0, period if unit == event else count) for path, count, period in before]
    boxes = list(_boxes(stacks, call_paths.sites))
    root = boxes[0]
    # A picture opens at its top, which thin spires would leave all but empty.
    all_rows = 1 + max(box.depth for box in boxes)
    named_rows = 1 + max((box.depth for box in boxes if _label_room(box, root.weight)), default=0)
    rows = min(all_rows, max(named_rows, _ROWS_IN_A_WINDOW))
    boxes = [box for box in boxes if box.depth < rows]
    height = _HEADING_HEIGHT + _ROW_HEIGHT * rows + _MARGIN

    totals = f"{event}: {sum(count for _, count, _ in now):,} samples, {weight_text(root.weight, unit)}"
    if base:
        totals += f", against {weight_text(root.base_weight, unit)} in {base.name}"
    if any(context.end == "stitched" for context, _ in call_paths.contexts):
        totals += "; with stitched stacks"
    if rows < all_rows:
        totals += f"; cut at {rows} of {all_rows} rows, above which no box has room for a name"
    kinds = {box.site.kind for box in boxes}
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="monospace" font-size="11" fill="#21160f">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_MARGIN}" y="22" font-size="15" font-weight="bold">{_text(title)}</text>',
        f'<text x="{_MARGIN}" y="40">{_text(totals)}</text>',
        *_legend(_CHANGES if base else {kind: _KINDS[kind] for kind in _KINDS if kind in kinds}),
        *(_drawn(box, root.weight, height, unit, base is not None) for box in boxes),
        "</svg>\n",
    ]
    out.write("\n".join(lines).encode())


def _boxes(stacks: list[_Stack], sites: list[Site]) -> Iterator[_Box]:
    """The root, then those wide enough to draw. As in the page, the heaviest callee comes first."""

    def box_of(site: Site, depth: int, stacks: list[_Stack]) -> _Box:
        return _Box(site, depth, 0, sum(s.weight for s in stacks), sum(s.base_weight for s in stacks))

    root = box_of(Site(Function("all", None), "root"), 0, stacks)
    site_at = {number.to_bytes(STEP_SIZE, "little"): site for number, site in enumerate(sites, 1)}
    pending = [(root, stacks)]
    while pending:
        box, stacks = pending.pop()
        yield box
        step = slice(box.depth * STEP_SIZE, (box.depth + 1) * STEP_SIZE)
        callees: dict[Function, list[_Stack]] = {}
        for stack in stacks:
            if site := site_at.get(stack.path[step]):
                callees.setdefault(site.function, []).append(stack)
        children = [(box_of(site_at[s[0].path[step]], box.depth + 1, s), s) for s in callees.values()]
        children.sort(key=lambda c: (c[0].site.kind == "incomplete", -c[0].weight, c[0].site.function.name))
        start = box.start
        for child, stacks in children:
            if child.weight and child.weight * _WIDTH >= _NARROWEST_BOX * root.weight:
                pending.append((child._replace(start=start), stacks))
            start += child.weight


def _drawn(box: _Box, whole: int, height: int, unit: str, shows_change: bool) -> str:
    scale = (_WIDTH - 2 * _MARGIN) / (whole or 1)
    x, y = _MARGIN + box.start * scale, height - _MARGIN - (box.depth + 1) * _ROW_HEIGHT
    width, name = box.weight * scale, printable(box.site.function.name)
    facts = f"{percent(box.weight, whole)}, {weight_text(box.weight, unit)}"
    if shows_change:
        facts += f", from {weight_text(box.base_weight, unit)}"
    room = _label_room(box, whole)
    label = _text(fitted(short_name(name), room)) if room else ""
    return (
        f"<g><title>{_text(name)} ({facts})</title>"
        f'<rect x="{x:.2f}" y="{y}" width="{width - min(1, width / 5):.2f}" height="{_ROW_HEIGHT - 1}" '
        f'rx="2" fill="{_change_colour(box) if shows_change else _kind_colour(box.site)}"/>'
        + (label and f'<text x="{x + 3:.2f}" y="{y + 12}">{label}</text>')
        + "</g>"
    )


def _label_room(box: _Box, whole: int) -> int:
    """In letters, or 0 if they would be too few."""
    room = int((box.weight * (_WIDTH - 2 * _MARGIN) / (whole or 1) - 6) / _LETTER_WIDTH)
    return room if room >= _SHORTEST_LABEL else 0


def _legend(colours: dict[str, tuple[int, int, int]]) -> Iterator[str]:
    x = _WIDTH - _MARGIN
    for name, colour in reversed(colours.items()):
        x -= round(len(name) * _LETTER_WIDTH) + 26
        yield f'<rect x="{x + 12}" y="13" width="10" height="10" rx="3" fill="{_rgb(*colour)}"/>'
        yield f'<text x="{x + 26}" y="22">{name}</text>'


def _kind_colour(site: Site) -> str:
    """A function keeps its shade from one picture to the next."""
    hue, saturation, lightness = _KINDS.get(site.kind, _CHANGES["same"])
    turn, lift = (byte / 127.5 - 1 for byte in zlib.crc32(ascii(site.function.name).encode()).to_bytes(4)[:2])
    return _rgb(hue + 7 * turn, saturation, lightness + 4 * lift)


def _change_colour(box: _Box) -> str:
    change = (box.weight - box.base_weight) / (max(box.weight, box.base_weight) or 1)
    hue, saturation, lightness = _CHANGES["grew" if change > 0 else "shrank"]
    strength, pale = sqrt(abs(change)), _CHANGES["same"][2]
    return _rgb(hue, saturation * strength, pale + (lightness - pale) * strength)


def _rgb(hue: float, saturation: float, lightness: float) -> str:
    """Not every program that shows SVG knows hsl()."""
    parts = colorsys.hls_to_rgb(hue / 360, lightness / 100, saturation / 100)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def _text(text: str) -> str:
    return escape(printable(text), quote=False)
