"""The loaded libdw itself: its version and its errors."""

from pydwfl.arch import Arch
from pydwfl.native import ffi, lib


def version() -> tuple[int, int]:
    """The version of the libdw in use, such as (0, 188)."""
    major, minor = ffi.string(lib.dwfl_version(ffi.NULL)).split(b".")[:2]
    return int(major), int(minor)


def take_error() -> str:
    """libdwfl's latest error in this thread, which is then forgotten."""
    message = lib.dwfl_errmsg(lib.dwfl_errno())
    return ffi.string(message).decode(errors="replace") if message else "unknown libdw error"


def too_old_for(arch: Arch) -> str | None:
    """What to tell the user if this libdw cannot unwind `arch`."""
    if version() >= arch.libdw_since:
        return None
    needed, installed = (".".join(map(str, numbers)) for numbers in (arch.libdw_since, version()))
    return (
        f"unwinding {arch.name} needs libdw {needed} or newer, and this is {installed}; "
        "upgrade elfutils, or install conda-forge's and put its lib folder in LD_LIBRARY_PATH"
    )
