"""`Unwinder`: stacks from a profiler's own registers and memory."""

import threading
from collections.abc import Iterable
from functools import partial
from typing import Self, TypedDict

from pydwfl.arch import Arch
from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.errors import UsageError
from pydwfl.model import Frame, Stack
from pydwfl.native.callbacks import keep_exception
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.unwind.memory import Memory, StackCopy
from pydwfl.unwind.registers import Registers
from pydwfl.unwind.sites import ENDS, Sites
from pydwfl.unwind.space import AddressSpace
from pydwfl.unwind.walker import DEFAULT_MAX_STACK, Walker, WalkSpace


class _Reader:
    """Lets C read a `Memory` that is not a plain copy. What it raises is kept until C has returned."""

    def __init__(self, memory: Memory, arch: Arch) -> None:
        if not callable(getattr(memory, "read", None)):
            raise UsageError("the memory must be a StackCopy or have a method read(address, size)")
        self._memory = memory
        self._arch = arch
        self._exception: BaseException | None = None

    def read(self, address: int, size: int) -> bytes | None:
        if self._exception is not None:
            return None
        data = self._memory.read(address, size)
        if data is not None and (not isinstance(data, bytes | bytearray | memoryview) or len(data) > size):
            raise UsageError(f"read must return {size} bytes or None, not {data!r:.60}")
        return bytes(data) if data is not None and len(data) == size else None

    def read_word(self, address: int, word: CData) -> bool:
        data = self.read(address, self._arch.word_size)
        if data is not None:
            word[0] = int.from_bytes(data, self._arch.byte_order)
        return data is not None


@ffi.def_extern(error=False, onerror=keep_exception)  # type: ignore[untyped-decorator]
def py_read_word(argument: CData, address: int, word: CData) -> bool:
    return bool(ffi.from_handle(argument).read_word(address, word))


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
        finder = Finder(symfs=symfs, buildid_dir=buildid_dir, search=search, debuginfod=debuginfod)
        namer = Namer(demangle=demangle, inline=inline, lines=lines)
        self._walker: Walker | None = Walker(finder, namer, max_stack, cache)
        self._lock = threading.RLock()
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
                    _walk(walker, walker.target(space._mappings, registers._arches), registers, memory)
                finally:
                    self._is_walking = space._is_walked = False
            frames = walker.native.frames
            count = frames.count
            pcs = ffi.unpack(frames.pcs, count)
            found = ffi.unpack(frames.sites, count), pcs.copy(), ffi.unpack(frames.vias, count)
            return Stack(pcs, ENDS[walker.native.end], partial(self._name, walker.sites, *found))

    def _name(self, sites: Sites, numbers: list[int], pcs: list[int], vias: list[int]) -> list[Frame]:
        with self._lock:
            sites.name_all()
            return sites.frames(numbers, pcs, vias)


def _walk(walker: Walker, target: WalkSpace, registers: Registers, memory: Memory) -> None:
    walk = walker.native
    reader = None
    # `borrowed` keeps what C points to alive until this function returns.
    if type(memory) is StackCopy:
        borrowed = ffi.from_buffer("uint8_t[]", memory.data)
        walk.memory = borrowed, memory.sp, len(borrowed), ffi.NULL, ffi.NULL
    else:
        assert target.arch is not None
        reader = _Reader(memory, target.arch)
        borrowed = ffi.new_handle(reader)
        walk.memory = ffi.NULL, 0, 0, lib.py_read_word, borrowed
    walk.target = target.native
    walk.registers = registers._native[0]
    walk.frames.count = 0
    lib.pd_walk_begin(walk)
    while request := lib.pd_walk_run(walk):
        walker.serve(request, target, reader)
    if reader is not None and reader._exception is not None:
        raise reader._exception
