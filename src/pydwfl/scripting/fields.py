"""The keys of a `param_dict` that come straight from an event's attributes and a sample's record."""

import struct
import sys
from typing import Any

from pydwfl import arch
from pydwfl.model import STRUCT_PREFIX
from pydwfl.native.records.constants import MISC_CPUMODE_MASK, READ_TIME_ENABLED, READ_TIME_RUNNING
from pydwfl.native.records.layout import Field
from pydwfl.perf.format.events import Event
from pydwfl.perf.format.fields import CounterReading, SampledRegisters, sample_fields
from pydwfl.perf.format.stream import RecordStream
from pydwfl.scripting import data_source
from pydwfl.scripting.addresses import Keys

_NO_ID, _NO_CPU = (1 << 64) - 1, (1 << 32) - 1
_READ_TIMES = {"time_enabled": READ_TIME_ENABLED, "time_running": READ_TIME_RUNNING}
_ATTR_LAYOUT, _ATTR_FLAGS = "IIQQQQQIIQQQQIiQIHHIIQ", 6

# The fields at fixed offsets at the start of a record, in order: their keys and their layout.
_LEADING = {
    Field.IDENTIFIER: ("id", "Q"),
    Field.IP: ("ip", "Q"),
    Field.TID: ("pid tid", "ii"),
    Field.TIME: ("time", "Q"),
    Field.ADDR: ("addr", "Q"),
    Field.ID: ("id", "Q"),
    Field.STREAM_ID: ("stream_id", "Q"),
    Field.CPU: ("cpu", "I4x"),
    Field.PERIOD: ("period", "Q"),
}
# The fields of `-g` and `--call-graph dwarf`. If the data source is the only other, it ends the record.
_USUAL = (*_LEADING, Field.CALLCHAIN, Field.REGS_USER, Field.STACK_USER)


class EventFields:
    def __init__(self, event: Event, stream: RecordStream) -> None:
        self.event = event
        self.attr = _attr_for_host(event)
        self._stream = stream
        leading = [parts for field, parts in _LEADING.items() if event.has_field(field)]
        self._leading_keys = ["cpumode", *(key for keys, _ in leading for key in keys.split())]
        layout = "4xH2x" + "".join(layout for _, layout in leading)
        self._leading = struct.Struct(STRUCT_PREFIX[event.byte_order] + layout)
        others = event.sample_type & ~sum(1 << field for field in _USUAL)
        self._ends_with_data_source = others == 1 << Field.DATA_SRC
        self.has_unusual = bool(others) and not self._ends_with_data_source
        self._defaults: Keys = {
            "id": _NO_ID,
            "stream_id": _NO_ID,
            "pid": -1,
            "tid": -1,
            "cpu": _NO_CPU,
            "ip": 0,
            "time": _NO_ID,
            "period": event.layout.period,
            "phys_addr": 0,
            "addr": 0,
            **{key: 0 for key, bit in _READ_TIMES.items() if event.read_format & bit},
            "values": None,
            "weight": 0,
            "ins_lat": 0,
            "transaction": 0,
            **_data_source_keys(data_source.NOT_AVAILABLE),
        }

    def sample(self, record: bytes) -> Keys:
        """`param_dict["sample"]`, as far as the usual fields go."""
        sample = self._defaults.copy()
        sample.update(zip(self._leading_keys, self._leading.unpack_from(record)))  # noqa: B905 (the keyword is slow)
        sample["cpumode"] &= MISC_CPUMODE_MASK
        sample["values"] = [(0, 0, 0)]
        if self._ends_with_data_source:
            sample["datasrc"] = word = int.from_bytes(record[-8:], self.event.byte_order)
            sample["datasrc_decode"] = data_source.describe(word)
        return sample

    def add_unusual(self, parameters: Keys, record: bytes) -> dict[str, Any]:
        """Fills in what the other fields say, and returns them all."""
        fields, sample = sample_fields(record, self.event, self.event.byte_order), parameters["sample"]
        sample |= {key: fields[key] for key in ("phys_addr", "weight", "transaction") if key in fields}
        if "weight_struct" in fields:
            sample["weight"], sample["ins_lat"], _ = fields["weight_struct"]
        if "data_src" in fields:
            sample |= _data_source_keys(fields["data_src"])
        if "read" in fields:
            sample |= _counter_keys(fields["read"])
        parameters["raw_buf"] = fields.get("raw", b"")
        # perf makes room for both texts by the number of interrupt registers, so without those it has none.
        if "regs_intr" in fields:
            parameters["iregs"] = self._registers(fields["regs_intr"])
            parameters["uregs"] = self._registers(fields["regs_user"]) if "regs_user" in fields else ""
        return fields

    def _registers(self, registers: SampledRegisters) -> str:
        stream, mask = self._stream, self.event.interrupt_register_mask
        arches = arch.of_recording(stream.machine, stream.elf_machine, stream.byte_order, 0, mask)
        names = dict(enumerate(arches[0].perf_names.split())) if arches else {}
        return "".join(f"{names.get(i, 'unknown'):>5}:{value:#x} " for i, value in registers.values.items())


def _data_source_keys(word: int) -> Keys:
    return {"datasrc": word, "datasrc_decode": data_source.describe(word)}


def _counter_keys(reading: CounterReading) -> Keys:
    keys: Keys = {key: time for key in _READ_TIMES if (time := getattr(reading, key)) is not None}
    return keys | {"values": [(c.id or 0, c.value, c.lost or 0) for c in reading.counters]}


def _attr_for_host(event: Event) -> bytes:
    """Scripts unpack it in the host's byte order."""
    size = struct.calcsize("=" + _ATTR_LAYOUT)
    attr = event.attr.ljust(size, b"\0")
    if event.byte_order == sys.byteorder:
        return attr
    values = list(struct.unpack_from(STRUCT_PREFIX[event.byte_order] + _ATTR_LAYOUT, attr))
    values[_ATTR_FLAGS] = int(f"{values[_ATTR_FLAGS]:064b}"[::-1], 2)  # bitfields start at the other end
    return struct.pack("=" + _ATTR_LAYOUT, *values) + attr[size:]
