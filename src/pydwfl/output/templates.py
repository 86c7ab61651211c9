"""Writes a recording's samples as text. A format supplies templates, and C fills in their holes."""

from collections.abc import Callable
from typing import BinaryIO

from pydwfl.model import Location
from pydwfl.native.output import Hole, Renderer, Templates, Texts
from pydwfl.native.unwind.sites import ENDS, VIAS
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.recording import Recording


def write_samples(
    recording: Recording,
    out: BinaryIO,
    sample_template: Callable[[ThreadContext], str],
    frame_template: Callable[[Location], str],
    leaf_template: Callable[[Location], str] | None = None,
) -> None:
    """Writes each batch as it comes, asking for each template only once.

    `frame_template` serves `Hole.FRAMES` and `leaf_template` serves `Hole.LEAF`. Neither is called until
    some sample's template has its hole.
    """
    templates = Templates(VIAS, ENDS)
    frame_tables = [
        (Hole.FRAMES, frame_template, Texts(), templates.sites),
        (Hole.LEAF, leaf_template or frame_template, Texts(), templates.leaves),
    ]
    holes_in_use: set[str] = set()
    renderer = Renderer(out)
    for batch in recording.batches():
        added = list(map(sample_template, batch.threads[len(templates.threads) :]))
        templates.threads.extend(added)
        for hole, template_of, by_location, by_site in frame_tables:
            if hole in holes_in_use or any(hole in template for template in added):
                holes_in_use.add(hole)
                by_location.extend(map(template_of, batch.sites.shared[len(by_location) :]))
                by_site.extend_to_sites(batch.sites, by_location)
        renderer.write_samples(batch.native, templates)
        out.flush()
