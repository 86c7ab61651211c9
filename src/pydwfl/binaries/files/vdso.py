"""This host's vDSO, which is no file on any disk."""

from pydwfl.elf.file import Elf
from pydwfl.errors import InputError
from pydwfl.native import own_memory


def own_vdso() -> Elf | None:
    """The vDSO that is mapped into this process."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            line = next(line for line in maps if line.split()[5:] == [b"[vdso]"])
        start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
        return Elf.from_bytes(own_memory(start, end - start), "[vdso]")
    except (OSError, StopIteration, InputError):
        return None
