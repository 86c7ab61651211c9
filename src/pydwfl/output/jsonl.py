"""`--format jsonl`: one JSON object for each sample."""

from json.encoder import encode_basestring_ascii
from typing import BinaryIO

from pydwfl.model import Location
from pydwfl.native.output import Hole
from pydwfl.output.templates import write_samples
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.recording import Recording


def write_jsonl(recording: Recording, out: BinaryIO) -> None:
    write_samples(recording, out, _sample_template, _frames_template)


def _json(value: str | int | None) -> str:
    if value is None:
        return "null"
    return encode_basestring_ascii(value) if isinstance(value, str) else str(value)


def _per_site(number: int | None) -> str:
    """An address or offset of a Location, which C adjusts for each site that shares the Location."""
    return "null" if number is None else f"{Hole.DECIMAL}{number};"


def _sample_template(thread: ThreadContext) -> str:
    return (
        f'{{"comm": {_json(thread.comm)}, "pid": {_json(thread.pid)}, "tid": {_json(thread.tid)}, '
        f'"time": {Hole.TIME}, "cpu": {Hole.CPU}, "event": {_json(thread.event)}, '
        f'"period": {Hole.PERIOD}, "arch": {_json(thread.arch)}, '
        f'"end": "{Hole.END}", "frames": [{Hole.FRAMES}]}}\n'
    )


def _frames_template(location: Location) -> str:
    start = (
        f'{{"pc": {Hole.PC}, "is_activation": {Hole.IS_ACTIVATION}, '
        f'"module": {_json(location.module)}, "build_id": {_json(location.build_id)}, '
        f'"address": {_per_site(location.address)}'
    )
    end = f'"kernel": {"true" if location.kernel else "false"}, "via": "{Hole.VIA}"}}'
    frames = [(call.function, call.symbol, None, call.file, call.line, "true") for call in location.inlined]
    physical = location.function, location.symbol, location.offset, location.file, location.line, "false"
    return Hole.COMMA + ", ".join(
        f'{start}, "function": {_json(function)}, "symbol": {_json(symbol)}, "offset": {_per_site(offset)}, '
        f'"file": {_json(file)}, "line": {_json(line)}, "inlined": {inlined}, {end}'
        for function, symbol, offset, file, line, inlined in [*frames, physical]
    )
