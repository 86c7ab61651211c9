"""The stepping loop, and the answers to the requests that it stops with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final, Self, TypeAlias, TypeVar

from pydwfl.native import ffi, lib
from pydwfl.native.unwind.cpu import Cpu
from pydwfl.native.unwind.sites import SiteTable
from pydwfl.native.unwind.space import MappedRange, Space

if TYPE_CHECKING:
    from pydwfl.native._core import pd_module, pd_registers, pd_shared_rule

_NULL = ffi.NULL

FrameColumns: TypeAlias = tuple[list[int], list[int], list[int]]
"""Each frame's site number, PC and via."""


class Request:
    """See `pd_request`."""

    NO_MEMORY: Final = lib.PD_NO_MEMORY
    BIND_MAPPING: Final = lib.PD_BIND_MAPPING
    PLAN_SITE: Final = lib.PD_PLAN_SITE
    CHECK_CALL: Final = lib.PD_CHECK_CALL
    CHECK_CALLEE: Final = lib.PD_CHECK_CALLEE
    CHECK_RETURN: Final = lib.PD_CHECK_RETURN
    PLAN_FALLBACK: Final = lib.PD_PLAN_FALLBACK
    STEP_BY_LIBDW: Final = lib.PD_STEP_BY_LIBDW
    STEP_BY_STACK: Final = lib.PD_STEP_BY_STACK
    SEEK_FRAME: Final = lib.PD_SEEK_FRAME
    SEEK_CALLER: Final = lib.PD_SEEK_CALLER
    READ_STACK_CODE: Final = lib.PD_READ_STACK_CODE
    SWITCH_STACK: Final = lib.PD_SWITCH_STACK
    READ_OUTCOME: Final = lib.PD_READ_OUTCOME
    DESCRIBE_AREA: Final = lib.PD_DESCRIBE_AREA


class Lag:
    """See `pd_lag`."""

    NONE: Final = lib.PD_NO_LAG
    ONE: Final = lib.PD_LAG_OF_ONE
    UNKNOWN: Final = lib.PD_UNKNOWN_LAG


class ProcessView:
    """An address space, seen as code for one CPU. With no CPU, frames can be named but not unwound."""

    __slots__ = ("native", "pinned")

    def __init__(self, cpu: Cpu | None, space: Space, binding: int) -> None:
        self.native = (cpu.native if cpu else _NULL, space.native, binding)
        """The fields of a `pd_process_view`. This object must outlive C's copies of them."""

    def pin(self) -> Self:
        """Also keeps the fields in C's memory, for a view that is used again and again."""
        self.pinned = ffi.new("pd_process_view *", self.native)
        return self


_View = TypeVar("_View", bound=ProcessView)


class Walk:
    """One walk at a time. With `replay` off, libdw takes every step that has CFI."""

    def __init__(self, sites: SiteTable, max_depth: int, replay: bool) -> None:
        self.sites = sites
        self.native = ffi.gc(ffi.new("pd_walk *"), lib.pd_walk_clear)
        self.native.sites, self.native.max_depth, self.native.replay = sites.native, max_depth, replay
        self._frames = self.native.frames
        self._word = ffi.new("uint64_t *")

    def find_sites(
        self, process: _View, addresses: list[int], serve: Callable[[int, _View], None]
    ) -> list[int]:
        """The site of each address, as it is."""
        walk, chain = self.native, ffi.new("uint64_t[]", addresses)
        walk.process, self._frames.count = process.native, 0
        for first in range(0, len(addresses), walk.max_depth):
            lib.pd_walk_begin_chain(walk, chain + first, min(len(addresses) - first, walk.max_depth), True)
            while request := lib.pd_walk_run(walk):
                serve(request, process)
        return self.take_frames()[0]

    @property
    def ended_at_switch(self) -> bool:
        """Whether only a runtime's own structures lead on from the latest stack's last frame."""
        return self.native.depth > 0 and self.sites.native.sites[self.native.site].switches_stack

    def take_frames(self) -> FrameColumns:
        """Removes and gives the frames of all walks since the last call."""
        frames = self._frames
        count, frames.count = frames.count, 0
        if not count:
            return [], [], []
        return ffi.unpack(frames.sites, count), ffi.unpack(frames.pcs, count), ffi.unpack(frames.vias, count)

    # For serving a request:

    def read_word(self, address: int) -> int | None:
        return self._word[0] if lib.pd_walk_read(self.native, address, self._word) else None

    def stack_copy(self) -> tuple[int, memoryview]:
        """The address and the bytes of the present walk's copy, which last only as long as the walk."""
        memory = self.native.memory
        return memory.start, memoryview(ffi.buffer(memory.bytes, memory.size) if memory.size else b"")

    def unbound_mapping(self) -> MappedRange:
        return MappedRange.of(self.native.mapping)

    def bind_mapping(self, module: pd_module, bias: int) -> None:
        mapping = self.native.mapping
        mapping.module, mapping.bias, mapping.binding = module, bias % (1 << 64), self.native.process.binding

    def offer_step(self, caller: pd_registers | None, unreadable: int | None) -> None:
        """The caller that libdw found, if any, and an address that it could not read, if any."""
        lib.pd_walk_offer_step(self.native, caller or _NULL, unreadable or 0)

    def switch_stack(self, caller: pd_registers | None, rule: pd_shared_rule) -> None:
        """The caller on another stack, if it was found. The rule says which registers are kept."""
        lib.pd_walk_switch_stack(self.native, caller or _NULL, rule)

    def try_rule(self, rule: pd_shared_rule | None, is_settled: bool) -> None:
        """None if there are no more to try. A settled answer holds for every later frame at the site."""
        lib.pd_walk_try_rule(self.native, rule or _NULL, is_settled)

    def pass_trampoline(self, rule: pd_shared_rule | None) -> None:
        """None if the code on the stack is no signal trampoline."""
        lib.pd_walk_pass_trampoline(self.native, rule or _NULL)

    def possible_frames(self) -> Iterator[tuple[int, int]]:
        """The CFA and return address of each frame above SP that a saved SP points to."""
        cfa = 0
        while cfa := lib.pd_walk_seek_frame(self.native, cfa, self._word):
            yield cfa, self._word[0]

    def assume_cfa(self, cfa: int) -> None:
        lib.pd_walk_assume_cfa(self.native, cfa % (1 << 64))

    def assume_leaf(self) -> None:
        lib.pd_walk_assume_leaf(self.native)
