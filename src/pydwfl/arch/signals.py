"""How a kernel lays out a signal's frame on the stack, and the code that a handler returns to."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydwfl.model import ByteOrder

SIGINFO_SIZE = 128
_SIGNALS = range(1, 129)
_LONGEST_TRAMPOLINE = 12
_LARGEST_FRAME = 1 << 18  # vector and matrix registers are saved in it too


class TrampolineInstruction(NamedTuple):
    code: bytes
    sp_change: int = 0
    """How many bytes it adds to SP."""


Trampoline = tuple[TrampolineInstruction, ...]


class FrameCandidate:
    """A place on the stack that may hold a signal frame. Offsets count from `address`."""

    def __init__(
        self,
        address: int,
        page: str,
        pc: int,
        is_activation: bool,
        registers: Mapping[int, int],
        address_size: int,
        number: Callable[[int, int], int],
        saved_sp: Callable[[], int],
    ) -> None:
        self.address = address
        self.page = page
        """The name of the mapping that holds `pc`."""
        self.pc, self.is_activation, self.registers = pc, is_activation, registers
        self.address_size = address_size
        self.number = number
        """Reads an unsigned number, given offset and size. Unreadable memory rejects the frame."""
        self.saved_sp = saved_sp

    def int32(self, offset: int) -> int:
        return self.number(offset, 4)

    def pointer(self, offset: int) -> int:
        return self.number(offset, self.address_size)

    def points_to(self, offset: int, target: int) -> bool:
        return self.pointer(offset) == self.address + target

    def has_signal_number(self, offset: int) -> bool:
        return self.int32(offset) in _SIGNALS

    def has_blank_context_head(self, context: int) -> bool:
        """Whether a ucontext's flags and link are zero, as most kernels write them."""
        return self.pointer(context) == self.pointer(context + self.address_size) == 0

    def was_returned_to(self, link_register: int) -> bool:
        """Whether the PC was reached by a return. This tells a live signal frame from a stale one."""
        link = self.registers.get(link_register)
        if not self.is_activation or link is None:
            return not self.is_activation
        return (self.pc - link) & 0xFFFF_FFFF <= _LONGEST_TRAMPOLINE  # the high bits may be a signature

    def lies_below_saved_sp(self) -> bool:
        return 0 < self.saved_sp() - self.address < _LARGEST_FRAME

    def is_well_placed(self, context: int, size_field: int = 2) -> bool:
        """Whether this is just below the interrupted SP, or on the alternate stack that a ucontext names."""
        stack = context + 2 * self.address_size
        start, size = self.pointer(stack), self.pointer(stack + size_field * self.address_size)
        return self.lies_below_saved_sp() or 0 <= self.address - start < size


class SignalFrame:
    """One layout of signal frame. Offsets count from SP as it is when the handler has returned."""

    def __init__(
        self,
        trampolines: tuple[Trampoline, ...],
        saved: Mapping[int, int],
        saved_pc: int,
        is_genuine: Callable[[FrameCandidate], bool] | None = None,
        not_preserved: frozenset[int] = frozenset(),
    ) -> None:
        self.trampolines = trampolines
        self.saved = saved
        """The offset of each register's word, by DWARF number."""
        self.saved_pc = saved_pc
        self.is_genuine = is_genuine
        """Recognises the frame without its trampoline. None where the kernel supplies no trampoline."""
        self.not_preserved = not_preserved
        """Callee-saved registers that the kernel, the handler or the trampoline changes all the same."""


def slots(start: int, size: int, registers: tuple[int | None, ...]) -> dict[int, int]:
    """The offsets of registers saved one after another, with None for each slot of no interest."""
    return {number: start + size * index for index, number in enumerate(registers) if number is not None}


def instructions(byte_order: ByteOrder, *words: int, size: int = 4) -> Trampoline:
    return tuple(TrampolineInstruction(word.to_bytes(size, byte_order)) for word in words)


def hex_instructions(*codes: str) -> Trampoline:
    return tuple(TrampolineInstruction(bytes.fromhex(code)) for code in codes)


def is_plain_rt_frame(frame: FrameCandidate, link_register: int, info: int = 0, size_field: int = 2) -> bool:
    """Recognises the layout that newer CPUs share: a siginfo, then a ucontext, with no magic number."""
    context = info + SIGINFO_SIZE
    return (
        frame.was_returned_to(link_register)
        and frame.has_signal_number(info)
        and frame.has_blank_context_head(context)
        and frame.is_well_placed(context, size_field)
    )
