"""libdwfl's unwinder, served by Python callbacks.

An exception cannot pass through C. A callback that raises stores the exception and tells libdw that
it failed; from then on every callback fails at once, and the exception is raised when libdw returns.
"""

from array import array
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pydwfl.elf.file import Elf
from pydwfl.errors import LibraryError, UsageError, checked_integer, checked_word
from pydwfl.libdw.library import take_error
from pydwfl.model import ByteOrder
from pydwfl.native import ffi, lib
from pydwfl.native.callbacks import keep_exception

# Quoted where used: `from __future__ import annotations` would make each NamedTuple slow to define.
if TYPE_CHECKING:
    from pydwfl.native._core import Array, CData, Dwfl, Dwfl_Frame, Dwfl_Thread, Pointer

_WORD_MASK = (1 << 64) - 1
_MOST_THREADS = 1 << 18
_CALLBACK_DEPTH = 16
_BYTES = bytes, bytearray, memoryview
_LARGEST_REGISTER = 0xFFFF
_SIGNATURE_MASK = -2  # libdw's number for the bits to clear in signed return addresses


def checked_tid(what: str, value: object) -> int:
    return checked_integer(what, value, 1, (1 << 31) - 1)


class Thread:
    """What `set_initial_registers` fills in. It expires when that callback returns."""

    def __init__(self, tid: int) -> None:
        self.tid = tid
        # Only noted here, and given to libdw afterwards: a kept Thread then holds no pointer to misuse.
        self._runs: list[tuple[int, list[int]]] = []
        self._pc: int | None = None
        self._expired = False

    def state_registers(self, first: int, values: Iterable[int]) -> None:
        """Sets consecutive DWARF registers from `first` on. Leave unknown ones unset."""
        self._require_current()
        if not isinstance(values, (list, Iterable)):  # the abstract class is slow to ask
            raise UsageError(f"state_registers takes a list of values, not {values!r:.60}")
        words = list(islice(values, _LARGEST_REGISTER))
        try:
            words = array("Q", words).tolist()
        except (OverflowError, TypeError):
            words = [checked_word("a register value", value) for value in words]
        if (first, len(words)) != (_SIGNATURE_MASK, 1):
            first = checked_integer("the register number", first, 0, _LARGEST_REGISTER)
        self._runs.append((int(first), words))

    def state_register_pc(self, pc: int) -> None:
        """Sets the PC, which every walk needs."""
        self._require_current()
        self._pc = checked_word("the PC", pc)

    def _require_current(self) -> None:
        if self._expired:
            raise UsageError(
                "this thread has expired: registers can be set only inside set_initial_registers"
            )


class Callbacks(Protocol):
    """The target that libdw unwinds."""

    def next_thread(self, previous: int | None, /) -> int | None:
        """The thread id after `previous` (None at first), or None at the end."""

    def memory_read(self, address: int, size: int, /) -> bytes | None:
        """`size` bytes of the target's memory, or None if they are not to be had."""

    def set_initial_registers(self, thread: Thread, /) -> None:
        """Calls `thread.state_registers` and `thread.state_register_pc`."""


class WalkFrame(NamedTuple):
    pc: int
    is_activation: bool
    """False if `pc` is a return address, whose function and line are those of `pc - 1`."""


class Walk(NamedTuple):
    frames: list[WalkFrame]
    """Innermost first."""
    error: str | None
    """Why the walk stopped short; None if libdw found the outermost frame."""


