"""One stack in one call into C; see single.h."""

from __future__ import annotations

from collections.abc import Callable
from struct import Struct
from typing import TYPE_CHECKING, Final, TypeAlias, TypeVar

from pydwfl.native import ffi, lib, new_uncleared
from pydwfl.native.callbacks import keep_exception
from pydwfl.native.unwind.cpu import Translator
from pydwfl.native.unwind.walk import FrameColumns, ProcessView, Walk

if TYPE_CHECKING:
    from pydwfl.native._core import CData, Pointer

OWN_FRAMES: Final = lib.PD_OWN_FRAMES
loader_changes = lib.pd_loader_changes

_HEADER = Struct(f"{lib.PD_PACKED_HEADER_WORDS}Q")
_SITES_AT, _VIAS_AT, _FRAME_BYTES = lib.PD_PACKED_SITES_AT, lib.PD_PACKED_VIAS_AT, lib.PD_PACKED_FRAME_BYTES
_BYTES = ffi.typeof("uint8_t[]")
_View = TypeVar("_View", bound=ProcessView)

Walked: TypeAlias = tuple[int, int, list[int], list[int], bytes]
"""A stack's end, whether new sites were met, its PCs, its SPs, and its frames for `unpacked`."""


class WordReader:
    """Memory that C reads by calling back. After an exception, it reads as absent until the walk is over."""

    _exception: BaseException | None = None

    def read_word(self, address: int) -> int | None:
        raise NotImplementedError


@ffi.def_extern(error=False, onerror=keep_exception)
def py_read_word(argument: CData, address: int, result: Pointer[int]) -> bool:
    memory: WordReader = ffi.from_handle(argument)
    word = memory.read_word(address)
    result[0] = word or 0
    return word is not None


class SingleWalk:
    """The views must be `pinned`. `serve` is given each request of the walk."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        frame_words = -(-walk.native.max_depth * _FRAME_BYTES // 8)
        self._room = ffi.new("uint64_t[]", lib.PD_PACKED_HEADER_WORDS + frame_words)
        self._own_copy = new_uncleared("uint8_t[]", lib.PD_OWN_COPY_BYTES)
        self._native = ffi.new("pd_single *", (walk.native, self._room, self._own_copy))
        self._header = ffi.buffer(self._room)
        self._packed = ffi.buffer(self._room + lib.PD_PACKED_HEADER_WORDS, 8 * frame_words)
        self._words = memoryview(self._packed).cast("Q")

    def of_copy(
        self,
        view: _View,
        serve: Callable[[int, _View], None],
        translator: Translator,
        values: bytes,
        start: int,
        data: memoryview,
    ) -> Walked:
        borrowed = ffi.from_buffer(_BYTES, data)  # keeps the bytes alive until this method returns
        try:
            request = lib.pd_single_copy(
                self._native, view.pinned, translator.native, values, start, borrowed, len(borrowed)
            )
            return self._finish(request, view, serve)
        except BaseException:
            # The traceback keeps this frame. Older Pythons crash on collecting a memoryview that is lent out.
            ffi.release(borrowed)
            raise

    def of_memory(
        self,
        view: _View,
        serve: Callable[[int, _View], None],
        translator: Translator,
        values: bytes,
        memory: WordReader,
    ) -> Walked:
        handle = ffi.new_handle(memory)
        request = lib.pd_single_memory(
            self._native, view.pinned, translator.native, values, lib.py_read_word, handle
        )
        walked = self._finish(request, view, serve)
        if memory._exception is not None:
            raise memory._exception
        return walked

    def of_own_thread(self, view: _View, serve: Callable[[int, _View], None]) -> Walked:
        return self._finish(lib.pd_single_own_thread(self._native, view.pinned), view, serve)

    def _finish(self, request: int, view: _View, serve: Callable[[int, _View], None]) -> Walked:
        while request:
            serve(request, view)
            request = lib.pd_single_resume(self._native)
        count, end, has_new_sites = _HEADER.unpack_from(self._header)
        pcs, sps = self._words[:count].tolist(), self._words[count : 2 * count].tolist()
        return end, has_new_sites, pcs, sps, self._packed[: count * _FRAME_BYTES]


def unpacked(frames: bytes) -> FrameColumns:
    count, view = len(frames) // _FRAME_BYTES, memoryview(frames)
    pcs, sites = view[: 8 * count].cast("Q"), view[_SITES_AT * count : _VIAS_AT * count].cast("I")
    return sites.tolist(), pcs.tolist(), list(frames[_VIAS_AT * count :])
