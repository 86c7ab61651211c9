"""pprof's format: a gzipped protocol buffer. Field numbers are those of its profile.proto."""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, islice, starmap
from typing import BinaryIO

from pydwfl.model import Location
from pydwfl.output.amounts import is_clock
from pydwfl.output.viewers import ShownFrame, shown_frames
from pydwfl.profile import Context, Profile
from pydwfl.tables import Numbering

# The fields of the top-level message.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING, _DEFAULT_SAMPLE_TYPE = 1, 2, 3, 4, 5, 6, 14
# The fields of a sample, and of a location, that hold more than a number.
_LOCATION_IDS, _VALUES, _LABEL = 1, 2, 3
_LINE = 4

# Every sample has a value of every type, so types for each event cost the square of the events.
_MOST_EVENTS_WITH_TYPES = 1024
_ALL_EVENTS = "events"

_GZIP_FORM = 16 + zlib.MAX_WBITS
_MESSAGES_AT_ONCE = 1024
_LARGEST_VALUE = (1 << 63) - 1
_WORD_MASK = (1 << 64) - 1
# A profile merges processes, so each file is given a range of addresses of its own.
_FILE_SPACING = 1 << 40
_NOT_A_PROGRAM = re.compile(r"^\[|^//|\.(so|ko|map|dump)(\.|$)")


def write_pprof(profile: Profile, out: BinaryIO) -> None:
    """Writes `profile` for pprof, with two sample types for each event: its samples, and its period."""
    events = profile.events or ["none"]
    encoder = _Encoder(profile.locations, events if len(events) <= _MOST_EVENTS_WITH_TYPES else [_ALL_EVENTS])
    messages = chain(starmap(encoder.sample, profile), encoder.tables())
    compressor = zlib.compressobj(level=4, wbits=_GZIP_FORM)
    while piece := b"".join(islice(messages, _MESSAGES_AT_ONCE)):
        out.write(compressor.compress(piece))
    out.write(compressor.flush())


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    number &= _WORD_MASK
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
    return b"".join(b"%c%b" % (field << 3, _varint(value)) for field, value in enumerate(values, 1) if value)


class _Mapping:
    """One file, and the span of the addresses sampled in it."""

    def __init__(self, number: int, locations: Sequence[Location]) -> None:
        offsets = [location.file_offset for location in locations]
        if max(offsets) < _FILE_SPACING:
            self.start = self.bias = number * _FILE_SPACING
        else:  # Too large for offsets: these are run-time addresses, as in the kernel and in JIT code.
            self.start, self.bias = min(offsets), 0
        self.limit = min(self.bias + max(offsets) + 1, _WORD_MASK)
        self.has_files = any(location.file for location in locations)
        self.has_lines = any(location.line for location in locations)
        self.has_inlined = any(location.inlined for location in locations)


class _Encoder:
    """Encodes samples, and then the tables of what they refer to."""

    def __init__(self, locations: Sequence[Location], events: list[str]) -> None:
        self._locations = locations
        self._events = Numbering[str]()
        self._events.numbers(events)
        self._strings = Numbering[str]()
        self._strings.numbers([""])  # pprof requires string 0 to be empty
        self._functions = Numbering[tuple[str, str, str]](first=1)
        self._location_ids = Numbering[int](first=1)
        self._encoded_id = cache(lambda index: _varint(self._location_ids[index]))
        self._labels = cache(self._encode_labels)

    def sample(self, context: Context, stack: Sequence[int], samples: int, period: int) -> bytes:
        position = self._events.get(context.event, 0)
        before, after = bytes(2 * position), bytes(2 * (len(self._events) - 1 - position))
        values = before + _varint(samples) + _varint(min(period, _LARGEST_VALUE)) + after
        ids = b"".join(map(self._encoded_id, stack))
        return _delimited(
            _SAMPLE, _delimited(_LOCATION_IDS, ids) + _delimited(_VALUES, values) + self._labels(context)
        )

    def tables(self) -> Iterator[bytes]:
        strings = self._strings
        for event in self._events:
            unit = "nanoseconds" if is_clock(event) else "count"
            yield _delimited(_SAMPLE_TYPE, _numbers(strings[f"{event}_samples"], strings["count"]))
            yield _delimited(_SAMPLE_TYPE, _numbers(strings[event], strings[unit]))
        yield _varint(_DEFAULT_SAMPLE_TYPE << 3) + _varint(strings[self._events.in_order[0]])
        yield from self._mappings_and_locations()
        for names, number in self._functions.items():
            yield _delimited(_FUNCTION, _numbers(number, *(strings[name] for name in names)))
        for string in strings:
            yield _delimited(_STRING, string.encode(errors="backslashreplace"))

    def _encode_labels(self, context: Context) -> bytes:
        labels = []
        for name, value in context._asdict().items():
            key = self._strings[name]
            if isinstance(value, int):
                # Without a unit, pprof would take the idle task's 0 for no label at all.
                labels.append(_numbers(key, 0, value, key))
            elif value:
                labels.append(_numbers(key, self._strings[value]))
        return b"".join(_delimited(_LABEL, label) for label in labels)

    def _mappings_and_locations(self) -> Iterator[bytes]:
        by_file: dict[tuple[str, str], dict[int, Location]] = {}
        for index, location_id in self._location_ids.items():
            location = self._locations[index]
            names = location.module or "[unknown]", location.build_id or ""
            by_file.setdefault(names, {})[location_id] = location
        # pprof takes the first mapping for the program itself.
        files = sorted(by_file.items(), key=lambda file: bool(_NOT_A_PROGRAM.search(file[0][0])))
        for mapping_id, (names, locations) in enumerate(files, 1):
            mapping = _Mapping(mapping_id, list(locations.values()))
            place = mapping.start, mapping.limit, 0, *(self._strings[name] for name in names)
            # has_functions, the first of these, keeps pprof from naming frames from this host's files.
            known = True, mapping.has_files, mapping.has_lines, mapping.has_inlined
            yield _delimited(_MAPPING, _numbers(mapping_id, *place, *known))
            for location_id, location in locations.items():
                numbers = _numbers(location_id, mapping_id, mapping.bias + location.file_offset)
                yield _delimited(_LOCATION, numbers + b"".join(map(self._line, shown_frames(location))))

    def _line(self, frame: ShownFrame) -> bytes:
        # Given a system name equal to the name, pprof would strip the <module> from py::<module>:app.py.
        system_name = frame.symbol if frame.symbol != frame.name else None
        function = self._functions[frame.name, system_name or "", frame.file or ""]
        return _delimited(_LINE, _numbers(function, frame.line or 0))
