"""The stacks of a running process."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn, Unpack

from pydwfl.errors import InputError, checked_integer
from pydwfl.keywords import lists_keywords
from pydwfl.libdw.attachment import checked_tid
from pydwfl.live.process.maps import ProcessMap, foreign_root
from pydwfl.live.process.permission import Privileges
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.process.sampler import Moment, Sampler
from pydwfl.live.process.tracer import Tracer
from pydwfl.live.target import Target, Thread
from pydwfl.model import decode_text
from pydwfl.unwind.unwinder import Unwinder, UnwinderOptions

if TYPE_CHECKING:
    from pydwfl.live.process.burst import Bursts

_MOST_TRIES = 50  # on a busy machine, an exec can end every thread several times in a row


class Process(Target):
    """A running process, as `attach` gives it. Between calls it is neither stopped nor traced."""

    def __init__(
        self,
        pid: int,
        python: bool = False,
        relative: "Process | None" = None,
        **options: Unpack[UnwinderOptions],
    ) -> None:
        self._folder = ProcessFolder(checked_tid("the process id", pid))
        self.pid = self._folder.pid
        self._tracer = Tracer(self._folder, Privileges.current())
        self._options = options.copy()
        self._bursts: Bursts | None = None
        try:
            if self._folder.is_kernel_thread():
                raise InputError(f"{pid} is a kernel thread, which has no user stack; see /proc/{pid}/stack")
            self._root: str | None = foreign_root(self._folder.living_thread())
            relative = None if self._root or (relative and relative._root) else relative
            options["symfs"] = options.get("symfs") or self._root
            super().__init__(python, relative, **options)
            finder, their_map = self._unwinder.walker.finder, relative._sampler.map if relative else None
            map = ProcessMap(self._folder, self._root, finder, their_map)
            self._sampler: Sampler = Sampler(self._folder, map, self._tracer, self._unwinder, self._python)
        except OSError as error:
            self._explain(error)

    @property
    def arch(self) -> str:
        """The process's CPU, as of the latest sample."""
        with self._lock:
            self._require_open()
            return self._sampler.map.arch.name

    def close(self) -> None:
        with self._lock:
            super().close()
            vars(self).pop("_sampler", None)
            self._bursts = None
            self._folder.close()

    def attach(self, pid: int) -> "Process":
        """Another process, with the same keywords. The two share what they learn about files."""
        with self._lock:
            self._require_open()
            return Process(pid, self._python is not None, self, **self._options)

    def threads(self, *, running_only: bool = False) -> dict[int, Thread]:
        """The threads at this moment, by id."""
        with self._lock:
            moment = self._sample(running_only)
            self._note_problem(moment.chains)
            return moment.threads

    def samples(
        self, later: Iterable[int] = (), *, running_only: bool = False
    ) -> Iterator[tuple[int, dict[int, Thread]]]:
        """The time and `threads()` now, and then at as many of the `later` times as it can take in one go.

        Times are those of `time.monotonic_ns`. This costs far less than a call for each.
        """
        from pydwfl.live.process.burst import Bursts

        times = [checked_integer("a time", each, 0, (1 << 63) - 1) for each in later]
        with self._lock:
            now = time.monotonic_ns()
            moments = [(now, self._sample(running_only))]
            if times:
                self._bursts = self._bursts or Bursts(self._folder, self._sampler, self._tracer)
                try:
                    moments += self._bursts.take(times, now, running_only)
                except OSError as error:
                    self._explain(error)
        return self._handed_out(moments)

    def _handed_out(self, moments: list[tuple[int, Moment]]) -> Iterator[tuple[int, dict[int, Thread]]]:
        for when, moment in moments:
            self._note_problem(moment.chains)
            yield when, moment.threads

    def _sample(self, running_only: bool) -> Moment:
        self._require_open()
        try:
            for _ in range(_MOST_TRIES):
                if moment := self._sampler.sample(running_only):
                    return moment
                self._folder.living_thread()
        except OSError as error:
            self._explain(error)
        raise InputError(f"the threads of process {self.pid} end before they can be stopped; try again")

    def thread_names(self) -> dict[int, str]:
        """The names of the threads that it has at this moment."""
        with self._lock:
            self._require_open()
            try:
                comms = {tid: self._folder.read(tid, "comm") for tid in self._folder.thread_ids()}
                names = {tid: decode_text(comm[:-1]) for tid, comm in comms.items() if comm}
                if self._python and self._sampler.list_threads() and self._sampler.python_reader():
                    names |= self._python.thread_names()
                return names
            except OSError as error:
                self._explain(error)

    def _explain(self, error: OSError) -> NoReturn:
        if isinstance(error, PermissionError):
            raise self._tracer.permission_error(self._folder.living_thread()) from None
        if error.errno is None:  # a signal handler raised it, as with a TimeoutError
            raise error
        raise InputError(f"cannot read /proc/{self.pid}: {error.strerror}") from None


@lists_keywords(UnwinderOptions, Unwinder)
def attach(pid: int, *, python: bool = False, **options: Unpack[UnwinderOptions]) -> Process:
    """Opens a running process, even this one. `python` adds Python frames; see `Unwinder` for the rest."""
    return Process(pid, python, **options)
