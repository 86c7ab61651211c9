"""Mapped files that someone else may truncate."""

from typing import TYPE_CHECKING

from pydwfl.native import enough_memory, lib

if TYPE_CHECKING:
    from pydwfl.native._core import CData, pd_guard

_spare: "list[pd_guard]" = []


class Guard:
    """While it lasts, what was cut off a mapped file reads as zeros. End it before the file is unmapped."""

    _native: "pd_guard | None" = None

    def __init__(self, start: "CData", size: int) -> None:
        try:
            self._native = _spare.pop()
        except IndexError:
            self._native = enough_memory(lib.pd_guard_new())
        lib.pd_guard_begin(self._native, start, size)

    @property
    def was_cut(self) -> bool:
        """Whether such zeros have been read, so that nothing made from the file can be trusted."""
        return self._native is not None and self._native.was_cut

    def end(self) -> None:
        native, self._native = self._native, None
        if native is not None:
            lib.pd_guard_end(native)
            _spare.append(native)

    __del__ = end
