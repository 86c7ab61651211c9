"""Dictionaries and attributes that fill themselves, so that a hit costs only the look-up."""

import functools
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import islice
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):  # noqa: TID251
    """Without Python 3.11's lock, which all instances share, and which a forked child may find held."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = nullcontext()


class Memo(dict[Key, Value]):
    """Computes and keeps the value for a missing key."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self[key] = self._compute(key)
        return value


class Numbering(dict[Key, int]):
    """Interns keys: each gets the next number, counting from `first`, when it is first looked up."""

    def __init__(self, first: int = 0) -> None:
        self._first = first
        self.in_order: list[Key] = []
        """The keys, by their number less `first`."""

    def __missing__(self, key: Key) -> int:
        self.in_order.append(key)
        number = self[key] = self._first + len(self)
        return number

    def numbers(self, keys: Iterable[Key]) -> list[int]:
        """Looks up many keys. This hashes each only once, which is quicker where most are new."""
        first, setdefault = self._first, self.setdefault
        numbers = [setdefault(key, first + len(self)) for key in keys]
        if added := len(self) - len(self.in_order):
            self.in_order += reversed(list(islice(reversed(self), added)))
        return numbers

    def duplicate(self) -> "Numbering[Key]":
        copy = Numbering[Key](self._first)
        copy.update(self)  # hashes no key again
        copy.in_order = list(copy)
        return copy
