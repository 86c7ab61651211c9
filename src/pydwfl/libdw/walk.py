"""libdw's own walk of a whole stack, and why it ended."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.errors import WORD_MASK, UsageError, checked_integer
from pydwfl.libdw.attachment import Attached
from pydwfl.libdw.module import ElfKind
from pydwfl.libdw.modules import Modules
from pydwfl.native import ffi, lib

# Quoted where used: `from __future__ import annotations` would make each NamedTuple slow to define.
if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl, Dwfl_Frame


class WalkFrame(NamedTuple):
    pc: int
    is_activation: bool
    """False if `pc` is a return address, whose function and line are those of `pc - 1`."""


class Walk(NamedTuple):
    frames: list[WalkFrame]
    """Innermost first."""
    error: str | None
    """Why the walk stopped short; None if libdw found the outermost frame."""


class Frame:
    """What `on_frame` is given. Its registers expire when that returns."""

    def __init__(self, walker: "ThreadWalker", pc: int) -> None:
        self._walker = walker
        self._pc, self._is_activation = pc, False

    def __repr__(self) -> str:
        return f"<Frame at {self._pc:#x}>"

    @property
    def pc(self) -> int:
        return self._pc

    @property
    def is_activation(self) -> bool:
        """As in `WalkFrame`. A signal trampoline is known only once its module is reported."""
        return self._walker.is_activation(self._pc) if self._is_current else self._is_activation

    def reg(self, dwarf_number: int) -> int | None:
        """`dwfl_frame_reg`: a register's value in this frame; None if it is not known."""
        number, value = checked_integer("the register number", dwarf_number, 0, 0xFFFF), ffi.new("uint64_t *")
        if not self._is_current:
            raise UsageError("this frame has expired: registers can be read only inside its on_frame")
        return value[0] if lib.dwfl_frame_reg(self._walker.native, number, value) == 0 else None

    @property
    def _is_current(self) -> bool:
        """Whether this runs under its `on_frame`. libdw's frame lasts only for that thread or greenlet."""
        frame, giver = self._walker.current
        caller: FrameType | None = sys._getframe()
        while caller and caller is not giver:
            caller = caller.f_back
        return frame is self and caller is not None


class ThreadWalker:
    """One walk. The caller holds the gate."""

    native: "Dwfl_Frame"

    def __init__(self, dwfl: "Dwfl", modules: Modules, attached: Attached, kind: ElfKind) -> None:
        self._dwfl, self._modules, self._attached, self._kind = dwfl, modules, attached, kind
        self.current: tuple[Frame | None, FrameType | None] = None, None
        """What `on_frame` has now, and the Python frame that called it."""
        self._frames: list[WalkFrame] = []
        self._is_interrupted = True  # the first frame, or the one that a signal trampoline returns to
        self._reason: str | None = None
        self._missing_register = -1
        self._missing_file: str | None = None

    def walk(self, tid: int, max_frames: int, on_frame: Callable[[Frame], object] | None) -> Walk:
        def visit(native: "Dwfl_Frame") -> bool:
            self.native = native
            is_full = len(self._frames) == max_frames
            self._reason = f"stopped after max_frames ({max_frames})" if is_full else self._visit(on_frame)
            return self._reason is None

        error = self._attached.run(tid, visit)
        # libdw takes a return address that it could not work out for the end of the stack.
        if self._attached.unreadable is not None:
            error = f"memory at {self._attached.unreadable:#x} could not be read"
        elif self._missing_register >= 0:
            error = f"the value of DWARF register {self._missing_register} is needed, and is not known"
        return Walk(self._frames, self._reason or self._missing_file or error)

    def is_activation(self, pc: int) -> bool:
        """Asks only the CFI. libdw would take a step to tell, and keep its guess if a module is missing."""
        before = (pc - 1) & WORD_MASK
        return self._is_interrupted or (
            not self._modules.reason_to_stop(before, self._kind)
            and lib.pd_dwfl_row_is_signal(self._dwfl, before)
        )

    def _visit(self, on_frame: Callable[[Frame], object] | None) -> str | None:
        """Adds the frame. Returns why the walk must end with it."""
        self._attached.unreadable = None
        pc_slot, flag = ffi.new("Dwarf_Addr *"), ffi.new("bool *")
        lib.dwfl_frame_pc(self.native, pc_slot, ffi.NULL)
        pc = pc_slot[0]
        if reason := (on_frame and self._tell(on_frame, pc)) or self._reason_at(pc):
            self._frames.append(WalkFrame(pc, self.is_activation(pc)))
            return reason
        lib.dwfl_frame_pc(self.native, pc_slot, flag)
        self._frames.append(WalkFrame(pc, flag[0]))
        # That call tried the next step. If it failed, libdw tries again with whatever was reported since.
        if reason := self._reason_at(pc):
            return reason
        address = pc if self._is_interrupted else (pc - 1) & WORD_MASK
        self._is_interrupted = lib.pd_dwfl_row_is_signal(self._dwfl, address)
        self._missing_register = lib.pd_dwfl_missing_register(self._dwfl, self.native, address)
        # Of several such frames in a row, all but the first are libdw's guesses.
        missing = self._modules.what_is_missing(address) and self._modules.what_is_missing(pc)
        self._missing_file = missing and (self._missing_file or missing)
        slot = lib.pd_dwfl_return_slot(self._dwfl, self.native, address) & ((1 << 8 * self._kind[1]) - 1)
        return f"memory at {slot:#x} could not be read" if slot and self._attached.lacks(slot) else None

    def _tell(self, on_frame: Callable[[Frame], object], pc: int) -> str | None:
        frame = Frame(self, pc)
        frame._is_activation = self.is_activation(pc)
        try:
            self.current = frame, sys._getframe()
            should_stop = on_frame(frame)
        finally:
            self.current = None, None
        frame._is_activation = self.is_activation(pc)
        return "stopped by on_frame" if should_stop else None

    def _reason_at(self, pc: int) -> str | None:
        # Whether libdw will look up a caller at pc or at pc - 1 is not known for sure until it has done so.
        addresses = (pc, (pc - 1) & WORD_MASK) if self._frames else (pc,)
        return next(
            filter(None, (self._modules.reason_to_stop(each, self._kind) for each in addresses)), None
        )
