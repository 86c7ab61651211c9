"""`--format jsonl`: one JSON object for each sample."""

from json.encoder import encode_basestring_ascii
from typing import BinaryIO

from pydwfl.model import Location
from pydwfl.native.untyped import lib
from pydwfl.output.templates import hole, write_samples
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.recording import Recording

_COMMA, _PC, _VIA = map(hole, (lib.PD_HOLE_COMMA, lib.PD_HOLE_PC, lib.PD_HOLE_VIA))
_DECIMAL, _IS_ACTIVATION = hole(lib.PD_HOLE_DECIMAL), hole(lib.PD_HOLE_IS_ACTIVATION)


def write_jsonl(recording: Recording, out: BinaryIO) -> None:
    write_samples(recording, out, _sample_template, _frames_template)


def _json(value: str | int | None) -> str:
    if value is None:
        return "null"
    return encode_basestring_ascii(value) if isinstance(value, str) else str(value)


def _moving(number: int | None) -> str:
    """One that goes up and down with the site's address."""
    return "null" if number is None else f"{_DECIMAL}{number};"


def _sample_template(thread: ThreadContext) -> str:
    return (
        f'{{"comm": {_json(thread.comm)}, "pid": {_json(thread.pid)}, "tid": {_json(thread.tid)}, '
        f'"time": {hole(lib.PD_HOLE_TIME)}, "cpu": {hole(lib.PD_HOLE_CPU)}, "event": {_json(thread.event)}, '
        f'"period": {hole(lib.PD_HOLE_PERIOD)}, "arch": {_json(thread.arch)}, '
        f'"end": "{hole(lib.PD_HOLE_END)}", "frames": [{hole(lib.PD_HOLE_FRAMES)}]}}\n'
    )


def _frames_template(location: Location) -> str:
    start = (
        f'{{"pc": {_PC}, "is_activation": {_IS_ACTIVATION}, '
        f'"module": {_json(location.module)}, "build_id": {_json(location.build_id)}, '
        f'"address": {_moving(location.address)}'
    )
    end = f'"kernel": {"true" if location.kernel else "false"}, "via": "{_VIA}"}}'
    frames = [(call.function, call.symbol, None, call.file, call.line, "true") for call in location.inlined]
    physical = location.function, location.symbol, location.offset, location.file, location.line, "false"
    return _COMMA + ", ".join(
        f'{start}, "function": {_json(function)}, "symbol": {_json(symbol)}, "offset": {_moving(offset)}, '
        f'"file": {_json(file)}, "line": {_json(line)}, "inlined": {inlined}, {end}'
        for function, symbol, offset, file, line, inlined in [*frames, physical]
    )
