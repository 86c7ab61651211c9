"""The names of tracepoints, from the tracing data that perf saves with them."""

import re

from pydwfl.model import decode_text
from pydwfl.perf.format.cursor import Cursor, MalformedError

_MAGIC = b"\x17\x08Dtracing"


def tracepoint_names(tracing_data: bytes) -> dict[int, str]:
    """`system:name` by tracepoint number, which is an event's config."""
    preamble = Cursor(tracing_data, "little")
    if preamble.take(len(_MAGIC)) != _MAGIC:
        raise MalformedError
    preamble.c_string()  # the version
    big_endian, _long_size = preamble.numbers("BB4x")
    cursor = Cursor(tracing_data, "big" if big_endian else "little", len(tracing_data) - preamble.left)
    for _header in ("page", "event"):
        cursor.c_string()
        cursor.take(cursor.u64())

    names = {}

    def read_system(system: bytes) -> None:
        for _ in range(cursor.u32()):
            if found := re.match(rb"name: (\S+)\nID: (\d{1,10})\n", cursor.take(cursor.u64())):
                names[int(found[2])] = decode_text(system + b":" + found[1])

    read_system(b"ftrace")
    for _ in range(cursor.u32()):
        read_system(cursor.c_string())
    return names
