"""`Unwinder`: stacks from a profiler's own registers and memory, and names for its addresses."""

from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Self

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.errors import UsageError, checked_paths, optional_path
from pydwfl.locks import Lock
from pydwfl.model import Frame, Stack
from pydwfl.native.unwind.single import SingleWalk, Walked, WordReader, unpacked
from pydwfl.native.unwind.sites import ENDS, End
from pydwfl.unwind.memory import Memory, StackCopy
from pydwfl.unwind.options import UnwinderOptions as UnwinderOptions
from pydwfl.unwind.registers import Registers
from pydwfl.unwind.sites import Sites
from pydwfl.unwind.space import AddressSpace
from pydwfl.unwind.walker import DEFAULT_MAX_STACK, Walker, WalkSpace

if TYPE_CHECKING:
    from pydwfl.binaries.jit.followed import FollowedJit
    from pydwfl.unwind.symbolize import Kernel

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


class Unwinder:
    """Unwinds any number of stacks, of any processes and CPUs, and remembers what it learns about files.

    The keywords mirror the flags of `pydwfl unwind`. Calls from several threads are serialised.
    """

    def __init__(
        self,
        *,
        symfs: Path | None = None,
        buildid_dir: Path | None = None,
        search: Path | Iterable[Path] = (),
        debuginfod: bool = False,
        kallsyms: Path | None = None,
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
        self._kallsyms = optional_path("kallsyms", kallsyms)
        self._start(self._new_walker())
        if self._walker and self._kallsyms:
            self._kernel_of(self._walker)  # refuses a wrong path now

    def _start(self, walker: Walker | None) -> None:
        self._lock, self._is_walking = Lock(self), False
        self._use(walker)

    def _use(self, walker: Walker | None) -> None:
        self._walker = walker
        self._single = SingleWalk(walker.walk) if walker else None
        self._kernel: Kernel | None = None
        self._jit_versions: dict[FollowedJit, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the files, once the stacks whose frames have not been read are gone too."""
        with self._lock:
            self._use(None)

    def unwind(self, space: AddressSpace, registers: Registers, memory: Memory) -> Stack:
        """The stack of a thread. `memory` is a `StackCopy`, or anything with `read(address, size)`."""
        if not isinstance(space, AddressSpace) or not isinstance(registers, Registers):
            raise UsageError("unwind takes an AddressSpace, Registers and the memory, in that order")
        return self._unwind(space, registers, memory)

    def unwind_many(self, samples: Iterable[tuple[AddressSpace, Registers, Memory]]) -> list[Stack]:
        """The stack of each sample, which holds the arguments of `unwind`. Equal stacks are one object.

        Each is unwound before the next is asked for, so a generator may change a space or reuse a buffer.
        """
        stacks, distinct = [], dict[tuple[str, bytes], Stack]()
        for sample in samples:
            try:
                space, registers, memory = sample
            except (TypeError, ValueError):
                space = None
            if not isinstance(space, AddressSpace) or not isinstance(registers, Registers):
                raise UsageError("each sample must be an AddressSpace, Registers and the memory, in order")
            stacks.append(self._unwind(space, registers, memory, distinct))
        return stacks

    def symbolize(self, space: AddressSpace, addresses: Iterable[int]) -> list[list[Frame]]:
        """For each address, its inlined frames and then its function's. Subtract 1 from a return address."""
        from pydwfl.unwind.symbolize import checked_addresses, frames_of

        if not isinstance(space, AddressSpace):
            raise UsageError("symbolize takes an AddressSpace and the addresses, in that order")
        words = checked_addresses(addresses)
        with self._lock, space._lock:
            if (walker := self._walker) is None or self._is_walking or space._is_walked:
                raise self._refusal()
            self._is_walking = space._is_walked = True
            try:
                if space._jit:
                    self._follow(walker, space, space._jit, must_read=True)
                return frames_of(walker, space._mappings, words, partial(self._kernel_of, walker))
            finally:
                self._is_walking = space._is_walked = False

    def _unwind(
        self,
        space: AddressSpace,
        registers: Registers,
        memory: Memory,
        distinct: dict[tuple[str, bytes], Stack] | None = None,
    ) -> Stack:
        with self._lock, space._lock:
            if (walker := self._walker) is None or self._is_walking or space._is_walked:
                raise self._refusal()
            self._is_walking = space._is_walked = True
            try:
                if monotonic() >= walker.checks.next_time:
                    walker.drop_overwritten()
                if space._jit:
                    self._follow(walker, space, space._jit)
                known = walker.sites.native.count
                end, has_new_sites, pcs, sps, frames = self._walk(walker, space, registers, memory)
                if (has_new_sites or end in _LACKS_FILE) and _may_differ_now(walker, space, known, end, pcs):
                    end, _, pcs, sps, frames = self._walk(walker, space, registers, memory)
            finally:
                self._is_walking = space._is_walked = False
            stack = Stack(pcs, ENDS[end], partial(_name, self._lock, walker.sites, frames), sps)
        return stack if distinct is None else distinct.setdefault((stack.end, frames), stack)

    def _walk(self, walker: Walker, space: AddressSpace, registers: Registers, memory: Memory) -> Walked:
        layout, single = registers._layout, self._single
        view = view_of(walker, space, layout.arches)
        assert single is not None
        if type(memory) is StackCopy:
            return single.of_copy(
                view, walker.serve, layout.translator, registers._values, memory.sp, memory.data
            )
        assert view.arch is not None
        checked = _CheckedMemory(memory, view.arch)
        serve = partial(walker.serve, memory=checked)
        return single.of_memory(view, serve, layout.translator, registers._values, checked)

    def _follow(
        self, walker: Walker, space: AddressSpace, jit: "FollowedJit", must_read: bool = False
    ) -> None:
        """Keeps up with the space's generated code, and lets go of that of the spaces that are gone."""
        if jit not in self._jit_versions:
            for gone in [each for each in self._jit_versions if not each.owners]:
                walker.retire_generated_code(gone)
                del self._jit_versions[gone]
            self._jit_versions[jit], must_read = jit.version, True
        if must_read or jit.readings.allows_more:
            space._map_new_functions(jit)
        if self._jit_versions[jit] != jit.version:
            self._jit_versions[jit] = jit.version
            walker.retire_all_generated_code()

    def _kernel_of(self, walker: Walker) -> "Kernel":
        from pydwfl.unwind.symbolize import Kernel

        self._kernel = self._kernel or Kernel(walker, self._kallsyms)
        return self._kernel

    def _refusal(self) -> UsageError:
        if self._walker is None:
            return UsageError("this Unwinder is closed")
        return UsageError("a walk cannot be started from the `read` of another")

    def _after_fork(self) -> None:
        # All that a walker holds can be learnt again.
        self._start(self._walker and self._new_walker())


def view_of(walker: Walker, space: AddressSpace, arches: tuple[Arch, ...]) -> WalkSpace:
    """The space keeps the latest, which nearly always serves the next walk too."""
    kept = space._view
    if kept is None or kept[0] is not walker.epoch or kept[1] is not arches:
        kept = space._view = walker.epoch, arches, walker.view(space._mappings, arches).pin()
    return kept[2]


def _name(lock: Lock, sites: Sites, frames: bytes) -> list[Frame]:
    with lock:
        sites.name_all()
        return sites.frames(*unpacked(frames))


def _may_differ_now(walker: Walker, space: AddressSpace, known_sites: int, end: int, pcs: list[int]) -> bool:
    """Whether a file that the walk read has been overwritten, or one that it lacked may have come."""
    if walker.sites.native.count != known_sites:  # only a new site makes a walk read a file
        numbers = set(walker.sites.columns(known_sites)[0])
        if walker.drop_overwritten(map(walker.sites.modules.__getitem__, numbers)):
            return True
    if end in _LACKS_FILE and pcs and walker.finder.retries.allows_more:
        space._mappings.unbind(pcs[-1] - (len(pcs) > 1))
        return True
    return False
