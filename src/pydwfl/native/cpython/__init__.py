"""Reads a CPython interpreter in a running process, in this one or in a core."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pydwfl.model import ByteOrder, decode_text
from pydwfl.native import ffi, lib, new_uncleared

if TYPE_CHECKING:
    from pydwfl.native._core import pd_python_chain

NO_ANCHOR, RESTING_FRAME = lib.PD_NO_ANCHOR, lib.PD_RESTING_FRAME
MOST_FRAMES = lib.PD_MOST_PYTHON_FRAMES
_TEXT_BYTES = 32 << 20  # for all threads of one sample; only the pages that are used cost memory


class Layout(NamedTuple):
    minor: int
    """Of the version."""
    is_free_threaded: bool
    word_size: int
    byte_order: ByteOrder
    offsets: Mapping[str, int]
    """By the names in `pd_python_offsets`."""


class ThreadState(NamedTuple):
    interpreter: int
    ident: int
    tid: int


Run: TypeAlias = tuple[list[bytes], int]
"""The frames that one C call of the interpreter runs, innermost first, and their anchor: see reader.h."""


class Chain(NamedTuple):
    """A thread's Python frames at one moment. There are none if it is broken or too long."""

    text: bytes
    holds_gil: bool
    is_broken: bool
    is_too_long: bool

    def runs(self) -> list[Run]:
        parts = self.text.split(b"\2")
        return [
            (run.split(b"\0")[:-1], int(anchor)) for run, anchor in zip(parts[::2], parts[1::2], strict=False)
        ]


def parse_frame(frame: bytes) -> tuple[str, str, int]:
    """The name, file and line of a frame in a run."""
    line, name, file = decode_text(frame).split("\1")
    return name, file, int(line)


class UnreadableError(Exception):
    """The target's memory is not what it should be."""


class Reader:
    """`dump` is a core's memory, as addresses and bytes. Without it, a running process is read."""

    def __init__(self, runtime: int, layout: Layout, dump: Sequence[tuple[int, memoryview]] = ()) -> None:
        self.layout = layout
        self.own_tids: Mapping[int, int] = {}
        """For each thread, its id in the target's own pid namespace."""
        self.native = native = ffi.new("pd_python *")
        native.runtime, native.minor, native.is_free_threaded = runtime, layout.minor, layout.is_free_threaded
        native.offsets = layout.offsets
        native.states = self._states = new_uncleared("pd_thread_state[]", lib.PD_MOST_THREAD_STATES)
        native.text = self._text = new_uncleared("uint8_t[]", _TEXT_BYTES)
        native.text_capacity = _TEXT_BYTES
        self._memory = ffi.addressof(native.memory)
        self._memory.word_size, self._memory.is_big_endian = layout.word_size, layout.byte_order == "big"
        if dump:
            self._dump = list(dump)  # keeps the bytes alive, as `ElfHandle.of_memory` does
            ranges = [(at, len(data), ffi.cast("uint8_t *", ffi.from_buffer(data))) for at, data in dump]
            self._memory.ranges = self._ranges = ffi.new("pd_dumped_range[]", ranges)
            self._memory.range_count = len(dump)

    def begin(self, tid: int) -> None:
        """Forgets all that was read. A running process is read through its thread `tid`."""
        self._memory.tid, self.native.is_listed, self.native.text_size = tid, False, 0

    def copy_chain(self, tid: int) -> Chain:
        """The Python frames of a thread that cannot move: it is in a core, or blocked, or the caller."""
        chain = ffi.new("pd_python_chain *", {"tid": self.own_tids[tid]})
        lib.pd_python_copy_chain(self.native, chain)
        return self.chain(chain)

    def chain(self, copied: "pd_python_chain") -> Chain:
        text = ffi.buffer(self._text + copied.start, copied.end - copied.start)[:]
        status = copied.status
        return Chain(text, copied.holds_gil, status == lib.PD_CHAIN_BROKEN, status == lib.PD_CHAIN_TOO_LONG)

    def thread_states(self) -> list[ThreadState]:
        lib.pd_python_list_threads(self.native)
        return [ThreadState(s.interpreter, s.ident, s.tid) for s in self._states[0 : self.native.state_count]]

    def set_pthread_tid(self, offset: int) -> None:
        self.native.pthread_tid, self.native.is_listed, self.native.state_count = offset, False, 0

    def integer(self, address: int, size: int = 0) -> int:
        """An unsigned word, or an integer of `size` bytes."""
        return int.from_bytes(self.read(address, size or self.layout.word_size), self.layout.byte_order)

    def read(self, address: int, size: int) -> bytes:
        data = ffi.new("uint8_t[]", size)
        self._memory.has_failed = False
        lib.pd_target_read(self._memory, address % (1 << 64), size, data)
        if self._memory.has_failed:
            raise UnreadableError
        return ffi.buffer(data)[:]

    def text_of(self, address: int) -> str | None:
        """The value of a str object; None for any other."""
        self._memory.has_failed, self.native.text_size = False, 0
        is_str = lib.pd_python_copy_str(self.native, address)
        return decode_text(ffi.buffer(self._text, self.native.text_size)[:]) if is_str else None
