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
    template_makers = {Hole.FRAMES: frame_template, Hole.LEAF: leaf_template or frame_template}
    by_site = {Hole.FRAMES: templates.sites, Hole.LEAF: templates.leaves}
    by_location: dict[str, Texts] = {}  # for the holes in use
    renderer = Renderer(out)
    for batch in recording.batches():
        added = list(map(sample_template, batch.threads[len(templates.threads) :]))
        templates.threads.extend(added)
        for hole, template_of in template_makers.items():
            if hole in by_location or any(hole in template for template in added):
                shared = by_location.setdefault(hole, Texts())
                shared.extend(map(template_of, batch.sites.shared[len(shared) :]))
                by_site[hole].extend_to_sites(batch.sites, shared)
        renderer.write_samples(batch.native, templates)
        out.flush()
        recording.batcher.compact()
        if not batch.threads:
            templates.threads.clear()
        if not batch.sites.shared:
            for texts in *by_site.values(), *by_location.values():
                texts.clear()
