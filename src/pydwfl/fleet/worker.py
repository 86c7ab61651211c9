"""A local worker. It is forked, so it starts at once, with everything imported."""

import os
import pickle
import signal
from contextlib import suppress
from typing import BinaryIO, Generic, NoReturn, Self, TypeVar

from pydwfl.errors import Error

_Order = TypeVar("_Order")
_Answer = TypeVar("_Answer")

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Worker(Generic[_Order, _Answer]):
    """A child process that is sent orders, and answers each with what `work` returns."""

    def work(self, order: _Order) -> _Answer:
        """Runs in the child."""
        raise NotImplementedError

    def start(self, running: list[Self]) -> None:
        """Forks, and joins `running`, which are the workers that the caller will stop."""
        # Signals wait until the child has set its own handlers, and the parent has listed the child to stop.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            their_orders, self._orders = _pipe()
            self.answers, their_answers = _pipe()
            with their_orders, their_answers:
                self._pid = os.fork()
                running.append(self)
                if self._pid == 0:
                    for worker in running:  # so that each child notices if the parent dies
                        worker._close_pipes()
                    self._serve(their_orders, their_answers)
        except OSError as error:
            raise Error(f"cannot start a worker: {error.strerror}; use fewer --jobs") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, order: _Order) -> None:
        with suppress(BrokenPipeError):  # its death shows as the end of its answers
            os.write(self._orders.fileno(), pickle.dumps(order))

    def receive(self) -> _Answer | None:
        """Waits for an answer, or raises the Error that `work` did. None if the child has died."""
        try:
            answer: _Answer | Error = pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            return None
        if isinstance(answer, Error):
            raise answer
        return answer

    def stop(self) -> str:
        """Ends the process if it still runs, and tells how it ended."""
        self._close_pipes()
        try:
            os.kill(self._pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except (ProcessLookupError, ChildProcessError):  # the program ignores SIGCHLD, or reaped it
            return "died"
        if code >= 0:
            return f"exited with status {code}"
        return f"died of signal {-code} ({signal.strsignal(-code)})"

    def _close_pipes(self) -> None:
        self._orders.close()
        self.answers.close()

    def _serve(self, orders: BinaryIO, answers: BinaryIO) -> NoReturn:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops us
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            while True:
                answers.write(pickle.dumps(self._answer(pickle.load(orders)), pickle.HIGHEST_PROTOCOL))
                answers.flush()
        finally:
            os._exit(1)  # returning would run the parent's code, which writes or removes the output

    def _answer(self, order: _Order) -> _Answer | Error:
        try:
            return self.work(order)
        except Error as error:
            return error


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    read_end, write_end = os.pipe()
    return os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb")
