"""`Unwinder`: stacks from a profiler's own registers and memory."""

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import Self, TypedDict

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.errors import UsageError, checked_paths
from pydwfl.locks import Lock
from pydwfl.model import Frame, Stack
from pydwfl.native.unwind.sites import ENDS, End
from pydwfl.native.unwind.walk import WordReader
from pydwfl.unwind.memory import Memory, StackCopy
from pydwfl.unwind.registers import Registers
from pydwfl.unwind.sites import Sites
from pydwfl.unwind.space import AddressSpace, Mappings
from pydwfl.unwind.walker import DEFAULT_MAX_STACK, Walker

_LACKS_FILE = (End.MISSING_BINARY, End.MISMATCHED_BINARY)


class _CheckedMemory(WordReader):
    """A user's `Memory` that is not a plain copy, with each of its answers checked."""

    def __init__(self, memory: Memory, arch: Arch) -> None:
        if not callable(getattr(memory, "read", None)):
            raise UsageError("the memory must be a StackCopy or have a method read(address, size)")
        self._memory = memory
        self._arch = arch

    def read(self, address: int, size: int) -> bytes | None:
        if self._exception is not None:
            return None
        data = self._memory.read(address, size)
        if data is not None and (not isinstance(data, bytes | bytearray | memoryview) or len(data) > size):
            raise UsageError(f"read must return {size} bytes or None, not {data!r:.60}")
        return bytes(data) if data is not None and len(data) == size else None

    def read_word(self, address: int) -> int | None:
        data = self.read(address, self._arch.word_size)
        return None if data is None else int.from_bytes(data, self._arch.byte_order)


class UnwinderOptions(TypedDict, total=False):
    """The keywords of `Unwinder`."""

    symfs: Path | None
    buildid_dir: Path | None
    search: Iterable[Path]
    debuginfod: bool
    inline: bool
    lines: bool
    demangle: bool
    max_stack: int
    cache: bool


class Unwinder:
    """Unwinds any number of stacks, of any processes and CPUs, and remembers what it learns about files.

    The keywords mirror the flags of `pydwfl unwind`. Calls from several threads are serialised.
    """

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        buildid_dir: Path | None = None,
        search: Iterable[Path] = (),
        debuginfod: bool = False,
        inline: bool = True,
        lines: bool = False,
        demangle: bool = True,
        max_stack: int = DEFAULT_MAX_STACK,
        cache: bool = True,
    ) -> None:
        search = checked_paths("search", search or ())
        finder = partial(Finder, symfs=symfs, buildid_dir=buildid_dir, search=search, debuginfod=debuginfod)
        namer = partial(Namer, demangle=demangle, inline=inline, lines=lines)
        self._new_walker: Callable[[], Walker] = lambda: Walker(
            finder(follows_changes=True), namer(), max_stack, cache
        )
        self._walker: Walker | None = self._new_walker()
        self._lock = Lock(self)
        self._is_walking = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the files, once the stacks whose frames have not been read are gone too."""
        with self._lock:
            self._walker = None

    def unwind(self, space: AddressSpace, registers: Registers, memory: Memory) -> Stack:
        """The stack of a thread. `memory` is a `StackCopy`, or anything with `read(address, size)`."""
        if not isinstance(space, AddressSpace) or not isinstance(registers, Registers):
            raise UsageError("unwind takes an AddressSpace, Registers and the memory, in that order")
        with self._lock:
            walker = self._walker
            if walker is None:
                raise UsageError("this Unwinder is closed")
            with space._lock:
                if self._is_walking or space._is_walked:
                    raise UsageError("a walk cannot be started from the `read` of another")
                self._is_walking = space._is_walked = True
                try:
                    end = _walk_current_files(walker, space._mappings, registers, memory)
                finally:
                    self._is_walking = space._is_walked = False
            sps = walker.walk.stack_pointers()
            numbers, pcs, vias = walker.walk.take_frames()
            name_frames = partial(_name, self._lock, walker.sites, numbers, pcs.copy(), vias)
            return Stack(pcs, ENDS[end], name_frames, sps)

    def _after_fork(self) -> None:
        # All that a walker holds can be learnt again.
        self._walker = self._walker and self._new_walker()
        self._lock, self._is_walking = Lock(self), False


def _name(lock: Lock, sites: Sites, numbers: list[int], pcs: list[int], vias: list[int]) -> list[Frame]:
    with lock:
        sites.name_all()
        return sites.frames(numbers, pcs, vias)


def _walk_current_files(walker: Walker, mappings: Mappings, registers: Registers, memory: Memory) -> int:
    """Walks again if a file that was read has been overwritten, or if one that was lacking may have come."""
    if monotonic() >= walker.checks.next_time:
        walker.drop_overwritten()
    sites = walker.sites.native
    known = sites.count
    end = _walk(walker, mappings, registers, memory)
    if sites.count != known:  # only a new site makes a walk read a file
        numbers = set(walker.sites.columns(known)[0])
        if walker.drop_overwritten(map(walker.sites.modules.__getitem__, numbers)):
            return _walk(walker, mappings, registers, memory)
    if end in _LACKS_FILE and walker.finder.retries.allows_more:
        with walker.finder.retries.spending():
            *callees, pc = walker.walk.take_frames()[1]
            mappings.unbind(pc - bool(callees))
            return _walk(walker, mappings, registers, memory)
    return end


def _walk(walker: Walker, mappings: Mappings, registers: Registers, memory: Memory) -> int:
    process = walker.view(mappings, registers._arches)
    if type(memory) is StackCopy:
        return walker.walk.unwind(process, registers._native, (memory.sp, memory.data), walker.serve)
    assert process.arch is not None
    checked = _CheckedMemory(memory, process.arch)
    return walker.walk.unwind(process, registers._native, checked, partial(walker.serve, memory=checked))
