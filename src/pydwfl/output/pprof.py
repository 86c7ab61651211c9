"""pprof's format: a gzipped protocol buffer. Field numbers are those of its profile.proto."""

import re
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from operator import attrgetter, getitem
from typing import TYPE_CHECKING, BinaryIO

from pydwfl.errors import WORD_MASK
from pydwfl.model import Location
from pydwfl.native.output import FirstUses, Renderer, Texts
from pydwfl.output.amounts import is_clock
from pydwfl.output.viewers import ShownFrame, shown_frames
from pydwfl.profile import Context, Profile
from pydwfl.tables import Memo, Numbering

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# The fields of the top-level message.
_SAMPLE_TYPE, _MAPPING, _FUNCTION, _STRING, _DEFAULT_SAMPLE_TYPE = 1, 3, 5, 6, 14
# The fields of a sample, and of a location, that hold messages. C writes the rest of both.
_LABEL, _LINE = 3, 4

# Every sample has a value of every type, so types for each event cost the square of the events.
_MOST_EVENTS_WITH_TYPES = 1024
_ALL_EVENTS = "events"

_GZIP_FORM = 16 + zlib.MAX_WBITS
# A profile merges processes, so each file is given a range of addresses of its own.
_FILE_SPACING = 1 << 40
_ALL_THAT_IS_SHOWN = attrgetter("module", "function", "symbol", "file", "line", "inlined", "start")
_NOT_A_PROGRAM = re.compile(r"^\[|^//|\.(so|ko|map|dump)(\.|$)")


def write_pprof(profile: Profile, out: BinaryIO) -> None:
    """Writes `profile` for pprof, with two sample types for each event: its samples, and its period."""
    events = profile.events or ["none"]
    gzipped = _Gzipped(out)
    encoder = _Encoder(profile, events if len(events) <= _MOST_EVENTS_WITH_TYPES else [_ALL_EVENTS], gzipped)
    encoder.write_samples()
    encoder.write_tables()
    gzipped.finish()


class _Gzipped:
    def __init__(self, out: BinaryIO) -> None:
        self._out, self._compressor = out, zlib.compressobj(level=4, wbits=_GZIP_FORM)

    def write(self, data: "ReadableBuffer") -> None:
        self._out.write(self._compressor.compress(data))

    def finish(self) -> None:
        self._out.write(self._compressor.flush())


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    number &= WORD_MASK
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _delimited(field: int, payload: bytes) -> bytes:
    return b"%c%b%b" % (field << 3 | 2, _varint(len(payload)), payload)


def _numbers(*values: int) -> bytes:
    """Integer fields, numbered from 1. Zero is the default, and is left out."""
    encoded = b""
    for field, value in enumerate(values, 1):
        if value:
            encoded += b"%c%b" % (field << 3, _varint(value))
    return encoded


class _Mapping:
    """One file, and the span of the addresses sampled in it."""

    def __init__(self, number: int, locations: Sequence[Location]) -> None:
        offsets = [location.file_offset for location in locations]
        if max(offsets) < _FILE_SPACING:
            self.start = self.bias = number * _FILE_SPACING
        else:  # Too large for offsets: these are run-time addresses, as in the kernel and in JIT code.
            self.start, self.bias = min(offsets), 0
        self.limit = min(self.bias + max(offsets) + 1, WORD_MASK)
        self.has_files = any(location.file for location in locations)
        self.has_lines = any(location.line for location in locations)
        self.has_inlined = any(location.inlined for location in locations)


class _Encoder:
    """Encodes samples, and then the tables of what they refer to."""

    def __init__(self, profile: Profile, events: list[str], out: _Gzipped) -> None:
        self._profile = profile
        self._write, self._renderer = out.write, Renderer(out)
        self._events = Numbering[str]()
        self._events.numbers(events)
        self._strings = Numbering[str]()
        self._strings.numbers([""])  # pprof requires string 0 to be empty
        self._functions = Numbering[tuple[str, str, str]](first=1)
        self._used_locations = FirstUses(len(profile.locations))

    def write_samples(self) -> None:
        contexts, totals = self._profile.contexts, self._profile.totals
        by_field = [Memo(partial(self._label, name)) for name in Context._fields]
        encoded = [b""] * len(contexts)
        for number in totals.contexts():
            encoded[number] = b"".join(map(getitem, by_field, contexts[number]))
        labels, events = Texts(), [self._events.get(context.event, 0) for context in contexts]
        labels.extend_encoded(encoded)
        self._renderer.write_pprof_samples(totals, labels, events, len(self._events), self._used_locations)

    def write_tables(self) -> None:
        strings, write = self._strings, self._write
        for event in self._events:
            unit = "nanoseconds" if is_clock(event) else "count"
            write(_delimited(_SAMPLE_TYPE, _numbers(strings[f"{event}_samples"], strings["count"])))
            write(_delimited(_SAMPLE_TYPE, _numbers(strings[event], strings[unit])))
        write(_varint(_DEFAULT_SAMPLE_TYPE << 3) + _varint(strings[self._events.in_order[0]]))
        self._write_mappings_and_locations()
        for names, number in self._functions.items():
            write(_delimited(_FUNCTION, _numbers(number, *map(strings.__getitem__, names))))
        write(b"".join(_delimited(_STRING, string.encode(errors="backslashreplace")) for string in strings))

    def _label(self, name: str, value: str | int | None) -> bytes:
        key = self._strings[name]
        if isinstance(value, int):
            # Without a unit, pprof would take the idle task's 0 for no label at all.
            return _delimited(_LABEL, _numbers(key, 0, value, key))
        return _delimited(_LABEL, _numbers(key, self._strings[value])) if value else b""

    def _write_mappings_and_locations(self) -> None:
        by_file: dict[tuple[str, str], dict[int, Location]] = {}
        used = map(self._profile.locations.__getitem__, self._used_locations.in_order())
        for location_id, location in enumerate(used, 1):
            names = location.module or "[unknown]", location.build_id or ""
            by_file.setdefault(names, {})[location_id] = location
        # pprof takes the first mapping for the program itself.
        files = sorted(by_file.items(), key=lambda file: bool(_NOT_A_PROGRAM.search(file[0][0])))
        for mapping_id, (names, locations) in enumerate(files, 1):
            mapping = _Mapping(mapping_id, list(locations.values()))
            place = mapping.start, mapping.limit, 0, *(self._strings[name] for name in names)
            # has_functions, the first of these, keeps pprof from naming frames from this host's files.
            known = True, mapping.has_files, mapping.has_lines, mapping.has_inlined
            self._write(_delimited(_MAPPING, _numbers(mapping_id, *place, *known)))
            addresses = [mapping.bias + location.file_offset & WORD_MASK for location in locations.values()]
            lines = self._lines(locations.values())
            self._renderer.write_pprof_locations(list(locations), addresses, lines, mapping_id)

    def _lines(self, locations: Iterable[Location]) -> Texts:
        known: dict[object, bytes] = {}  # many addresses have the same
        encoded, texts = [], Texts()
        for location in locations:
            if (lines := known.get(key := _ALL_THAT_IS_SHOWN(location))) is None:
                lines = known[key] = b"".join(map(self._line, shown_frames(location)))
            encoded.append(lines)
        texts.extend_encoded(encoded)
        return texts

    def _line(self, frame: ShownFrame) -> bytes:
        # Given a system name equal to the name, pprof would strip the <module> from py::<module>:app.py.
        system_name = frame.symbol if frame.symbol != frame.name else None
        function = self._functions[frame.name, system_name or "", frame.file or ""]
        return _delimited(_LINE, _numbers(function, frame.line or 0))
