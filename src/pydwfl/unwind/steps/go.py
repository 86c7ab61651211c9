"""Go's CFI marks neither the start of a stack nor a switch to another, so those are known by name."""

from pydwfl.elf.file import Elf
from pydwfl.native.unwind.sites import End
from pydwfl.unwind.steps.code_point import CodePoint

_OUTERMOST = ("goexit", "mstart", "rt0_go")
# These run on the system stack, but their caller is on a goroutine's. What lies above them is stale.
_SWITCHES = ("systemstack", "mcall", "morestack", "gogo", "asmcgocall", "cgocallback")
_ENDS = {
    f"runtime.{name}": end
    for names, end in ((_OUTERMOST, End.COMPLETE), (_SWITCHES, End.NO_UNWIND_INFO))
    for name in names
}


def is_in(elf: Elf) -> bool:
    return elf.has_section(".go.buildinfo")


def end_at(point: CodePoint) -> int | None:
    """Why a stack cannot go on from this frame, if it cannot."""
    symbol = point.binary.symbols.at(point.address)
    return _ENDS.get(symbol.name.removesuffix(".abi0")) if symbol else None
