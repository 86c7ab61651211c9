"""The compiled module: the part of libdw that we declare, and our own C.

Each folder is one job, with its C files and the Python that fronts them. The build writes `_core.pyi`, which
types `ffi` and `lib`. Its classes, such as `pd_walk` and `Pointer`, exist only under `TYPE_CHECKING`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypeVar

from pydwfl.errors import LibraryError

try:
    from pydwfl.native._core import ffi, lib
except ImportError as error:
    if "libdw" not in str(error) and "libelf" not in str(error) and "dwfl_" not in str(error):
        raise LibraryError(f"pydwfl's compiled module cannot be loaded ({error}); reinstall pydwfl") from None
    raise LibraryError(
        f"libdw 0.188 or newer is needed ({error}); install it with `apt install libdw1`, "
        "`dnf install elfutils-libs` or conda-forge's `elfutils`"
    ) from None

if TYPE_CHECKING:
    from pydwfl.native._core import Array, Struct

    _Struct = TypeVar("_Struct", bound=Struct)  # a quoted bound would be compiled, which takes 3 ms

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., object])
_UNSIGNED: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}
_SIGNED: dict[int, Literal["b", "h", "i", "q"]] = {1: "b", 2: "h", 4: "i", 8: "q"}

new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)
"""Like `ffi.new`, for a large buffer: only the pages that are written cost memory."""

lib.elf_version(lib.EV_CURRENT)


def enough_memory(result: _Result) -> _Result:
    """Passes on the result of a C function that gives null or false only when it cannot allocate."""
    if not result:
        raise MemoryError
    return result


def without_gil(function: _Function) -> _Function:
    """A function of `lib` that lets other threads run meanwhile, for a call that may be long or block.

    Other calls keep the GIL: getting it back from a busy thread takes 5 ms, and most of them take far less.
    """
    pointer: _Function = ffi.addressof(lib, function.__name__)  # cffi calls any pointer without the GIL
    return pointer


def column(structs: Struct | Array[_Struct], count: int, field: str) -> list[int]:
    """An integer field of each of `count` structs in a row, read far faster than one struct at a time."""
    struct = ffi.typeof(structs).item
    member, stride = dict(struct.fields)[field], ffi.sizeof(struct)
    size = ffi.sizeof(member.type)
    formats = _SIGNED if member.type.cname.startswith("int") else _UNSIGNED
    numbers = memoryview(ffi.buffer(structs, count * stride)).cast(formats[size])
    return numbers[member.offset // size :: stride // size].tolist()


def untrack(tuples: Iterable[tuple[object, ...]]) -> None:
    """Hides from the cycle collector tuples that hold only text, numbers and such tuples.

    Python does that for plain tuples, but searches named ones at every collection.
    """
    listed = list(tuples)
    lib.pd_untrack_tuples(id(listed))


def own_memory(address: int, size: int) -> bytes:
    """A copy of this process's memory, which must be mapped."""
    return ffi.buffer(ffi.cast("char *", address), size)[:]


__all__ = ["column", "enough_memory", "ffi", "lib", "new_uncleared", "own_memory", "untrack", "without_gil"]
