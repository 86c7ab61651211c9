"""What the target's own memory says about the ELF files loaded in it."""

from pydwfl.elf.file import PT_NOTE, Elf
from pydwfl.errors import InputError

ANONYMOUS = "//anon"
HEADER_BYTES = 4096
"""How much of a loaded file's start is sure to be mapped, and to be in a core if any of it is."""


def loaded_build_id(start_of_file: bytes) -> str | None:
    """The build id among the first bytes of a file, if it is an ELF file whose notes lie there."""
    try:
        elf = Elf.from_bytes(start_of_file, "headers")
    except InputError:
        return None
    notes = [s for s in elf.segments if s.type == PT_NOTE]
    is_cut = any(note.offset < len(start_of_file) < note.offset + note.file_size for note in notes)
    return None if is_cut else elf.build_id
