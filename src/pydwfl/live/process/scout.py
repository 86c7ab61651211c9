"""Finds out which pages of a running process a walk needs, so that they can be copied while it is stopped."""

from collections.abc import Callable

from pydwfl.live.process.tracer import ThreadCopy

_PAGE = 4096
_MOST_PAGES = 256


class Scout:
    """A `Memory` that reads the process itself where the copy ends. What a walk makes of it may be false."""

    def __init__(self, copy: ThreadCopy, read_memory: Callable[[int, int], bytes]) -> None:
        self._pieces = copy.pieces
        self._read_memory = read_memory
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes | None:
        for piece in self._pieces:
            if (data := piece.read(address, size)) is not None:
                return data
        page, offset = address & -_PAGE, address % _PAGE
        if page not in self._pages and len(self._pages) < _MOST_PAGES and page < 1 << 63:
            self._pages[page] = self._read_memory(page, _PAGE)
        data = self._pages.get(page, b"")[offset : offset + size]
        return data if len(data) == size else None

    def ranges(self) -> list[range]:
        return [range(page, page + _PAGE) for page, data in self._pages.items() if data]
