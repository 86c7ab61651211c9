"""The compiled module: the part of libdw that we declare, and our own C.

Each folder is one job, with its C files and the Python that fronts them. The build writes `_core.pyi`, which
types `ffi` and `lib`. Its classes, such as `pd_walk` and `Pointer`, exist only under `TYPE_CHECKING`.
"""

from typing import TypeVar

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

_Result = TypeVar("_Result")

lib.elf_version(lib.EV_CURRENT)


def enough_memory(result: _Result) -> _Result:
    """Passes on the result of a C function that gives null or false only when it cannot allocate."""
    if not result:
        raise MemoryError
    return result


__all__ = ["enough_memory", "ffi", "lib"]
