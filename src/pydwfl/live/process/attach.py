"""The stacks of a running process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Unpack

from pydwfl.errors import InputError, UsageError
from pydwfl.libdw.attachment import checked_tid
from pydwfl.live.loaded import ANONYMOUS
from pydwfl.live.process.maps import ProcessMap, foreign_root
from pydwfl.live.process.permission import Privileges
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.process.tracer import Extras, ThreadCopy, Tracer
from pydwfl.live.target import Target, Thread, no_stack
from pydwfl.model import Stack, decode_text
from pydwfl.native.ptrace import STACK_BYTES
from pydwfl.unwind.space import AddressSpace
from pydwfl.unwind.unwinder import UnwinderOptions

if TYPE_CHECKING:
    from pydwfl.native.cpython import Reader

_MOST_TRIES = 4
_EXTRA_BYTES = 16 << 20


class Process(Target):
    """A running process, as `attach` gives it. Between calls it is neither stopped nor traced."""

    def __init__(self, pid: int, python: bool = False, **options: Unpack[UnwinderOptions]) -> None:
        self._folder = ProcessFolder(checked_tid("the process id", pid))
        self.pid = self._folder.pid
        if self.pid == os.getpid():
            raise UsageError("a process cannot stop its own threads; attach from another process")
        self._tracer = Tracer(self._folder, Privileges.current())
        self._extras: Extras = {}
        with self._explaining_errors():
            if self._folder.is_kernel_thread():
                raise InputError(f"{pid} is a kernel thread, which has no user stack; see /proc/{pid}/stack")
            root = foreign_root(self._folder.living_thread())
            options["symfs"] = options.get("symfs") or root
            super().__init__(python, **options)
            self._map = ProcessMap(self._folder, root, self._unwinder.walker.finder)

    def close(self) -> None:
        with self._lock:
            super().close()
            self._folder.close()

    def threads(self) -> dict[int, Thread]:
        """Every thread at this moment, by its id."""
        with self._lock, self._explaining_errors():
            self._require_open()
            for _ in range(_MOST_TRIES):
                if threads := self._sample():
                    return threads
                self._folder.living_thread()
            raise InputError(f"the threads of process {self.pid} end before they can be stopped; try again")

    def thread_names(self) -> dict[int, str]:
        """The names of the threads that it has at this moment."""
        with self._lock, self._explaining_errors():
            self._require_open()
            comms = {tid: self._folder.read(tid, "comm") for tid in self._folder.thread_ids()}
            names = {tid: decode_text(comm[:-1]) for tid, comm in comms.items() if comm}
            return (
                names | self._python.thread_names() if self._python and self._python_reader(names) else names
            )

    def _python_reader(self, tids: Iterable[int]) -> "Reader | None":
        if not (self._python and tids):
            return None
        own_tids = {tid: self._folder.own_tid(tid) for tid in tids}
        return self._python.begin(self._map.space, self._map.arch, self._folder.living_thread(), own_tids)

    def _sample(self) -> dict[int, Thread]:
        """A thread whose walk leaves the copy, being deep or on a signal stack, is copied again with more."""
        stacks: dict[int, Stack] = {}
        pending = {tid: self._extras.get(tid, ()) for tid in self._folder.thread_ids()}
        running = {tid: self._folder.is_running(tid) for tid in pending}
        needed, chains = {}, {}
        for _ in range(_MOST_TRIES):
            space, copies = self._snapshot(pending)
            if self._map.generated.catch_up():
                self._unwinder.walker.forget_generated_code()
            extras, pending = pending, {}
            for tid, copy in copies.items():
                if copy is None:
                    stacks.setdefault(tid, no_stack())
                    continue
                if copy.chain:
                    chains[tid] = copy.chain
                stacks[tid] = self._unwinder.unwind(space, copy.registers, copy.pieces[0])
                if stacks[tid].end == "truncated":
                    needed[tid] = extras[tid]
                    stacks[tid] = self._unwinder.unwind(space, copy.registers, copy)
                if stacks[tid].end == "truncated" and (more := self._range_around(copy.last_miss)):
                    pending[tid] = (*extras[tid], more)[1 - _MOST_TRIES :]
            if not pending:
                break
        self._extras = needed
        return self._with_python({tid: Thread(s, running[tid], None) for tid, s in stacks.items()}, chains)

    def _snapshot(self, extras: Extras) -> tuple[AddressSpace, dict[int, ThreadCopy | None]]:
        """The mappings are read while the threads run, so only those there both before and after count."""
        self._map.refresh()
        for _ in range(_MOST_TRIES):
            before, space = self._map.code, self._map.space
            copies = self._tracer.copy(self._map.arch, extras, self._python_reader(extras))
            self._map.refresh()
            after = self._map.code
            changed = set() if after is before else before.keys() ^ after.keys()
            # Changes to generated code are ignored, since a JIT never stops making them.
            if all((before.get(region) or after[region]).path == ANONYMOUS for region in changed):
                return self._map.space, copies
        space = space.copy()
        for region in changed:
            space.unmap(region.start, region.end)
        return space, copies

    def _range_around(self, address: int | None) -> range | None:
        region = None if address is None else self._map.region_at(address)
        if address is None or region is None or not region.permissions.startswith("rw"):
            return None
        return range(max(region.start, address - STACK_BYTES), min(region.end, address + _EXTRA_BYTES))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise self._tracer.permission_error(self._folder.living_thread()) from None
        except OSError as error:
            if error.errno is None:  # a signal handler raised it, as with a TimeoutError
                raise
            raise InputError(f"cannot read /proc/{self.pid}: {error.strerror}") from None


def attach(pid: int, *, python: bool = False, **options: Unpack[UnwinderOptions]) -> Process:
    """Opens a running process for sampling. `python` adds Python frames; see `Unwinder` for the rest."""
    return Process(pid, python, **options)
