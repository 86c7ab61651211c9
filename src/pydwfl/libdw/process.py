"""libdw's own attachment to a process, which stops a thread with ptrace for as long as it is walked."""

import errno
import os
import re
import signal
from _thread import get_native_id
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydwfl.errors import InputError, UsageError
from pydwfl.libdw.attachment import Attached
from pydwfl.libdw.library import take_error
from pydwfl.native import lib, without_gil

if TYPE_CHECKING:
    from pydwfl.native._core import Dwfl, Dwfl_Frame

_HELD_SIGNALS = signal.valid_signals() - {signal.SIGINT, signal.SIGTERM, signal.SIGBUS, signal.SIGSEGV}


def process_error(pid: int, status: int) -> InputError:
    """For the result of a `dwfl_linux_proc` function: an errno, or -1."""
    cause = take_error() if status < 0 else os.strerror(errno.ESRCH if status == errno.ENOENT else status)
    advice = "; run as its user, or as root" if status in (errno.EACCES, errno.EPERM) else ""
    return InputError(f"process {pid}: {cause}{advice}")


class AttachedProcess(Attached):
    def __init__(self, dwfl: "Dwfl", pid: int, assume_ptrace_stopped: bool) -> None:
        super().__init__(dwfl)
        if os.path.exists(f"/proc/self/task/{pid}"):
            raise UsageError("libdw cannot trace its own process; use pydwfl.attach(os.getpid())")
        if status := lib.dwfl_linux_proc_attach(dwfl, pid, assume_ptrace_stopped):
            raise process_error(pid, status)
        self.pid = self._tid = lib.dwfl_pid(dwfl)
        self._assumes_stopped = assume_ptrace_stopped
        self._lost: str | None = None

    def lacks(self, address: int) -> bool:
        try:
            with open(f"/proc/{self._tid}/mem", "rb", buffering=0) as memory:
                return not os.pread(memory.fileno(), 1, address)  # empty once the thread has ended
        except OverflowError:
            return True
        except OSError as error:
            return error.errno in (errno.EIO, errno.ESRCH, errno.ENOENT)

    def run(self, tid: int, on_frame: "Callable[[Dwfl_Frame], bool]") -> str | None:
        if self._lost:
            return self._lost
        if (status := self._status(tid)) is None:  # libdw would trace a thread of any process
            return f"no such thread: process {self.pid} has none with id {tid}"
        if self._assumes_stopped and status != ("t", get_native_id()):
            return f"thread {tid} is not in a ptrace stop of the calling thread"
        self._tid, has_started = tid, False

        def on_each(frame: "Dwfl_Frame") -> bool:
            nonlocal has_started
            if not has_started:
                has_started = True
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return on_frame(frame)

        # A signal would end libdw's wait for the thread, which would then stop for good.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_SIGNALS)
            self._lost = f"libdw lost hold of process {self.pid}, which may have ended; make a new Dwfl"
            error = super().run(tid, on_each)
        finally:
            # If libdw stopped the thread but could not read its registers, its next walk would abort.
            if has_started or not self._may_still_hold(tid):
                self._lost = None
            if not has_started:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if has_started:
            return error
        return self._lost or f"thread {tid} cannot be traced ({error}); `pydwfl stack {self.pid}` says why"

    def _call(self, function: Callable[..., int], *arguments: object) -> str | None:
        return super()._call(without_gil(function), *arguments)  # a thread may be slow to stop

    def _may_still_hold(self, tid: int) -> bool:
        _, tracer = self._status(tid) or ("", 0)
        has_ended = not os.path.exists(f"/proc/{self.pid}/exe")
        return self._assumes_stopped or tracer == get_native_id() or has_ended

    def _status(self, tid: int) -> tuple[str, int] | None:
        """The thread's state and tracer."""
        try:
            with open(f"/proc/{self.pid}/task/{tid}/status", encoding="latin-1") as file:
                found = re.search(r"^State:\s*(\w).*^TracerPid:\s*(\d+)", file.read(), re.M | re.S)
        except OSError:
            return None
        return (found[1], int(found[2])) if found else None
