"""Writes text at the speed of C, from templates that Python formats once for each distinct thing."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Final, Protocol

from pydwfl.native import ffi, lib, without_gil
from pydwfl.native.totals import Totals

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, SupportsWrite

    from pydwfl.native._core import Array, pd_batcher, pd_output

_CHUNK_SIZE = 1 << 18  # small enough to stay in the processor's cache


def _hole(kind: int) -> str:
    return f"\0{kind:c}"


class Hole:
    """What a template holds in place of a value that C fills in. render.h describes each `pd_hole`."""

    PC: Final = _hole(lib.PD_HOLE_PC)
    VIA: Final = _hole(lib.PD_HOLE_VIA)
    COMMA: Final = _hole(lib.PD_HOLE_COMMA)
    TIME: Final = _hole(lib.PD_HOLE_TIME)
    CPU: Final = _hole(lib.PD_HOLE_CPU)
    PERIOD: Final = _hole(lib.PD_HOLE_PERIOD)
    END: Final = _hole(lib.PD_HOLE_END)
    FRAMES: Final = _hole(lib.PD_HOLE_FRAMES)
    LEAF: Final = _hole(lib.PD_HOLE_LEAF)
    PERF_MICROSECONDS: Final = _hole(lib.PD_HOLE_PERF_MICROSECONDS)
    PERF_NANOSECONDS: Final = _hole(lib.PD_HOLE_PERF_NANOSECONDS)
    PERF_CPU: Final = _hole(lib.PD_HOLE_PERF_CPU)
    PERF_PERIOD: Final = _hole(lib.PD_HOLE_PERF_PERIOD)
    PERF_PC: Final = _hole(lib.PD_HOLE_PERF_PC)
    IS_ACTIVATION: Final = _hole(lib.PD_HOLE_IS_ACTIVATION)
    # Each of these is followed by a decimal number and a ";".
    DECIMAL: Final = _hole(lib.PD_HOLE_DECIMAL)
    PERF_HEX: Final = _hole(lib.PD_HOLE_PERF_HEX)
    PERF_HEX_COLUMN: Final = _hole(lib.PD_HOLE_PERF_HEX_COLUMN)


class SiteColumns(Protocol):
    """The arrays of a `pd_named_sites`."""

    anchors: array[int]
    positions: array[int]
    kinds: array[int]
    addresses: array[int]


class Texts:
    """A list of texts that C can read."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.clear()
        self.extend(texts)

    def clear(self) -> None:
        self._bytes = bytearray(b" ")  # an empty bytearray has no address
        self._starts = array("Q", [1])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def extend(self, texts: Iterable[str]) -> None:
        self.extend_encoded(list(map(str.encode, texts)))

    def extend_encoded(self, encoded: list[bytes]) -> None:
        self._starts.extend(accumulate(map(len, encoded), initial=self._starts.pop()))
        self._bytes += b"".join(encoded)

    def extend_to_sites(self, sites: SiteColumns, shared: Texts) -> None:
        """Adds a template for each site that has none yet, made from that of its Location in `shared`."""
        first, end = len(self), len(sites.positions)
        self._starts.extend(repeat(0, end - first))
        columns = {
            "anchors": ffi.from_buffer("uint64_t[]", sites.anchors),
            "positions": ffi.from_buffer("uint32_t[]", sites.positions),
            "kinds": ffi.from_buffer("uint8_t[]", sites.kinds),
            "addresses": ffi.from_buffer("uint64_t[]", sites.addresses),
        }
        sources = ffi.new("pd_named_sites *", columns), ffi.new("pd_texts *", shared._fields()), first, end
        with ffi.from_buffer("uint64_t[]", self._starts) as starts:
            start = len(self._bytes)
            measured = ffi.new("pd_output *", {"size": start})  # with no capacity, C only counts
            lib.pd_render_sites(*sources, measured, starts + 1)
            self._bytes += bytes(measured.size - start)
            with ffi.from_buffer(self._bytes) as room:
                output = ffi.new("pd_output *", {"bytes": room, "size": start, "capacity": len(room)})
                lib.pd_render_sites(*sources, output, starts + 1)

    def _fields(self) -> dict[str, Array[bytes] | Array[int]]:
        """The fields of a `pd_texts`, which is valid until this list grows."""
        return {"bytes": ffi.from_buffer(self._bytes), "starts": ffi.from_buffer("uint64_t[]", self._starts)}


class Templates:
    """The tables of a `pd_templates`, under the same names."""

    def __init__(self, vias: Iterable[str], ends: Iterable[str]) -> None:
        self.threads, self.sites, self.leaves = Texts(), Texts(), Texts()
        self.vias, self.ends = Texts(vias), Texts(ends)


class FirstUses:
    """Owns a `pd_first_uses` for the things that are numbered below `count`."""

    def __init__(self, count: int) -> None:
        self._arrays = ffi.new("uint32_t[]", count), ffi.new("uint32_t[]", count)
        self.native = ffi.new("pd_first_uses *", self._arrays)

    def in_order(self) -> list[int]:
        return ffi.unpack(self.native.used, self.native.count)


class Renderer:
    """Has C fill a buffer with whole lines, and writes that to `out` as often as it takes."""

    def __init__(self, out: SupportsWrite[ReadableBuffer]) -> None:
        self._out = out
        self._chunk = ffi.new("char[]", _CHUNK_SIZE)

    def write_samples(self, batcher: pd_batcher, templates: Templates) -> None:
        """Writes the batcher's current rows."""
        tables = ffi.new("pd_templates *", {name: t._fields() for name, t in vars(templates).items()})
        self._write(batcher.row_count, partial(without_gil(lib.pd_render_rows), batcher, tables))

    def write_folded(self, totals: Totals, contexts: Texts, frames: Texts) -> None:
        """Writes a line for each stack: its context's text, its frames' from the outermost, its period."""
        tables = ffi.new("pd_texts *", contexts._fields()), ffi.new("pd_texts *", frames._fields())
        self._write(totals.native.count, partial(without_gil(lib.pd_render_folded), totals.native, *tables))

    def write_pprof_samples(
        self, totals: Totals, labels: Texts, events: list[int], event_count: int, locations: FirstUses
    ) -> None:
        """Writes a message for each stack. `pd_pprof_tables` describes the arguments."""
        fields = labels._fields(), ffi.new("uint32_t[]", events), event_count, locations.native
        tables = ffi.new("pd_pprof_tables *", fields)
        render = without_gil(lib.pd_render_pprof_samples)
        self._write(totals.native.count, partial(render, totals.native, tables))

    def write_pprof_locations(
        self, ids: list[int], addresses: list[int], lines: Texts, mapping_id: int
    ) -> None:
        columns = ffi.new("uint64_t[]", ids), ffi.new("uint64_t[]", addresses)
        locations = ffi.new("pd_pprof_locations *", (*columns, lines._fields(), len(ids), mapping_id))
        self._write(len(ids), partial(lib.pd_render_pprof_locations, locations))

    def _write(self, count: int, render: Callable[[int, pd_output], int]) -> None:
        done = 0
        while done < count:
            output = ffi.new("pd_output *", {"bytes": self._chunk, "capacity": len(self._chunk)})
            done = render(done, output)
            self._out.write(ffi.buffer(self._chunk, output.size))
            if not output.size:  # the next line alone is longer than the buffer
                self._chunk = ffi.new("char[]", 2 * len(self._chunk))
