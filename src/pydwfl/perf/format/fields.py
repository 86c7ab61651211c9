"""Every field of a sample as Python values: the slow path, for handlers that want them all."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pydwfl.errors import InputError
from pydwfl.model import ByteOrder
from pydwfl.native.records.constants import (
    BRANCH_HW_INDEX,
    READ_GROUP,
    READ_ID,
    READ_LOST,
    READ_TIME_ENABLED,
    READ_TIME_RUNNING,
)
from pydwfl.native.records.layout import Field, field_offsets
from pydwfl.perf.format.cursor import Cursor
from pydwfl.perf.format.events import Event

if TYPE_CHECKING:
    from pydwfl.native._core import pd_fields

_FIELD_NAMES = {bit: name.lower() for name, bit in vars(Field).items() if name.isupper()}


class Counter(NamedTuple):
    value: int
    id: int | None
    lost: int | None


class CounterReading(NamedTuple):
    time_enabled: int | None
    time_running: int | None
    counters: list[Counter]
    """One, or one for each member of the group."""


class Branch(NamedTuple):
    from_ip: int
    to_ip: int
    mispredicted: bool
    predicted: bool
    in_transaction: bool
    aborted: bool
    cycles: int


class SampledRegisters(NamedTuple):
    abi: int
    """0 if there are none, 1 for a 32-bit task, 2 for a 64-bit one."""
    values: dict[int, int]
    """By perf's register index."""


class Weights(NamedTuple):
    weight: int
    instruction_latency: int
    third: int
    """Retire latency on some CPUs, pipeline stage cycles on others."""


def locate_fields(record: bytes, event: Event, byte_order: ByteOrder) -> "pd_fields":
    """The offsets of the fields of a sample that the stream has parsed."""
    fields = field_offsets(event.layout, byte_order != sys.byteorder, record)
    if fields is None:
        raise InputError(f"a sample of {event.name} is malformed")
    return fields


def _counters(cursor: Cursor, event: Event) -> CounterReading:
    def optional(flag: int) -> int | None:
        return cursor.u64() if event.read_format & flag else None

    first = cursor.u64()
    enabled, running = optional(READ_TIME_ENABLED), optional(READ_TIME_RUNNING)
    values = (cursor.u64() for _ in range(first)) if event.read_format & READ_GROUP else [first]
    return CounterReading(
        enabled, running, [Counter(v, optional(READ_ID), optional(READ_LOST)) for v in values]
    )


def _branches(cursor: Cursor, event: Event) -> list[Branch]:
    def bitfield(word: int, start: int, width: int) -> int:
        shift = start if event.byte_order == "little" else 64 - start - width
        return word >> shift & (1 << width) - 1

    count = cursor.u64()
    if event.branch_sample_type & BRANCH_HW_INDEX:
        cursor.u64()
    branches = []
    for _ in range(count):
        from_ip, to_ip, flags = cursor.numbers("QQQ")
        missed, predicted, in_transaction, aborted = (bool(bitfield(flags, bit, 1)) for bit in range(4))
        branches.append(
            Branch(from_ip, to_ip, missed, predicted, in_transaction, aborted, bitfield(flags, 4, 16))
        )
    return branches


def _registers(cursor: Cursor, mask: int) -> SampledRegisters:
    abi = cursor.u64()
    return SampledRegisters(abi, {index: cursor.u64() for index in range(64) if abi and mask >> index & 1})


def _stack(cursor: Cursor, _event: Event) -> bytes:
    copy = cursor.take(cursor.u64())
    return copy and copy[: cursor.u64()]


def _weights(cursor: Cursor, _event: Event) -> Weights:
    word = cursor.u64()
    return Weights(word & 0xFFFFFFFF, word >> 32 & 0xFFFF, word >> 48)


# The fields that are more than one plain word.
_READERS: dict[str, Callable[[Cursor, Event], object]] = {
    "cpu": lambda cursor, _: cursor.u32(),
    "read": _counters,
    "callchain": lambda cursor, _: list(cursor.words(cursor.u64())),
    "raw": lambda cursor, _: cursor.take(cursor.u32()),
    "branch_stack": _branches,
    "regs_user": lambda cursor, event: _registers(cursor, event.user_register_mask),
    "regs_intr": lambda cursor, event: _registers(cursor, event.interrupt_register_mask),
    "stack_user": _stack,
    "weight_struct": _weights,
    "aux": lambda cursor, _: cursor.take(cursor.u64()),
}


def sample_fields(record: bytes, event: Event, byte_order: ByteOrder) -> dict[str, Any]:
    """The fields that the sample has, under the lower-case names of their PERF_SAMPLE_ bits.

    `tid` comes with `pid`. `callchain` keeps its markers, and `stack_user` is the copy's valid part.
    """
    fields = locate_fields(record, event, byte_order)
    values: dict[str, Any] = {}
    for number, name in _FIELD_NAMES.items():
        if fields.end[number] > fields.start[number]:
            cursor = Cursor(record, byte_order, fields.start[number])
            if name == "tid":
                values["pid"], values["tid"] = cursor.numbers("ii")
            else:
                values[name] = _READERS[name](cursor, event) if name in _READERS else cursor.u64()
    return values
