"""`Dwfl`: a libdwfl session that cannot be misused into a crash."""

import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Concatenate, NoReturn, ParamSpec, Self, TypeVar

from pydwfl import arch as arches
from pydwfl.errors import LibraryError, UsageError, checked_integer, checked_path, checked_word
from pydwfl.libdw.attachment import Attachment, Callbacks, Walk, checked_tid
from pydwfl.libdw.library import too_old_for
from pydwfl.libdw.modules import ElfKind, Module, Modules
from pydwfl.libdw.session import Session
from pydwfl.locks import Lock

_MOST_FRAMES = 1 << 20

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _while_open(method: "Callable[Concatenate[Dwfl, _P], _R]") -> "Callable[Concatenate[Dwfl, _P], _R]":
    """Serialises a method, and stops a callback or signal handler inside it from closing the Dwfl."""

    @wraps(method)
    def guarded(self: "Dwfl", /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        with self._lock:
            was_in_use = self._is_in_use
            try:
                self._is_in_use = True
                if not self._session.is_open:
                    raise UsageError("this Dwfl is closed")
                return method(self, *arguments, **keywords)
            finally:
                self._is_in_use = was_in_use

    return guarded


class Dwfl:
    """A set of modules and one target to unwind: `dwfl_begin` to `dwfl_end`. Calls are serialised."""

    def __init__(self) -> None:
        self._session = Session(system_debug_files=True)
        self._modules = Modules(self._session)
        self._attached: tuple[Attachment, ElfKind] | None = None
        self._lock = Lock(self)
        self._is_in_use = self._is_walking = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Dwfl cannot be copied or pickled; make a new one")

    def close(self) -> None:
        """`dwfl_end`. Closing twice is harmless."""
        with self._lock:
            if self._is_in_use:
                raise UsageError("a Dwfl cannot be closed from inside one of its own calls")
            self._session.end()
            self._modules, self._attached = Modules(self._session), None

    @_while_open
    def report_elf(self, path: str | os.PathLike[str], bias: int = 0) -> Module:
        """`dwfl_report_elf`: adds a file whose run-time addresses are its ELF addresses plus `bias`."""
        return self._modules.report_elf(checked_path("the file", path), checked_word("the bias", bias))

    @_while_open
    def report_offline(self, path: str | os.PathLike[str]) -> Module:
        """`dwfl_report_offline`: adds a file at some free address, unless it has a fixed one."""
        return self._modules.report_offline(checked_path("the file", path))

    @_while_open
    def attach_state(self, callbacks: Callbacks, arch: str | None = None) -> None:
        """`dwfl_attach_state`, once per Dwfl. With no `arch`, the CPU is that of the first module."""
        if self._attached is not None:
            raise UsageError("this Dwfl is already attached; make a new one for other callbacks")
        for name in "next_thread", "memory_read", "set_initial_registers":
            if not callable(getattr(callbacks, name, None)):
                raise UsageError(f"the callbacks need a method {name}")
        kind = self._chosen_kind(arch)
        first = self._modules.first
        descriptor = arches.of_elf(*kind, first.elf.flags if first else 0)
        if descriptor and (reason := too_old_for(descriptor)):
            raise LibraryError(reason)
        self._attached = self._session.attach(callbacks, *kind), kind

    @_while_open
    def getthread_frames(self, tid: int, max_frames: int = 1024) -> Walk:
        """`dwfl_getthread_frames`: libdw's own walk, with its guesses where there is no CFI.

        An exception in a callback stops the walk and is raised again from here.
        """
        tid = checked_tid("the thread id", tid)
        max_frames = checked_integer("max_frames", max_frames, 0, _MOST_FRAMES)
        if self._attached is None:
            raise UsageError("call attach_state before getthread_frames")
        if self._is_walking:
            raise UsageError("a walk cannot be started from a callback of the same Dwfl")
        attachment, kind = self._attached
        try:
            self._is_walking = True
            return attachment.walk(tid, max_frames, partial(self._modules.reason_to_stop, kind=kind))
        finally:
            self._is_walking = False

    def _chosen_kind(self, arch: str | None) -> ElfKind:
        first = self._modules.first
        if arch is None:
            if first is None:
                raise UsageError("report a module first, or name the CPU with `arch`")
            return first.kind
        # A name may leave the byte order open.
        candidates = [
            (each.elf_machine, each.address_size, each.byte_order) for each in arches.named(str(arch))
        ]
        return first.kind if first and first.kind in candidates else candidates[0]
