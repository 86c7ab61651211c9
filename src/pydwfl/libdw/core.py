"""A core file for libdw's own reporting and attachment."""

import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydwfl.elf.core import AT_ENTRY, AT_PHDR, CoreDump
from pydwfl.elf.file import MAGIC, Elf
from pydwfl.errors import InputError
from pydwfl.libdw.attachment import Attached
from pydwfl.libdw.library import take_error
from pydwfl.native import lib

if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl


class CoreImage(CoreDump):
    """A core that names no FIFO or device as a module: libdw would open it unasked, and could block."""

    def __init__(self, path: str, executable: str | None) -> None:
        super().__init__(Elf.open(path))
        self.executable = executable
        self.entry = self.auxv.get(AT_ENTRY, 0)
        for name in self._module_names(None if executable is None else Elf.open(executable)):
            if _is_special(name):
                raise InputError(
                    f"{path} names {name!r}, which is not a regular file; move that, or use pydwfl.open_core"
                )

    def _module_names(self, program: Elf | None) -> Iterator[str]:
        yield from (file.path for file in self.files if self.read(file.start, len(MAGIC)) == MAGIC)
        for first in self.link_map_heads(program) if AT_PHDR in self.auxv else ():
            yield from (self.read_path(link.name) for link in self.follow_links(first, "next"))


def _is_special(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


class AttachedCore(Attached):
    def __init__(self, dwfl: "Dwfl", core: CoreImage) -> None:
        super().__init__(dwfl)
        self._core = core
        self.pid = lib.dwfl_core_file_attach(dwfl, core.elf.handle.native)
        if lib.dwfl_pid(dwfl) == -1:
            raise InputError(f"{core.elf.name}: libdw cannot read its threads: {take_error()}")

    def lacks(self, address: int) -> bool:
        """libdw would read on into the next segment, where one was not dumped in full."""
        return self._core.read(address, self._core.elf.address_size) is None
