"""Wraps a JIT function in a tiny ELF file, so that it is stepped through like any other code."""

import struct

from pydwfl.arch import Arch
from pydwfl.model import struct_format

CODE_ADDRESS = 0x100

_NAMES = b"\0.text\0.eh_frame\0.symtab\0.strtab\0jit\0"
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ALLOCATED, _EXECUTABLE = 2, 4
_GLOBAL_FUNCTION = 0x12


def jit_image(arch: Arch, code: bytes, eh_frame: bytes) -> bytes:
    """It names no function and no run-time address, so equal code gives an equal image."""
    is_wide = arch.address_size == 8

    def pack(layout: str, *values: int) -> bytes:
        return struct.pack(struct_format(layout, arch.byte_order, arch.address_size), *values)

    name, size = _NAMES.index(b"jit"), len(code)
    if is_wide:
        symbol = pack("IBxHWW", name, _GLOBAL_FUNCTION, 1, CODE_ADDRESS, size)
        segment = pack("IIWWWWWW", 1, 5, 0, 0, 0, CODE_ADDRESS + size, CODE_ADDRESS + size, 8)
    else:
        symbol = pack("IWWBxH", name, CODE_ADDRESS, size, _GLOBAL_FUNCTION, 1)
        segment = pack("IWWWWWII", 1, 0, 0, 0, CODE_ADDRESS + size, CODE_ADDRESS + size, 5, 8)
    sections = [
        (b".text", _PROGBITS, _ALLOCATED | _EXECUTABLE, code, 0, 0, 0),
        (b".eh_frame", _PROGBITS, _ALLOCATED, eh_frame + bytes(4), 0, 0, 0),
        (b".symtab", _SYMTAB, 0, bytes(len(symbol)) + symbol, 4, 1, len(symbol)),
        (b".strtab", _STRTAB, 0, _NAMES, 0, 0, 0),
    ]
    body, headers = b"", [pack("IIWWWWIIWW", *[0] * 10)]
    for title, kind, flags, contents, link, info, entry_size in sections:
        offset = CODE_ADDRESS + len(body)
        place = offset if flags else 0, offset, len(contents)
        headers.append(
            pack("IIWWWWIIWW", _NAMES.index(title), kind, flags, *place, link, info, 8, entry_size)
        )
        body += contents + bytes(-len(contents) % 8)

    header_size = 64 if is_wide else 52
    ident = b"\x7fELF" + bytes([arch.address_size // 4, 1 if arch.byte_order == "little" else 2, 1])
    tables = header_size, CODE_ADDRESS + len(body)
    sizes = header_size, len(segment), 1, len(headers[0]), len(headers), len(headers) - 1
    header = ident.ljust(16, b"\0") + pack("HHIWWWI6H", 3, arch.elf_machine, 1, 0, *tables, 0, *sizes)
    return (header + segment).ljust(CODE_ADDRESS, b"\0") + body + b"".join(headers)
