"""Whether a file's functions are local, global or weak."""

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.symbols import dynamic_table

LOCAL, GLOBAL, WEAK = range(3)


def bindings(binary: Binary) -> dict[int, int]:
    """The binding of each function, by start address. Among aliases, global beats local, and local weak."""
    elf = binary.elf
    table = binary.full_table or dynamic_table(elf)
    if not table:
        return {}
    columns = table.columns()
    mask = elf.arch.pc_mask if elf.arch else -1
    found: dict[int, int] = {}
    for binding, value, size in zip(columns.binding, columns.value, columns.size, strict=True):
        start = value & mask
        if start not in found or (size and binding != WEAK and found[start] != GLOBAL):
            found[start] = binding
    return found
