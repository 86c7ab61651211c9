"""A frame as the stack shows it, for the steps that have no code to read."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydwfl.arch.descriptor import Arch


class LiveFrame(NamedTuple):
    """A frame in a page of the kernel's, such as the vDSO, whose bytes we do not have."""

    arch: Arch
    module: str
    """The mapping's name: "[vdso]", "[sigpage]" or "[vectors]"."""
    pc: int
    is_activation: bool
    registers: Mapping[int, int]
    """The known ones, by DWARF number."""
    read: Callable[[int, int], bytes | None]
    """Reads the stack: exactly that many bytes at an address, or None."""
    is_code: Callable[[int], bool]
    """Whether an executable mapping holds a run-time address."""
