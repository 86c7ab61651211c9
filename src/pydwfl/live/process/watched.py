"""What is kept about a thread from one sample to the next, so that the next costs less."""

from typing import TYPE_CHECKING

from pydwfl.live.process.procfs import ProcessFolder, Region
from pydwfl.live.process.tracer import ThreadCopy
from pydwfl.model import Stack
from pydwfl.native.ptrace import TracedThread

if TYPE_CHECKING:
    from pydwfl.native.cpython import Reader

_FIRST_BYTES, _MORE_BYTES, _MOST_BYTES = 128 << 10, 16 << 20, 48 << 20
_MOST_EXTRAS = 3
_OUTERMOST_FRAME_BYTES = 512
_TURNS_OF_A_STOP = 2  # a sleeping thread wakes to stop, and again to go back to sleep


class WatchedThread:
    def __init__(self, folder: ProcessFolder, tid: int, own_tid: int) -> None:
        self._folder = folder
        self.tid = tid
        self.traced = TracedThread(tid, own_tid, _FIRST_BYTES)
        self.copy: ThreadCopy | None = None
        self.stack: Stack | None = None
        """As of `copy`; None if the thread ended before it."""
        self.is_at_switch = False
        """`stack` ends where a runtime such as Go's has switched stacks."""
        self._stack_end = 0
        self._before_stop: tuple[int, list[bytes]] | None = None
        self.turns_at_rest = 0
        """If not 0, `stack` holds until the thread has been given a CPU more often than this."""

    def keep(self, copy: ThreadCopy | None, stack: Stack) -> None:
        self.copy, self.stack, self.turns_at_rest = copy, stack, 0
        if stack.end == "complete" and (end := stack.sps[-1] + _OUTERMOST_FRAME_BYTES) != self._stack_end:
            self._end_stack_at(end % (1 << 64))

    def missed_address(self) -> int | None:
        """Where the walk left the copy, if that may have ended it."""
        return self.copy.last_miss if self.copy and self.stack and self.stack.end != "complete" else None

    def copy_more(self, missed: int, region: Region | None) -> bool:
        """After a walk left the copy at an address in `region`. False if no larger copy would help."""
        if self.copy is None or region is None or not region.permissions.startswith("rw"):
            return False
        old, start = self.traced, self.copy.pieces[0].sp
        size, extras, end = old.stack_bytes, old.extras, min(region.end, missed + _MORE_BYTES)
        if self.copy.registers.sp >= region.start and start <= missed < start + _MOST_BYTES - _MORE_BYTES:
            size = max(size, min(2 * (end - start), _MOST_BYTES))  # room to grow, since unused bytes are free
        else:  # it is on another stack, such as a signal handler's
            extras = (*extras, range(max(region.start, missed - _FIRST_BYTES), end))[-_MOST_EXTRAS:]
        self.traced, self._stack_end = TracedThread(self.tid, old.own_tid, size, extras), 0
        return True

    def drop_extras(self) -> None:
        old = self.traced
        self.traced, self._stack_end = TracedThread(self.tid, old.own_tid, old.stack_bytes), 0

    def must_be_stopped(self, is_running: bool, python: "Reader | None") -> bool:
        """False if the thread still sleeps where it did in `copy`."""
        turns = 0 if is_running else self._folder.turns(self.tid)
        if turns and turns == self.turns_at_rest:
            return False
        call = self._folder.blocked_call(self.tid) if turns else []
        if call and self._went_back_to_sleep(turns, call, python):
            self.turns_at_rest = turns
            return False
        self.copy = self.stack = None
        self.turns_at_rest, self._before_stop = 0, (turns, call)
        return True

    def _went_back_to_sleep(self, turns: int, call: list[bytes], python: "Reader | None") -> bool:
        """Our own stop made it run. It may have done more in the same turn, so all is compared."""
        if not (self.copy and self._before_stop):
            return False
        turns_before, call_before = self._before_stop
        return (
            call == call_before
            and turns - turns_before <= _TURNS_OF_A_STOP
            and all(
                self._folder.read_memory(self.tid, piece.sp, len(piece.data)) == piece.data.tobytes()
                for piece in self.copy.pieces
            )
            and self.copy.chain == (python.copy_chain(self.tid) if python else None)
            and self._folder.turns(self.tid) == turns
        )

    def _end_stack_at(self, end: int) -> None:
        self._stack_end = end
        self.traced.end_stack_at(end)
