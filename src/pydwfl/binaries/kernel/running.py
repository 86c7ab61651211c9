"""What this host's own kernel shows of itself."""

import struct
from io import BytesIO

from pydwfl.elf.file import build_id_among, parse_notes
from pydwfl.errors import InputError

KALLSYMS = "/proc/kallsyms"
_NOTES = "/sys/kernel/notes"
_END_OF_CODE = b" _etext\n"


def build_id() -> str | None:
    try:
        with open(_NOTES, "rb") as file:
            return build_id_among(parse_notes(file.read(), struct.Struct("III"), 4))
    except OSError:
        return None


def kallsyms(*, with_modules: bool) -> bytes:
    """Reads no more than is needed, since the kernel is slow to format each line."""
    text = BytesIO()  # hands its megabytes over without a copy
    try:
        with open(KALLSYMS, "rb") as file:
            while lines := file.read(1 << 16) + file.readline():
                text.write(lines)
                if not with_modules and _END_OF_CODE in lines:
                    break
    except OSError as error:
        raise InputError(f"{KALLSYMS}: {error.strerror}") from None
    return text.getvalue()
