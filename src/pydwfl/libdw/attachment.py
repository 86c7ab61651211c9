"""libdwfl's unwinder, served by Python callbacks.

An exception cannot pass through C. A callback that raises stores the exception and tells libdw that
it failed; from then on every callback fails at once, and the exception is raised when libdw returns.
"""

from array import array
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from pydwfl.elf.file import Elf
from pydwfl.errors import InputError, LibraryError, UsageError, checked_integer, checked_word
from pydwfl.libdw.library import take_error
from pydwfl.model import ByteOrder
from pydwfl.native import ffi, lib
from pydwfl.native.callbacks import keep_exception

if TYPE_CHECKING:
    from pydwfl.native._core import Array, CData, Dwfl, Dwfl_Frame, Dwfl_Thread, Pointer

_MOST_THREADS = 1 << 18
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


class Attached:
    """The threads that a Dwfl unwinds. The caller serialises calls and keeps the Dwfl open."""

    def __init__(self, dwfl: "Dwfl") -> None:
        # A copy of the pointer: our cycle through `_self` must not keep the session's own alive.
        self._dwfl = ffi.cast("Dwfl *", dwfl)
        self._self = ffi.new_handle(self)
        self._exception: BaseException | None = None
        self._tids: list[int] = []
        self.unreadable: int | None = None
        """The last address that `memory_read` refused in the latest step."""

    def lacks(self, address: int) -> bool:
        """Whether the word there is known to be unreadable, before libdw has tried."""
        return False

    def threads(self) -> list[int]:
        self._tids = []
        if error := self._call(lib.dwfl_getthreads, lib.py_on_thread):
            raise InputError(f"dwfl_getthreads: {error}")
        return self._tids

    def run(self, tid: int, on_frame: "Callable[[Dwfl_Frame], bool]") -> str | None:
        """Walks for as long as `on_frame` returns true. Returns libdw's error, if any."""
        self._on_frame = on_frame
        try:
            return self._call(lib.dwfl_getthread_frames, tid, lib.py_on_frame)
        finally:
            del self._on_frame  # which may hold the session

    def _call(self, function: Callable[..., int], *arguments: object) -> str | None:
        self.unreadable = self._exception = None
        lib.dwfl_errno()
        status = function(self._dwfl, *arguments, self._self)
        if self._exception is not None:
            exception, self._exception = self._exception, None
            raise exception
        return take_error() if status == -1 else None


class Attachment(Attached):
    """The one `dwfl_attach_state` of a Dwfl."""

    def __init__(
        self,
        dwfl: "Dwfl",
        callbacks: Callbacks,
        machine: int,
        address_size: int,
        order: ByteOrder,
    ) -> None:
        super().__init__(dwfl)
        self._callbacks = callbacks
        self._word_size = address_size
        self._address_mask = (1 << 8 * address_size) - 1
        self._byte_order = order
        # libdw picks its backend from an ELF header, and nothing more of a file is needed for that.
        ident = b"\x7fELF" + bytes([address_size // 4, 1 if order == "little" else 2, 1]) + bytes(9)
        header = ident + (3).to_bytes(2, order) + machine.to_bytes(2, order) + (1).to_bytes(4, order)
        self.header = Elf.from_bytes(header.ljust(64, b"\0"), "backend")
        self._pc = ffi.new("Dwarf_Addr *")
        if not lib.dwfl_attach_state(dwfl, self.header.handle.native, 1, _THREAD_CALLBACKS, self._self):
            raise LibraryError(f"dwfl_attach_state: {take_error()}")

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

        self.run(tid, on_frame)
        return callers[-1] if callers else None

    def run(self, tid: int, on_frame: "Callable[[Dwfl_Frame], bool]") -> str | None:
        error = super().run(tid, on_frame)
        return f"no such thread: next_thread never gave {tid}" if self._out_of_threads else error

    def _call(self, function: Callable[..., int], *arguments: object) -> str | None:
        self._previous_tid: int | None = None
        self._seen_tids: set[int] = set()
        self._out_of_threads = False
        return super()._call(function, *arguments)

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
    attachment: Attached = ffi.from_handle(argument)
    go_on = attachment._exception is None and attachment._on_frame(frame)
    return lib.DWARF_CB_OK if go_on else lib.DWARF_CB_ABORT


@ffi.def_extern(error=lib.DWARF_CB_ABORT, onerror=keep_exception)
def py_on_thread(thread: "Dwfl_Thread", argument: "CData") -> int:
    attachment: Attached = ffi.from_handle(argument)
    attachment._tids.append(lib.dwfl_thread_tid(thread))
    return lib.DWARF_CB_OK


_THREAD_CALLBACKS = ffi.new(
    "Dwfl_Thread_Callbacks *",
    {
        "next_thread": lib.py_next_thread,
        "memory_read": lib.py_memory_read,
        "set_initial_registers": lib.py_set_initial_registers,
    },
)
