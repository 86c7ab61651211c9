"""The CPython of one process, followed as the process loads it, or replaces it by exec."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import Finder
from pydwfl.elf.file import PF_W
from pydwfl.live.cpython.merge import with_python_frames
from pydwfl.live.cpython.runtime import Runtime, RuntimeFinder
from pydwfl.live.cpython.thread_names import python_thread_names
from pydwfl.native.cpython import MOST_FRAMES, Chain, Reader, UnreadableError
from pydwfl.unwind.space import AddressSpace

_PTHREAD_BYTES = 1024  # the tid is within this much of the start, in glibc and in musl


class Interpreter:
    merge = staticmethod(with_python_frames)

    def __init__(self, finder: Finder, relative: "Interpreter | None" = None) -> None:
        """A `relative` uses the same finder."""
        self._runtimes: RuntimeFinder = relative._runtimes if relative else RuntimeFinder(finder)
        self._names: dict[int, str] = {}
        self.dump: Sequence[tuple[int, memoryview]] = ()
        """A core's memory, as addresses and bytes. A running process has none."""
        self._space: AddressSpace | None = None
        self._runtime: Runtime | None = None
        self._tid_places = 0
        self.reader: Reader | None = None
        """None if there is no Python that we can read."""

    def problem(self, chains: Mapping[int, Chain]) -> str | None:
        """Why there is a Python but no reader, or else why one of these threads' chains is empty."""
        if self._runtime and isinstance(self._runtime.layout, str):
            return self._runtime.layout
        for tid, chain in chains.items():
            if chain.is_broken:
                return f"the Python frames of thread {tid} are corrupt, unreadable or were being changed"
            if chain.is_too_long:
                return f"thread {tid} has too many Python frames: over {MOST_FRAMES}, or 32 MiB of names"
        return None

    def thread_names(self) -> dict[int, str]:
        """Call `begin` first. A thread keeps its name while it ends, when `threading` no longer has it."""
        if self.reader:
            kept = {tid: name for tid, name in self._names.items() if tid in self.reader.own_tids}
            self._names = kept | python_thread_names(self.reader)
        return self._names

    def begin(self, space: AddressSpace, arch: Arch, tid: int, own_tids: Mapping[int, int]) -> Reader | None:
        """Readies the reader. `space` and `own_tids` must be new objects whenever they change.

        `tid` is any living thread, and `own_tids` has the id of each in the process's own pid namespace.
        """
        if space is not self._space:
            self._space = space
            self._use(self._runtimes.find(space._mappings, arch))
        if self.reader:
            self.reader.begin(tid)
            has_new_threads, self.reader.own_tids = own_tids is not self.reader.own_tids, own_tids
            if not self._tid_places or (self._tid_places > 1 and has_new_threads):
                self._tid_places = _find_tid_in_pthread(self.reader, own_tids.values())
        return self.reader

    def _use(self, runtime: Runtime | None) -> None:
        if runtime == self._runtime:
            return
        self._runtime, self.reader, self._names = runtime, None, {}
        if runtime and not isinstance(runtime.layout, str):
            # A core leaves out read-only data, and some of the interpreter's own code objects are that.
            file = memoryview(runtime.elf.data)
            constants = [
                ((s.address + runtime.bias) % (1 << 64), file[s.offset : s.offset + s.file_size])
                for s in runtime.elf.loads
                if self.dump and not s.flags & PF_W
            ]
            self.reader = Reader(runtime.address, runtime.layout, [*self.dump, *constants])
            self._tid_places = 1 if runtime.layout.offsets["thread_tid"] else 0


def _find_tid_in_pthread(reader: Reader, own_tids: Collection[int]) -> int:
    """Before 3.11, Python knows a thread only by its pthread_t, in which each C library has its own place for
    the tid. It is the place that holds the most different tids. Returns how many places do.
    """
    tids, found = set(own_tids), dict[int, set[int]]()
    for ident in {state.ident for state in reader.thread_states()}:
        with suppress(UnreadableError):
            for offset in range(0, _PTHREAD_BYTES, 4):
                if (value := reader.integer(ident + offset, 4)) in tids:
                    found.setdefault(offset, set()).add(value)
    most = max(map(len, found.values()), default=0)
    best = sorted(offset for offset, values in found.items() if len(values) == most)
    if best:
        reader.set_pthread_tid(
            best[-1]
        )  # a tid of 1, as in a container, also matches flags that come earlier
    return len(best)
