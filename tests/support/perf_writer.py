"""Writes perf.data files for tests. It shares no code with the reader.

    data = PerfData(machine="x86_64")
    data.event("cpu-clock", DWARF_FIELDS, user_register_mask=0xFF0FFF)
    data.comm(7, "demo")
    data.mmap(7, 0x400000, 0x1000, "/bin/demo", build_id="ab" * 20)
    data.sample(7, ip=0x400010, registers=[0] * 20, stack=bytes(64))
    data.write(tmp_path / "perf.data", pipe=True, compressed=81)

A record without a `time` gets one later than all before it. A record belongs to the first event unless
`event` says otherwise; with several events, give each the field "identifier" or "id".
"""

import io
import os
import struct
import sys
from dataclasses import dataclass, field

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# In the order in which they are written, with their bits in sample_type.
FIELD_BITS = {
    "identifier": 16, "ip": 0, "tid": 1, "time": 2, "addr": 3, "id": 6, "stream_id": 9, "cpu": 7, "period": 8,
    "read": 4, "callchain": 5, "raw": 10, "branch_stack": 11, "regs_user": 12, "stack_user": 13, "weight": 14,
    "weight_struct": 24, "data_src": 15, "transaction": 17, "regs_intr": 18, "phys_addr": 19, "cgroup": 21,
    "data_page_size": 22, "code_page_size": 23, "aux": 20,
}  # fmt: skip
FLAG_BITS = {
    "exclude_user": 4, "exclude_kernel": 5, "exclude_hv": 6, "sample_id_all": 18, "exclude_guest": 20,
    "use_clockid": 25, "defer_callchain": 38,
}  # fmt: skip
PLAIN_FIELDS = "ip tid time period"
CHAIN_FIELDS = f"{PLAIN_FIELDS} callchain"
DWARF_FIELDS = f"{CHAIN_FIELDS} regs_user stack_user"

KERNEL, USER, HYPERVISOR, GUEST_KERNEL, GUEST_USER = range(1, 6)
IN_KERNEL, IN_USER, DEFERRED, IN_GUEST_KERNEL, IN_GUEST_USER = (
    2**64 - n for n in (128, 512, 640, 2176, 2560)
)
BRANCH_CALL_STACK, BRANCH_HW_INDEX, BRANCH_COUNTERS = 1 << 11, 1 << 17, 1 << 19

_FINISHED_ROUND = 68


@dataclass
class Event:
    name: str | None
    fields: list[str]
    ids: list[int]
    type: int = 1
    config: int = 0
    period: int = 1000
    flags: tuple[str, ...] = ("sample_id_all", "exclude_guest")
    read_format: int = 0
    branch_sample_type: int = 0
    user_register_mask: int = 0
    user_stack_size: int = 8192
    clock: int = 0
    interrupt_register_mask: int = 0


