"""Drives a RecordStream as the unwinding loop does, and gives back plain Python values."""

from contextlib import closing
from types import SimpleNamespace

from pydwfl.native import ffi, lib
from pydwfl.native.records.constants import RecordType
from pydwfl.perf.format import records
from pydwfl.perf.format.stream import RecordStream

SCALARS = ("period", "pid", "tid", "cpu", "in_kernel", "in_guest", "user_chain_is_exact", "abi")


def _copy_sample(sample, event, raw):
    register_count = event.user_register_mask.bit_count() if sample.abi else 0
    return SimpleNamespace(
        **{name: getattr(sample, name) for name in SCALARS},
        event=event,
        raw=raw,
        ip=sample.ip if sample.has_ip else None,
        time=sample.time if sample.has_time else None,
        kernel_chain=list(sample.kernel_chain[0 : sample.kernel_depth]),
        user_chain=list(sample.user_chain[0 : sample.user_depth]),
        registers=list(sample.registers[0:register_count]),
        stack=bytes(ffi.buffer(sample.stack, sample.stack_size)),
    )


def take_ready(stream):
    """The samples and decoded side-band records that are ready."""
    record, sample = ffi.new("pd_record *"), ffi.new("pd_sample *")
    while lib.pd_records_next(stream.queue.native, record):
        raw = bytes(ffi.buffer(record.data, record.size))
        if record.type != RecordType.SAMPLE:
            if decoded := records.decode(raw, stream.byte_order):
                yield decoded
        elif lib.pd_records_parse_sample(stream.queue.native, record, sample):
            yield _copy_sample(sample, stream.events[record.event], raw)


def read(source):
    """Reads all of a recording: `.records` in order, the `.samples` among them, and the closed `.stream`."""
    found = []
    with closing(RecordStream(source)) as stream:
        while stream.advance():
            found += take_ready(stream)
    samples = [record for record in found if isinstance(record, SimpleNamespace)]
    return SimpleNamespace(stream=stream, records=found, samples=samples, damage=stream.damage)
