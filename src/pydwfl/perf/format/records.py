"""Decodes the kernel's side-band records, which report mappings, tasks and losses between the samples."""

import os
import struct
from collections.abc import Callable

from pydwfl.model import STRUCT_PREFIX, ByteOrder, decode_text
from pydwfl.native.records.constants import (
    MISC_COMM_EXEC,
    MISC_CPUMODE_MASK,
    MISC_FORK_EXEC,
    MISC_GUEST_MODES,
    MISC_KERNEL,
    MISC_LOST_TO_FILTER,
    MISC_MMAP_BUILD_ID,
    MISC_MMAP_DATA,
    RecordType,
)

_KSYMBOL_UNREGISTER = 1


class SideBand:
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)


class Mmap(SideBand):
    def __init__(
        self,
        pid: int,
        tid: int,
        start: int,
        size: int,
        offset: int,
        path: str,
        build_id: str | None,
        executable: bool,
        kernel: bool,
        device: int = 0,
        inode: int = 0,
        generation: int = 0,
    ) -> None:
        self.pid, self.tid, self.start, self.size = pid, tid, start, size
        self.offset = offset
        self.path = path
        """As `os.fsdecode` gives it."""
        self.build_id, self.executable, self.kernel, self.device = build_id, executable, kernel, device
        self.inode = inode
        """Zero if the record has none, as when a build id takes its place."""
        self.generation = generation
        """Tells apart the files that have had one inode. Zero if unknown."""


class Comm(SideBand):
    def __init__(self, pid: int, tid: int, name: bytes, is_exec: bool) -> None:
        self.pid, self.tid, self.name, self.is_exec = pid, tid, name, is_exec


class Fork(SideBand):
    def __init__(self, pid: int, parent_pid: int, tid: int, parent_tid: int, synthetic: bool) -> None:
        self.pid, self.parent_pid, self.tid, self.parent_tid = pid, parent_pid, tid, parent_tid
        self.synthetic = synthetic
        """perf made it up for a task that was already running."""


class Exit(SideBand):
    def __init__(self, pid: int, tid: int) -> None:
        self.pid, self.tid = pid, tid


class Lost(SideBand):
    def __init__(self, records: int, samples_only: bool) -> None:
        self.records = records
        self.samples_only = samples_only
        """False for a full ring buffer, which loses mappings too. perf may report one loss in both ways."""


class Ksymbol(SideBand):
    def __init__(self, address: int, size: int, name: str, unregistered: bool) -> None:
        self.address, self.size, self.name, self.unregistered = address, size, name, unregistered


def before_nul(data: bytes, start: int = 0) -> bytes:
    """The C string at `start`."""
    return data[start:].partition(b"\0")[0]


def _mmap(record: bytes, misc: int, pid: int, tid: int, start: int, size: int, offset: int) -> Mmap:
    path = os.fsdecode(before_nul(record, 40))
    kernel = misc & MISC_CPUMODE_MASK == MISC_KERNEL
    return Mmap(pid, tid, start, size, offset, path, None, not misc & MISC_MMAP_DATA, kernel)


def _mmap2(
    record: bytes, misc: int, pid: int, tid: int, start: int, size: int, offset: int, *node: int
) -> Mmap:
    path = os.fsdecode(before_nul(record, 72))
    (major, minor, inode, generation), id_ = node, b""
    if misc & MISC_MMAP_BUILD_ID:
        major, minor, inode, generation, id_ = 0, 0, 0, 0, record[44:64][: record[40]]
    build_id = id_.hex() if any(id_) else None
    device = os.makedev(major & 0xFFF, minor & 0xF_FFFF)
    kernel = misc & MISC_CPUMODE_MASK == MISC_KERNEL
    # `misc` tells code from data. `prot` does not, since `perf inject --jit` puts a file mode there.
    is_code = not misc & MISC_MMAP_DATA
    return Mmap(pid, tid, start, size, offset, path, build_id, is_code, kernel, device, inode, generation)


def _comm(record: bytes, misc: int, pid: int, tid: int) -> Comm:
    return Comm(pid, tid, before_nul(record, 16), bool(misc & MISC_COMM_EXEC))


def _fork(_record: bytes, misc: int, pid: int, parent_pid: int, tid: int, parent_tid: int) -> Fork:
    return Fork(pid, parent_pid, tid, parent_tid, bool(misc & MISC_FORK_EXEC))


def _lost_samples(_record: bytes, misc: int, count: int) -> Lost:
    """perf also uses this record to count the samples that `--filter` left out, which are no loss."""
    return Lost(0 if misc & MISC_LOST_TO_FILTER else count, True)


def _kernel_symbol(record: bytes, _misc: int, address: int, size: int, flags: int) -> Ksymbol:
    name = decode_text(before_nul(record, 24))
    return Ksymbol(address, size, name, bool(flags & _KSYMBOL_UNREGISTER))


# For each type: the fixed fields after the header, and what builds the result from them.
_FORMATS: dict[int, tuple[str, Callable[..., SideBand]]] = {
    RecordType.MMAP: ("iiQQQ", _mmap),
    RecordType.MMAP2: ("iiQQQIIQQ8x", _mmap2),
    RecordType.COMM: ("ii", _comm),
    RecordType.FORK: ("iiii", _fork),
    RecordType.EXIT: ("i4xi4x", lambda _record, _misc, pid, tid: Exit(pid, tid)),
    RecordType.LOST: ("8xQ", lambda _record, _misc, count: Lost(count, False)),
    RecordType.LOST_SAMPLES: ("Q", _lost_samples),
    RecordType.KSYMBOL: ("QI2xH", _kernel_symbol),
}
_DECODERS = {
    byte_order: {
        struct.pack(f"{prefix}I", kind): (struct.Struct(f"{prefix}4xH2x{body}"), build)
        for kind, (body, build) in _FORMATS.items()
    }
    for byte_order, prefix in STRUCT_PREFIX.items()
}


def decode(record: bytes, byte_order: ByteOrder) -> SideBand | None:
    """The meaning of a whole record. None for other types, malformed records and those of a guest."""
    decoder = _DECODERS[byte_order].get(record[:4])
    if decoder is None or len(record) < decoder[0].size:
        return None
    fields = decoder[0].unpack_from(record)
    return None if fields[0] & MISC_CPUMODE_MASK in MISC_GUEST_MODES else decoder[1](record, *fields)
