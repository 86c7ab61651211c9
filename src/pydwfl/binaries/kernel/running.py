"""What this host's own kernel shows of itself."""

import struct
from io import BytesIO

from pydwfl.binaries.kernel.kallsyms import Kallsyms
from pydwfl.elf.file import Elf, build_id_among, parse_notes
from pydwfl.errors import InputError
from pydwfl.native.untyped import ffi

KALLSYMS = "/proc/kallsyms"
_NOTES = "/sys/kernel/notes"
_END_OF_CODE = b" _etext\n"


def build_id() -> str | None:
    try:
        with open(_NOTES, "rb") as file:
            return build_id_among(parse_notes(file.read(), struct.Struct("III"), 4))
    except OSError:
        return None


def vdso() -> Elf | None:
    """The one that is mapped into this process."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            line = next(line for line in maps if line.split()[5:] == [b"[vdso]"])
        start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
        return Elf.from_bytes(ffi.buffer(ffi.cast("char *", start), end - start)[:], "[vdso]")
    except (OSError, StopIteration, InputError):
        return None


def kallsyms(*, with_modules: bool) -> Kallsyms:
    """The kernel formats each line as it is read, which is slow: so we stop as early as we can."""
    text = BytesIO()  # hands its megabytes over without a copy
    try:
        with open(KALLSYMS, "rb") as file:
            while lines := file.read(1 << 16) + file.readline():
                text.write(lines)
                if not with_modules and _END_OF_CODE in lines:
                    break
    except OSError as error:
        raise InputError(f"{KALLSYMS}: {error.strerror}") from None
    return Kallsyms(text.getvalue(), KALLSYMS)
