"""The kernel's record types, and the bookkeeping records decoded."""

import os
import struct
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from pydwfl.model import ByteOrder, decode_text

STRUCT_PREFIX = {"little": "<", "big": ">"}

MMAP = 1
LOST = 2
COMM = 3
EXIT = 4
FORK = 7
SAMPLE = 9
MMAP2 = 10
LOST_SAMPLES = 13
KSYMBOL = 17
CALLCHAIN_DEFERRED = 22

MODE_MASK = 7
MODE_KERNEL = 1
GUEST_MODES = (4, 5)

_MISC_MMAP_DATA = _MISC_COMM_EXEC = _MISC_FORK_SYNTHETIC = 0x2000
_MISC_MMAP_BUILD_ID = 0x4000
_KSYMBOL_UNREGISTER = 1


class Mmap(NamedTuple):
    pid: int
    tid: int
    start: int
    size: int
    offset: int
    path: str
    """As `os.fsdecode` gives it."""
    build_id: str | None
    executable: bool
    kernel: bool
    device: int = 0
    inode: int = 0
    """Zero if the record has none, as when a build id takes its place."""


class Comm(NamedTuple):
    pid: int
    tid: int
    name: bytes
    is_exec: bool


class Fork(NamedTuple):
    pid: int
    parent_pid: int
    tid: int
    parent_tid: int
    synthetic: bool
    """perf made it up for a task that was already running."""


class Exit(NamedTuple):
    pid: int
    tid: int


class Lost(NamedTuple):
    count: int  # type: ignore[assignment]
    samples_only: bool
    """False for a full ring buffer, which loses mappings too. perf may report one loss in both ways."""


class Ksymbol(NamedTuple):
    address: int
    size: int
    name: str
    unregistered: bool


Bookkeeping: TypeAlias = Mmap | Comm | Fork | Exit | Lost | Ksymbol


def before_nul(data: bytes, start: int = 0) -> bytes:
    """The C string at `start`."""
    return data[start:].partition(b"\0")[0]


def _mmap(record: bytes, misc: int, pid: int, tid: int, start: int, size: int, offset: int) -> Mmap:
    path = os.fsdecode(before_nul(record, 40))
    kernel = misc & MODE_MASK == MODE_KERNEL
    return Mmap(pid, tid, start, size, offset, path, None, not misc & _MISC_MMAP_DATA, kernel)


def _mmap2(
    record: bytes, misc: int, pid: int, tid: int, start: int, size: int, offset: int, *node: int
) -> Mmap:
    path = os.fsdecode(before_nul(record, 72))
    (major, minor, inode), id_ = node, b""
    if misc & _MISC_MMAP_BUILD_ID:
        major, minor, inode, id_ = 0, 0, 0, record[44:64][: record[40]]
    build_id = id_.hex() if any(id_) else None
    device = os.makedev(major & 0xFFF, minor & 0xF_FFFF)
    kernel = misc & MODE_MASK == MODE_KERNEL
    # Not by `prot`, where `perf inject --jit` puts a file mode.
    return Mmap(
        pid, tid, start, size, offset, path, build_id, not misc & _MISC_MMAP_DATA, kernel, device, inode
    )


def _comm(record: bytes, misc: int, pid: int, tid: int) -> Comm:
    return Comm(pid, tid, before_nul(record, 16), bool(misc & _MISC_COMM_EXEC))


def _fork(_record: bytes, misc: int, pid: int, parent_pid: int, tid: int, parent_tid: int) -> Fork:
    return Fork(pid, parent_pid, tid, parent_tid, bool(misc & _MISC_FORK_SYNTHETIC))


def _kernel_symbol(record: bytes, _misc: int, address: int, size: int, flags: int) -> Ksymbol:
    name = decode_text(before_nul(record, 24))
    return Ksymbol(address, size, name, bool(flags & _KSYMBOL_UNREGISTER))


# For each type: the fixed fields after the header, and what builds the result from them.
_FORMATS: dict[int, tuple[str, Callable[..., Bookkeeping]]] = {
    MMAP: ("iiQQQ", _mmap),
    MMAP2: ("iiQQQIIQ16x", _mmap2),
    COMM: ("ii", _comm),
    FORK: ("iiii", _fork),
    EXIT: ("i4xi4x", lambda _record, _misc, pid, tid: Exit(pid, tid)),
    LOST: ("8xQ", lambda _record, _misc, count: Lost(count, False)),
    LOST_SAMPLES: ("Q", lambda _record, _misc, count: Lost(count, True)),
    KSYMBOL: ("QI2xH", _kernel_symbol),
}
_DECODERS = {
    byte_order: {
        struct.pack(f"{prefix}I", kind): (struct.Struct(f"{prefix}4xH2x{body}"), build)
        for kind, (body, build) in _FORMATS.items()
    }
    for byte_order, prefix in STRUCT_PREFIX.items()
}


def decode(record: bytes, byte_order: ByteOrder) -> Bookkeeping | None:
    """The meaning of a whole record. None for other types, malformed records and a virtual machine's."""
    decoder = _DECODERS[byte_order].get(record[:4])
    if decoder is None or len(record) < decoder[0].size:
        return None
    fields = decoder[0].unpack_from(record)
    return None if fields[0] & MODE_MASK in GUEST_MODES else decoder[1](record, *fields)
