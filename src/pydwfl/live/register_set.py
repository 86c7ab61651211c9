"""The general register set, which ptrace and core files lay out alike."""

import struct
from functools import cache

from pydwfl.arch import Arch
from pydwfl.model import struct_format
from pydwfl.unwind.registers import Registers


def parse_register_set(arch: Arch, data: bytes) -> Registers | None:
    """None if `data` is too short to be this CPU's."""
    layout = _layout(arch)
    if len(data) < layout.size:
        return None
    words = layout.unpack_from(data)
    numbered = zip(arch.status_registers, words, strict=False)
    return Registers._of(arch, words[arch.status_pc], {n: word for n, word in numbered if n is not None})


@cache
def _layout(arch: Arch) -> struct.Struct:
    last = max(arch.status_pc, *(i for i, number in enumerate(arch.status_registers) if number is not None))
    return struct.Struct(struct_format(f"{last + 1}W", arch.byte_order, arch.word_size))
