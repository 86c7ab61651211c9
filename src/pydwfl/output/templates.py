"""Text at the speed of C: Python words each distinct thing once, and leaves holes for what varies."""

from array import array
from collections.abc import Callable, Iterable
from itertools import accumulate, repeat
from typing import BinaryIO, TypeAlias

from pydwfl.model import Location
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.recording import Recording
from pydwfl.unwind.sites import ENDS, VIAS, Sites

SiteWording: TypeAlias = Callable[[Location], str]
"""Gives the template for all the sites that share a Location."""

_CHUNK_SIZE = 1 << 18  # small enough to stay in the processor's cache


def hole(kind: int) -> str:
    """What stands for a `pd_hole` in a template."""
    return f"\0{kind:c}"


class Texts:
    """A list of texts that C can read."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._bytes = bytearray(b" ")  # an empty one has no address
        self._starts = array("Q", [1])
        self.extend(texts)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def extend(self, texts: Iterable[str]) -> None:
        encoded = list(map(str.encode, texts))
        self._starts.extend(accumulate(map(len, encoded), initial=self._starts.pop()))
        self._bytes += b"".join(encoded)

    def extend_to_sites(self, sites: Sites, shared: "Texts") -> None:
        """Adds the template of each newly named site, given those of `sites.shared`."""
        first, end = len(self), len(sites.positions)
        self._starts.extend(repeat(0, end - first))
        columns = sites.anchors, sites.positions, sites.kinds, sites.addresses
        pointers = [ffi.from_buffer(f"uint{8 * column.itemsize}_t[]", column) for column in columns]
        sources = ffi.new("pd_named_sites *", pointers), ffi.new("pd_texts *", shared.native), first, end
        with ffi.from_buffer("uint64_t[]", self._starts) as starts:
            measured = ffi.new("pd_output *", {"size": len(self._bytes)})
            lib.pd_render_sites(*sources, measured, starts + 1)
            start = len(self._bytes)
            self._bytes += bytes(measured.size - start)
            with ffi.from_buffer(self._bytes) as room:
                lib.pd_render_sites(*sources, ffi.new("pd_output *", (room, start, len(room))), starts + 1)

    @property
    def native(self) -> tuple[CData, CData]:
        """What initialises a `pd_texts`, which is valid until the next `extend`."""
        return ffi.from_buffer(self._bytes), ffi.from_buffer("uint64_t[]", self._starts)


class LineWriter:
    def __init__(self, out: BinaryIO) -> None:
        self._out = out
        self._chunk = ffi.new("char[]", _CHUNK_SIZE)

    def write(self, count: int, render: Callable[..., int], *sources: CData) -> None:
        """Has one of the pd_render functions write `count` lines."""
        done = 0
        while done < count:
            output = ffi.new("pd_output *", (self._chunk, 0, len(self._chunk)))
            done = render(*sources, done, output)
            self._out.write(ffi.buffer(self._chunk, output.size))
            if not output.size:
                self._chunk = ffi.new("char[]", 2 * len(self._chunk))


def write_samples(
    recording: Recording,
    out: BinaryIO,
    word_thread: Callable[[ThreadContext], str],
    word_site: SiteWording,
    word_leaf: SiteWording | None = None,
) -> None:
    """Writes each batch as it comes. Sites are worded only for the holes that some thread context has."""
    threads, sites, leaves, vias, ends = Texts(), Texts(), Texts(), Texts(VIAS), Texts(ENDS)
    wordings = [
        (lib.PD_HOLE_FRAMES, word_site, Texts(), sites),
        (lib.PD_HOLE_LEAF, word_leaf or word_site, Texts(), leaves),
    ]
    holes: set[int] = set()
    writer = LineWriter(out)
    for batch in recording.batches():
        templates = list(map(word_thread, batch.threads[len(threads) :]))
        threads.extend(templates)
        for kind, word, shared, texts in wordings:
            if kind in holes or any(hole(kind) in template for template in templates):
                holes.add(kind)
                shared.extend(map(word, batch.sites.shared[len(shared) :]))
                texts.extend_to_sites(batch.sites, shared)
        native = ffi.new("pd_templates *", [texts.native for texts in (threads, sites, leaves, vias, ends)])
        writer.write(batch.native.row_count, lib.pd_render_rows, batch.native, native)
        out.flush()