@dataclass
class PerfData:
    byte_order: str = "little"
    machine: str | None = "x86_64"
    attr_size: int = 128
    long_size: int = 8
    events: list[Event] = field(default_factory=list)
    records: list[bytes] = field(default_factory=list)
    features: dict[int, bytes] = field(default_factory=dict)
    """Raw sections, which add to or replace the usual ones."""
    _build_ids: list[bytes] = field(default_factory=list)
    _clock: int = 0

    def pack(self, layout, *values):
        return struct.pack("<>"[self.byte_order == "big"] + layout, *values)

    def words(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def string(self, text):
        """A string as feature sections have it."""
        padded = _padded(text, 64)
        return self.pack("I", len(padded)) + padded

    def event(self, name="cpu-clock", fields=CHAIN_FIELDS, **attributes):
        first_id = 100 * len(self.events) + 100
        attributes.setdefault("ids", [first_id, first_id + 1])
        self.events.append(
            Event(name, fields.split() if isinstance(fields, str) else list(fields), **attributes)
        )
        return self.events[-1]

    def add(self, kind, body=b"", misc=0, payload=b""):
        """Adds any record. A payload follows it without counting in its size."""
        self.records.append(self._record(kind, body, misc) + payload)

    def finish_round(self):
        self.add(_FINISHED_ROUND)

    def build_id(self, path, build_id, sized=True, mode=USER):
        raw = bytes.fromhex(build_id)
        body = self.pack("i20sB3x", -1, raw, len(raw) if sized else 0) + _padded(path)
        self._build_ids.append(self._record(67, body, mode | 0x8000 * sized))

    def mmap(
        self,
        pid,
        start,
        size,
        path,
        offset=0,
        *,
        build_id=None,
        executable=True,
        mode=USER,
        old=False,
        node=(0, 0),
        generation=0,
        **common,
    ):
        body = self.pack("iiQQQ", pid, common.get("tid", pid), start, size, offset)
        misc = mode | (0 if executable else 0x2000) | (0x4000 if build_id else 0)
        if not old:
            raw = bytes.fromhex(build_id or "")
            device, inode = node
            by_node = self.pack("IIQQ", os.major(device), os.minor(device), inode, generation)
            body += self.pack("B3x20s", len(raw), raw) if raw else by_node
            body += self.pack("II", 5 if executable else 1, 2)
        self._add_with_trailer(1 if old else 10, body + _padded(path), misc, pid, **common)

    def comm(self, pid, name, is_exec=False, **common):
        body = self.pack("ii", pid, common.get("tid", pid)) + _padded(name)
        self._add_with_trailer(3, body, 0x2000 * is_exec, pid, **common)

    def fork(self, pid, parent_pid, parent_tid=None, synthetic=False, **common):
        parent = parent_pid if parent_tid is None else parent_tid
        body = self.pack("iiiiQ", pid, parent_pid, common.get("tid", pid), parent, common.get("time", 0))
        self._add_with_trailer(7, body, 0x2000 * synthetic, pid, **common)

    def exit(self, pid, **common):
        body = self.pack("iiiiQ", pid, 1, common.get("tid", pid), 1, common.get("time", 0))
        self._add_with_trailer(4, body, 0, pid, **common)

    def lost(self, count, samples_only=False, **common):
        kind, values = (13, [count]) if samples_only else (2, [0, count])
        self._add_with_trailer(kind, self.words(values), 0, 0, **common)

    def kernel_symbol(self, address, size, name, unregistered=False, **common):
        body = self.pack("QIHH", address, size, 1, unregistered) + _padded(name)
        self._add_with_trailer(17, body, 0, 0, **common)

    def deferred_chain(self, pid, cookie, chain, **common):
        self._add_with_trailer(22, self.words([cookie, len(chain), *chain]), USER, pid, **common)

    def sample(self, pid=1, *, event=None, mode=USER, tid=None, time=None, **values):
        """`values` are fields by name, but for these:

        callchain (with its markers); registers and abi; stack, and stack_size if the copy is partly stale;
        interrupt_registers; branches as (from, to); counters, the values of a read; raw and aux as bytes.
        """
        event = event or self.events[0]
        values = {"period": event.period, "identifier": event.ids[0], "id": event.ids[0]} | values
        values |= {"tid": (pid, pid if tid is None else tid), "time": self._time(time)}
        self.add(9, b"".join(self._field(n, event, values) for n in FIELD_BITS if n in event.fields), mode)

    def to_bytes(self, pipe=False, compressed=None, chunk=30_000, killed=False):
        """`compressed` is the record type, 81 or 83, and each holds `chunk` bytes of the zstd stream."""
        data = self.record_bytes(compressed, chunk)
        return self._pipe_header() + data if pipe else self._file(data, killed)

    def write(self, path, **form):
        path.write_bytes(self.to_bytes(**form))
        return path

    def record_bytes(self, compressed=None, chunk=30_000):
        """The records alone, as a file of a `--threads` directory holds them."""
        if not compressed:
            return b"".join(self.records)
        compressor, written = zstd.ZstdCompressor(), []
        for record in self.records:
            if int.from_bytes(record[:4], self.byte_order) >= 64:
                written.append(record)
                continue
            stream = compressor.compress(record, compressor.FLUSH_BLOCK)
            for piece in (stream[at : at + chunk] for at in range(0, len(stream), chunk)):
                sized = self.pack("Q", len(piece)) + piece + bytes(-len(piece) % 8)
                written.append(self._record(compressed, piece if compressed == 81 else sized))
        return b"".join(written)

    def _record(self, kind, body, misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def _time(self, time):
        time = self._clock + 1000 if time is None else time
        self._clock = max(self._clock, time)
        return time

    def _add_with_trailer(self, kind, body, misc, pid, *, tid=None, time=None, event=None):
        event = event or self.events[0]
        values = dict.fromkeys(("id", "identifier"), event.ids[-1])
        values |= {"tid": (pid, pid if tid is None else tid), "time": self._time(time)}
        names = (
            ("tid", "time", "id", "stream_id", "cpu", "identifier") if "sample_id_all" in event.flags else ()
        )
        self.add(
            kind, body + b"".join(self._field(n, event, values) for n in names if n in event.fields), misc
        )

    def _field(self, name, event, values):
        match name:
            case "tid":
                return self.pack("ii", *values["tid"])
            case "cpu":
                return self.pack("II", values.get("cpu", 0), 0)
            case "read":
                return self._counters(event, values.get("counters", [0]))
            case "callchain":
                return self.words([len(values.get(name, ())), *values.get(name, ())])
            case "raw":
                raw = values.get(name, b"")
                raw += bytes(-(len(raw) + 4) % 8)
                return self.pack("I", len(raw)) + raw
            case "aux":
                return self.words([len(values.get(name, b""))]) + values.get(name, b"")
            case "branch_stack":
                return self._branches(event, values.get("branches", ()))
            case "regs_user" | "regs_intr":
                registers = values.get("registers" if name == "regs_user" else "interrupt_registers")
                return self.words([0] if registers is None else [values.get("abi", 2), *registers])
            case "stack_user":
                stack = values.get("stack", b"")
                size = values.get("stack_size", len(stack) + -len(stack) % 8)
                rest = stack.ljust(size, b"\xee") + self.words([len(stack)]) if size else b""
                return self.words([size]) + rest
        return self.words([values.get(name, 0)])

    def _counters(self, event, counters):
        """Time enabled is 11, time running 12, each id its counter's index, and each lost count 14."""
        times = [value for bit, value in ((1, 11), (2, 12)) if event.read_format & bit]

        def extras(index):
            return [value for bit, value in ((4, index), (16, 14)) if event.read_format & bit]

        if not event.read_format & 8:
            return self.words([counters[0], *times, *extras(0)])
        members = [word for index, counter in enumerate(counters) for word in (counter, *extras(index))]
        return self.words([len(counters), *times, *members])

    def _branches(self, event, branches):
        """Every branch is marked as predicted, and as taking 5 cycles."""
        flags = 1 << 1 | 5 << 4 if self.byte_order == "little" else 1 << 62 | 5 << 44
        index = [3] if event.branch_sample_type & BRANCH_HW_INDEX else []
        counters = [9] * len(branches) if event.branch_sample_type & BRANCH_COUNTERS else []
        entries = [word for branch in branches for word in (*branch, flags)]
        return self.words([len(branches), *index, *entries, *counters])

    def _attr(self, event):
        bits = [FLAG_BITS[flag] for flag in event.flags]
        flags = sum(1 << (bit if self.byte_order == "little" else 63 - bit) for bit in bits)
        sample_type = sum(1 << FIELD_BITS[name] for name in set(event.fields))
        attr = self.pack("IIQQ", event.type, self.attr_size, event.config, event.period)
        attr += self.pack("QQQ24x", sample_type, event.read_format, flags)
        attr += self.pack("QQ", event.branch_sample_type, event.user_register_mask)
        attr += self.pack("IiQ", event.user_stack_size, event.clock, event.interrupt_register_mask)
        return attr.ljust(self.attr_size, b"\0")[: self.attr_size]

    def _features(self):
        features = {2: b"".join(self._build_ids), 3: self.string("testhost")}
        if self.machine:
            features[6] = self.string(self.machine)
        if all(event.name for event in self.events):
            features[12] = self.pack("II", len(self.events), self.attr_size) + b"".join(
                self._attr(e) + self.pack("I", len(e.ids)) + self.string(e.name) + self.words(e.ids)
                for e in self.events
            )
        return {number: data for number, data in sorted((features | self.features).items()) if data}

    def _pipe_header(self):
        parts = [self.words([0x32454C4946524550, 16])]
        parts += [self._record(64, self._attr(event) + self.words(event.ids)) for event in self.events]
        for number, data in self._features().items():
            parts.append(data if number == 2 else self._record(80, self.words([number]) + data))
        return b"".join(parts)

    def _file(self, data, killed):
        ids, attrs = b"", b""
        for event in self.events:
            attrs += self._attr(event) + self.words([104 + len(ids), 8 * len(event.ids)])
            ids += self.words(event.ids)
        data_start = 104 + len(ids) + len(attrs)
        features = self._features()
        table, start = b"", data_start + len(data) + 16 * len(features)
        for section in features.values():
            table += self.words([start, len(section)])
            start += len(section)
        bits, width = sum(1 << number for number in features), 8 * self.long_size
        longs = [bits >> shift & (1 << width) - 1 for shift in range(0, 256, width)]
        header = self.words([0x32454C4946524550, 104, self.attr_size + 16, 104 + len(ids), len(attrs)])
        header += self.words([data_start, 0 if killed else len(data), 0, 0])
        header += b"".join(long.to_bytes(self.long_size, self.byte_order) for long in longs)
        return header + ids + attrs + data + (b"" if killed else table + b"".join(features.values()))


def _padded(text, multiple=8):
    raw = os.fsencode(text)
    return raw + bytes(multiple - len(raw) % multiple)


class Trickle(io.RawIOBase):
    """A stream that, like a pipe, cannot seek and gives at most `chunk` bytes at a time."""

    def __init__(self, data, chunk):
        self._data = io.BytesIO(data)
        self._chunk = chunk

    def readable(self):
        return True

    def read(self, size=-1):
        return self._data.read(self._chunk if size < 0 else min(size, self._chunk))
