"""`--format perf`: the same recording, with call chains in place of registers and stack copies."""

import struct
from functools import cache
from typing import BinaryIO

from pydwfl import arch
from pydwfl.model import Sample
from pydwfl.native.records.constants import CONTEXT_KERNEL, CONTEXT_USER, RecordType
from pydwfl.native.records.layout import Field
from pydwfl.output.perf_container import LARGEST_RECORD, open_container
from pydwfl.perf.format import events
from pydwfl.perf.format.events import Event, flag_mask
from pydwfl.perf.format.fields import locate_fields
from pydwfl.perf.format.records import STRUCT_PREFIX
from pydwfl.perf.recording import Recording

_RECORDS_IN_A_ROUND = 1024

_SAMPLE_TYPE_AT, _FLAGS_AT, _USER_STATE_AT = 24, 40, 80
_USER_STATE_END = 96


def write_perf_data(recording: Recording, out: BinaryIO) -> None:
    """Writes perf's file format if `out` can be rewound, and its pipe format otherwise."""
    container = open_container(out, recording.stream, _attr)
    for count, record in enumerate(recording.records(), 1):
        if (sample := record.sample) is not None:
            event = recording.stream.events[record.event_index]
            container.add(_with_chain(record.data, event, sample) if _gets_chain(event) else record.data)
        elif record.type not in (RecordType.SAMPLE, RecordType.CALLCHAIN_DEFERRED):
            container.add(record.data)
        if count % _RECORDS_IN_A_ROUND == 0:
            container.finish_round()
    container.finish()


def _gets_chain(event: Event) -> bool:
    """The samples of other events already hold whatever stack they have."""
    is_deferred = event.has_field(Field.CALLCHAIN) and event.has_flag(events.DEFER_CALLCHAIN)
    return is_deferred or event.has_field(Field.STACK_USER)


def _attr(event: Event) -> bytes:
    if not _gets_chain(event):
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


@cache
def _quirks(arch_name: str | None) -> tuple[bool, int]:
    """Whether kernels follow a back chain there, and the mode bit of a code address, if it has one."""
    if arch_name is None:
        return False, 0
    cpu = arch.named(arch_name)[0]
    return cpu.has_back_chain, ~cpu.pc_mask & 1


def _chain(sample: Sample) -> list[int]:
    has_back_chain, mode_bit = _quirks(sample.arch)
    kernel: list[int] = []
    user: list[int] = []
    for frame in sample.frames:
        if frame.inlined:
            continue
        if frame.kernel:
            kernel.append(frame.pc)
        elif not user:
            user.append(frame.pc)
        else:
            # perf looks each address up as it is, so it must lie inside the call or interrupted instruction.
            # Our reader adds one again, which must not be taken for the mode bit.
            user.append(frame.pc | mode_bit if frame.is_activation else max(frame.pc - 1, 0))
    if has_back_chain and not kernel and len(user) > 1:
        # Such kernels add the link register to the chain, for which perf drops slot 2 or 3.
        user[1:1] = CONTEXT_USER, CONTEXT_USER
    return ([CONTEXT_KERNEL, *kernel] if kernel else []) + ([CONTEXT_USER, *user] if user else [])


def _with_chain(record: bytes, event: Event, sample: Sample) -> bytes:
    fields = locate_fields(record, event, event.byte_order)
    before = record[8 : fields.start[Field.CALLCHAIN]]
    after = record[fields.end[Field.CALLCHAIN] : fields.start[Field.REGS_USER]]
    after += record[fields.end[Field.STACK_USER] :]
    size_without_chain = 8 + len(before) + 8 + len(after)
    chain = _chain(sample)[: max(LARGEST_RECORD - size_without_chain, 0) // 8]
    prefix = STRUCT_PREFIX[event.byte_order]
    header = record[:6] + struct.pack(f"{prefix}H", size_without_chain + 8 * len(chain))
    return header + before + struct.pack(f"{prefix}{len(chain) + 1}Q", len(chain), *chain) + after
