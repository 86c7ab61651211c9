"""Go's CFI marks neither the start of a stack nor a switch to another, so those are known by name."""

from pydwfl.elf.file import Elf
from pydwfl.native.untyped import lib
from pydwfl.unwind.steps.code_point import CodePoint

_OUTERMOST = ("goexit", "mstart", "rt0_go")
# Above these lies whatever was last on the system stack, while their caller is on a goroutine's.
_SWITCHES = ("systemstack", "mcall", "morestack", "gogo", "asmcgocall", "cgocallback")
_ENDS = {
    f"runtime.{name}": int(end)
    for names, end in ((_OUTERMOST, lib.PD_COMPLETE), (_SWITCHES, lib.PD_NO_UNWIND_INFO))
    for name in names
}


def is_in(elf: Elf) -> bool:
    return elf.has_section(".go.buildinfo")


def end_at(place: CodePoint) -> int | None:
    """Why a stack cannot go on from this frame, if it cannot."""
    symbol = place.binary.symbols.at(place.pc - (not place.is_activation))
    return _ENDS.get(symbol.name.removesuffix(".abi0")) if symbol else None
