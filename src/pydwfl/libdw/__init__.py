"""Thin bindings to libdwfl: its names and meanings, with Python callbacks that cannot crash it."""

from importlib import import_module
from typing import TYPE_CHECKING

from pydwfl.libdw.attachment import Callbacks, Thread
from pydwfl.libdw.library import version

if TYPE_CHECKING:
    from pydwfl.libdw.dwfl import Dwfl
    from pydwfl.libdw.module import Module
    from pydwfl.libdw.walk import Frame, Walk, WalkFrame

# Loaded on first use, since the rest of pydwfl needs none of them.
_HOMES = {"Dwfl": "dwfl", "Frame": "walk", "Module": "module", "Walk": "walk", "WalkFrame": "walk"}

__all__ = ["Callbacks", "Dwfl", "Frame", "Module", "Thread", "Walk", "WalkFrame", "version"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
