"""The general register set, which ptrace and core files lay out alike."""

import struct

from pydwfl.arch import Arch
from pydwfl.unwind.registers import Registers


def parse_register_set(arch: Arch, data: bytes) -> Registers | None:
    """None if `data` is too short to be this CPU's."""
    used = (
        max(arch.status_pc, *(i for i, number in enumerate(arch.status_registers) if number is not None)) + 1
    )
    if len(data) < used * arch.word_size:
        return None
    order = "<" if arch.byte_order == "little" else ">"
    words = struct.unpack_from(f"{order}{used}{'Q' if arch.word_size == 8 else 'I'}", data)
    numbered = zip(arch.status_registers, words, strict=False)
    return Registers._of(arch, words[arch.status_pc], {n: word for n, word in numbered if n is not None})
