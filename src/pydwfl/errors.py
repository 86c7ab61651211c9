"""The exceptions. A message names the cause and, where there is one, the next step."""

import operator
import os
from collections.abc import Iterable
from typing import Any

WORD_MASK = (1 << 64) - 1


class Error(Exception):
    """The base of every error that pydwfl raises."""


class UsageError(Error, ValueError):
    """An argument is wrong, or a handle is closed or has expired."""


class InputError(Error):
    """A recording, binary, core file or process cannot be read."""


class OutputError(Error):
    """A result cannot be written."""


class OutOfMemoryError(Error, MemoryError):
    """A file does not fit in the memory that is left."""


class LibraryError(Error):
    """libdw is missing or too old, or it refused a call."""


def checked_integer(what: str, value: Any, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{what} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise UsageError(f"{what} must be between {low} and {high}, not {number}")
    return number


def checked_word(what: str, value: Any) -> int:
    """A 64-bit value, signed or not, as an unsigned one."""
    if type(value) is int and 0 <= value <= WORD_MASK:
        return value
    return checked_integer(what, value, -(1 << 63), WORD_MASK) & WORD_MASK


def checked_path(what: str, value: Any) -> str:
    try:
        return os.fsdecode(value)
    except TypeError:
        raise UsageError(f"{what} must be a path, not {value!r:.60}") from None


def optional_path(what: str, value: Any) -> str | None:
    return None if value is None else checked_path(what, value)


def checked_paths(what: str, value: Any) -> list[str]:
    """A list of paths, given one path or several."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)
    return [checked_path(f"each of {what}", path) for path in (value if is_several else [value])]
