"""Whether a file's functions are local, global or weak."""

import struct

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.symbols import dynamic_table, full_table

LOCAL, GLOBAL, WEAK = range(3)


def bindings(binary: Binary) -> dict[int, int]:
    """By start address. Among aliases, the binding is that of the one which gives the name."""
    elf, debug_file = binary.elf, binary.debug_file
    table = full_table(elf) or (debug_file and full_table(debug_file.elf)) or dynamic_table(elf)
    if not table:
        return {}
    prefix = ">" if elf.byte_order == "big" else "<"
    layout = struct.Struct(prefix + ("4xB3xQQ" if elf.address_size == 8 else "4xIIB3x"))
    entries = layout.iter_unpack(table.entries[: len(table.entries) // layout.size * layout.size])
    if elf.address_size == 4:
        entries = ((info, value, size) for value, size, info in entries)
    mask = elf.arch.pc_mask if elf.arch else -1
    found: dict[int, int] = {}
    for info, value, size in entries:
        binding, start = info >> 4, value & mask
        if start not in found or (size and binding != WEAK and found[start] != GLOBAL):
            found[start] = binding
    return found
