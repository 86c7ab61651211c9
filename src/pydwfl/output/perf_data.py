"""`--format perf`: the same recording, with call chains in place of registers and stack copies."""

import struct
from typing import BinaryIO

from pydwfl.model import STRUCT_PREFIX
from pydwfl.native.records.layout import Field, gets_chain
from pydwfl.output.perf_container import open_container
from pydwfl.perf.format import events
from pydwfl.perf.format.events import Event, flag_mask
from pydwfl.perf.recording import Recording

_SAMPLE_TYPE_AT, _FLAGS_AT, _USER_STATE_AT = 24, 40, 80
_USER_STATE_END = 96


def write_perf_data(recording: Recording, out: BinaryIO) -> None:
    """Writes perf's file format if `out` can be rewound, and its pipe format otherwise."""
    container = open_container(out, recording.stream, _attr)
    batcher = recording.batcher
    batcher.copy_records()
    for _ in recording.batches():
        container.add(batcher.loop.take_copy())
        batcher.compact()
    container.finish()


def _attr(event: Event) -> bytes:
    if not gets_chain(event.layout):
        return event.attr
    sample_type = event.sample_type | 1 << Field.CALLCHAIN
    sample_type &= ~(1 << Field.REGS_USER | 1 << Field.STACK_USER)
    flags = event.flags
    for bit in (events.EXCLUDE_CALLCHAIN_USER, events.DEFER_CALLCHAIN, events.DEFER_OUTPUT):
        flags &= ~flag_mask(bit, event.byte_order)
    attr, prefix = bytearray(event.attr.ljust(_USER_STATE_END, b"\0")), STRUCT_PREFIX[event.byte_order]
    struct.pack_into(f"{prefix}Q", attr, _SAMPLE_TYPE_AT, sample_type)
    struct.pack_into(f"{prefix}Q", attr, _FLAGS_AT, flags)
    struct.pack_into(f"{prefix}QI", attr, _USER_STATE_AT, 0, events.UNWOUND_MARK)
    return bytes(attr)
