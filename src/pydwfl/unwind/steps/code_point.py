"""What the steps without CFI are told about the frame that they step from."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydwfl.arch import Arch
from pydwfl.binaries.symbols.binary import Binary


class CodePoint(NamedTuple):
    """A point in a file's code. A rule derived from it alone is remembered and replayed."""

    arch: Arch
    binary: Binary
    pc: int
    """As an ELF address, and exact: a return address has not had one subtracted."""
    is_activation: bool
    """The thread was stopped here, rather than being due to return here."""


class KernelPageFrame(NamedTuple):
    """A live frame in a page of the kernel's, such as the vDSO, whose bytes we do not have."""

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
