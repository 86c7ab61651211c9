"""What the target's own memory says about the ELF files loaded in it."""

from pydwfl.elf.file import PT_NOTE, Elf
from pydwfl.errors import InputError

ANONYMOUS = "//anon"
HEADER_BYTES = 4096
"""How much of a loaded file's start is sure to be mapped, and to be in a core if any of it is."""


def replaced_code(start_of_file: bytes, base: int, start: int, end: int) -> tuple[int, int, int] | None:
    """The start, end and offset of the code that memory stands for, amid a file loaded at `base`.

    A program that wants huge pages copies its code onto anonymous memory at the same address.
    """
    try:
        elf = Elf.from_bytes(start_of_file, "headers")
    except InputError:
        return None
    bias = base - (elf.loads[0].address - elf.loads[0].offset) if elf.loads else 0
    code = elf.code_within(start - bias, end - bias)
    return code and (code[0] + bias, code[1] + bias, code[2])


def loaded_build_id(start_of_file: bytes) -> str | None:
    """The build id among the first bytes of a file, if it is an ELF file whose notes lie there."""
    try:
        elf = Elf.from_bytes(start_of_file, "headers")
    except InputError:
        return None
    notes = [s for s in elf.segments if s.type == PT_NOTE]
    is_cut = any(note.offset < len(start_of_file) < note.offset + note.file_size for note in notes)
    return None if is_cut else elf.build_id