class Attachment:
    """The one `dwfl_attach_state` of a Dwfl. The caller serialises calls and keeps the Dwfl open."""

    def __init__(
        self,
        dwfl: "Dwfl",
        callbacks: Callbacks,
        machine: int,
        address_size: int,
        order: ByteOrder,
    ) -> None:
        # A copy of the pointer: our cycle through `_self` must not keep the session's own alive.
        self._dwfl = ffi.cast("Dwfl *", dwfl)
        self._callbacks = callbacks
        self._word_size = address_size
        self._address_mask = (1 << 8 * address_size) - 1
        self._byte_order = order
        # libdw picks its backend from an ELF header, and nothing more of a file is needed for that.
        ident = b"\x7fELF" + bytes([address_size // 4, 1 if order == "little" else 2, 1]) + bytes(9)
        header = ident + (3).to_bytes(2, order) + machine.to_bytes(2, order) + (1).to_bytes(4, order)
        self.header = Elf.from_bytes(header.ljust(64, b"\0"), "backend")
        self._self = ffi.new_handle(self)
        self._pc = ffi.new("Dwarf_Addr *")
        self._is_activation = ffi.new("bool *")
        self._exception: BaseException | None = None
        self.unreadable: int | None = None
        """The last address that `memory_read` refused in the latest step."""
        if not lib.dwfl_attach_state(dwfl, self.header.handle.native, 1, _THREAD_CALLBACKS, self._self):
            raise LibraryError(f"dwfl_attach_state: {take_error()}")

    def walk(self, tid: int, max_frames: int, reason_to_stop: Callable[[int], str | None]) -> Walk:
        """libdw's own walk of the whole stack. It ends where `reason_to_stop(address)` gives one."""
        _require_room_for_calls(_CALLBACK_DEPTH)
        frames: list[WalkFrame] = []
        reason: str | None = None
        missing_register = -1

        def reason_at(pc: int, is_first: bool) -> str | None:
            # Whether libdw will look up a caller at pc or at pc - 1 is not known until it has done so.
            return (
                reason_to_stop(pc)
                if is_first
                else reason_to_stop((pc - 1) & _WORD_MASK) or reason_to_stop(pc)
            )

        def on_frame(frame: "Dwfl_Frame") -> bool:
            nonlocal reason, missing_register
            if len(frames) == max_frames:
                reason = f"stopped after max_frames ({max_frames})"
                return False
            self.unreadable = None
            lib.dwfl_frame_pc(frame, self._pc, ffi.NULL)
            pc, is_first = self._pc[0], not frames
            if reason := reason_at(pc, is_first):
                frames.append(WalkFrame(pc, is_first))
                return False
            lib.dwfl_frame_pc(frame, self._pc, self._is_activation)
            is_activation = self._is_activation[0]
            frames.append(WalkFrame(pc, is_activation))
            # That call tried the next step. If it failed, libdw tries again with whatever was reported since.
            if reason := reason_at(pc, is_first):
                return False
            address = pc if is_activation else (pc - 1) & _WORD_MASK
            missing_register = lib.pd_dwfl_missing_register(self._dwfl, frame, address)
            return True

        error = self._run(tid, on_frame)
        # libdw takes a return address that it could not work out for the end of the stack.
        if reason is None and self.unreadable is not None:
            reason = f"memory at {self.unreadable:#x} could not be read"
        if reason is None and missing_register >= 0:
            reason = f"the value of DWARF register {missing_register} is needed, and is not known"
        return Walk(frames, reason or error)

    def step(self, tid: int, numbers: "Array[int]", values: "Pointer[int]") -> tuple[int, int] | None:
        """Takes one step, and puts the caller's registers with those DWARF `numbers` in `values`.

        Returns the caller's PC and a mask of the values that are known; None if libdw finds no caller.
        The row must exist, or libdw would guess, and must not be fatal.
        """
        callers: list[tuple[int, int] | None] = []

        def on_frame(frame: "Dwfl_Frame") -> bool:
            if not callers:
                callers.append(None)
                return True
            lib.dwfl_frame_pc(frame, self._pc, ffi.NULL)
            callers.append((self._pc[0], lib.pd_dwfl_frame_registers(frame, numbers, len(numbers), values)))
            return False

        self._run(tid, on_frame)
        return callers[-1] if callers else None

    def _run(self, tid: int, on_frame: "Callable[[Dwfl_Frame], bool]") -> str | None:
        self._on_frame = on_frame
        self._previous_tid: int | None = None
        self._seen_tids: set[int] = set()
        self._out_of_threads = False
        self.unreadable = self._exception = None
        lib.dwfl_errno()
        status = lib.dwfl_getthread_frames(self._dwfl, tid, lib.py_on_frame, self._self)
        del self._on_frame  # which may hold the session
        if self._exception is not None:
            exception, self._exception = self._exception, None
            raise exception
        if self._out_of_threads:
            return f"no such thread: next_thread never gave {tid}"
        return take_error() if status == -1 else None

    def _next_thread(self) -> int:
        tid = self._callbacks.next_thread(self._previous_tid)
        if tid is None:
            self._out_of_threads = True
            return 0
        tid = self._previous_tid = checked_tid("the result of next_thread", tid)
        if tid in self._seen_tids or len(self._seen_tids) == _MOST_THREADS:
            raise UsageError("next_thread never ends: it must give each thread once, then None")
        self._seen_tids.add(tid)
        return tid

    def _memory_read(self, address: int, result: "Pointer[int]") -> bool:
        address &= self._address_mask
        data = self._callbacks.memory_read(address, self._word_size)
        if data is None:
            self.unreadable = address
            return False
        if not isinstance(data, _BYTES) or len(data := bytes(data)) != self._word_size:
            raise UsageError(f"memory_read must return {self._word_size} bytes or None, not {data!r:.60}")
        result[0] = int.from_bytes(data, self._byte_order)
        return True

    def _set_initial_registers(self, handle: "Dwfl_Thread") -> bool:
        thread = Thread(lib.dwfl_thread_tid(handle))
        try:
            self._callbacks.set_initial_registers(thread)
        finally:
            thread._expired = True
        if thread._pc is None:
            raise UsageError("set_initial_registers must call thread.state_register_pc")
        for first, words in thread._runs:
            if lib.dwfl_thread_state_registers(handle, first, len(words), words):
                continue
            if first == _SIGNATURE_MASK:
                raise LibraryError("a mask for signed return addresses needs libdw 0.192 or newer")
            raise UsageError(
                f"this CPU lacks some of the DWARF registers {first} to {first + len(words) - 1}"
            )
        lib.dwfl_thread_state_register_pc(handle, thread._pc & self._address_mask)
        return True


def _require_room_for_calls(depth: int) -> None:
    """Raises RecursionError now, if it would be raised on the way into a callback and lost."""
    if depth:
        _require_room_for_calls(depth - 1)


@ffi.def_extern(error=-1, onerror=keep_exception)
def py_next_thread(_dwfl: "Dwfl", argument: "CData", thread_argument: "Pointer[CData]") -> int:
    thread_argument[0] = argument
    attachment: Attachment = ffi.from_handle(argument)
    return attachment._next_thread()


@ffi.def_extern(error=False, onerror=keep_exception)
def py_memory_read(_dwfl: "Dwfl", address: int, result: "Pointer[int]", argument: "CData") -> bool:
    attachment: Attachment = ffi.from_handle(argument)
    return attachment._exception is None and attachment._memory_read(address, result)


@ffi.def_extern(error=False, onerror=keep_exception)
def py_set_initial_registers(thread: "Dwfl_Thread", argument: "CData") -> bool:
    attachment: Attachment = ffi.from_handle(argument)
    return attachment._set_initial_registers(thread)


@ffi.def_extern(error=lib.DWARF_CB_ABORT, onerror=keep_exception)
def py_on_frame(frame: "Dwfl_Frame", argument: "CData") -> int:
    attachment: Attachment = ffi.from_handle(argument)
    go_on = attachment._exception is None and attachment._on_frame(frame)
    return lib.DWARF_CB_OK if go_on else lib.DWARF_CB_ABORT


_THREAD_CALLBACKS = ffi.new(
    "Dwfl_Thread_Callbacks *",
    {
        "next_thread": lib.py_next_thread,
        "memory_read": lib.py_memory_read,
        "set_initial_registers": lib.py_set_initial_registers,
    },
)
