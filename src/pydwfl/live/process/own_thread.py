"""`capture`: the calling thread's stack."""

import os
import warnings
from _thread import get_native_id
from contextlib import closing
from typing import TYPE_CHECKING, Unpack

from pydwfl.binaries.files.budget import Budget
from pydwfl.errors import InputError, checked_integer
from pydwfl.keywords import lists_keywords
from pydwfl.live.process.maps import ProcessMap
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.process.spaces import followed_jit
from pydwfl.model import Stack
from pydwfl.native.unwind.single import OWN_FRAMES, Walked, loader_changes
from pydwfl.unwind.memory import Memory, StackCopy
from pydwfl.unwind.registers import Registers
from pydwfl.unwind.space import AddressSpace
from pydwfl.unwind.unwinder import Unwinder, UnwinderOptions, view_of
from pydwfl.unwind.walker import DEFAULT_MAX_STACK, LARGEST_MAX_STACK, Walker

if TYPE_CHECKING:
    from pydwfl.live.cpython.interpreter import Interpreter

_MOST_SETS_OF_KEYWORDS = 16
_SETTLED_ENDS = ("complete", "max-stack")
_OWN_PYTHON_FRAMES = 4  # copy_chain, _with_python and both functions named capture
_NO_COPY = StackCopy(0, b"")


class _OwnMap(ProcessMap):
    """Holds no descriptor between readings, since a daemon closes them all."""

    def read_again(self, folder: ProcessFolder) -> None:
        self._folder = folder
        self.refresh()


class _Capturer(Unwinder):
    def __init__(self, **options: Unpack[UnwinderOptions]) -> None:
        most = checked_integer("max_stack", options.get("max_stack", DEFAULT_MAX_STACK), 1, LARGEST_MAX_STACK)
        options["max_stack"] = min(most + OWN_FRAMES, LARGEST_MAX_STACK)
        super().__init__(**options)
        self._map: _OwnMap | None = None
        self._python: Interpreter | None = None
        self._loader_changes = -1
        self._rereadings = Budget(share=0.02, burst=0.05)
        self.spare: _Capturer | None = None
        """For a signal handler or a finalizer that interrupts this one."""

    def capture(self, python: bool) -> Stack:
        with self._lock:
            if loader_changes() != self._loader_changes:
                self._read_map()
            stack = self._unwind(self._space, self._registers, _NO_COPY)
            if stack.end not in _SETTLED_ENDS and self._rereadings.allows_more:
                # Code may be mapped without the loader, as a JIT's is.
                with self._rereadings.spending():
                    has_changed = self._read_map()
                stack = self._unwind(self._space, self._registers, _NO_COPY) if has_changed else stack
            return self._with_python(stack) if python else stack

    def _walk(self, walker: Walker, space: AddressSpace, registers: Registers, memory: Memory) -> Walked:
        assert self._single is not None
        return self._single.of_own_thread(view_of(walker, space, registers._layout.arches), walker.serve)

    def _read_map(self) -> bool:
        assert self._walker is not None
        changes, map = loader_changes(), self._map
        before = map.space if map else None
        try:
            with closing(ProcessFolder(int(os.readlink("/proc/self")))) as folder:
                # What takes an unloaded library's place may look the same in /proc.
                if map is None or changes >> 32 != self._loader_changes >> 32:
                    map = _OwnMap(folder, None, self._walker.finder, map)
                else:
                    map.read_again(folder)
        except OSError as error:
            if error.errno is None:  # a signal handler raised it
                raise
            raise InputError(f"cannot read /proc/self, which lists the mappings: {error.strerror}") from None
        if map.space is not before:
            jit = before._jit if before else None
            if jit is None or len(jit.files) != len(map.generated.files):
                jit = followed_jit(map, None)
            map.space._follow(jit)
            self._space = map.space
            self._registers = Registers._of(map.arch, 0, {})  # only their CPU is used
        self._map, self._loader_changes = map, changes
        return map.space is not before

    def _with_python(self, stack: Stack) -> Stack:
        assert self._walker is not None
        assert self._map is not None
        if self._python is None:
            from pydwfl.live.cpython import interpreter

            self._python = interpreter.Interpreter(self._walker.finder)
        tid = get_native_id()
        reader = self._python.begin(self._space, self._map.arch, tid, {tid: tid})
        if reader is None:
            problem = self._python.problem({}) or "this Python's _PyRuntime was not found"
            warnings.warn(f"the stack has no Python frames: {problem}", RuntimeWarning, stacklevel=4)
            return stack
        chain = reader.copy_chain(tid)
        callers = chain.text.split(b"\0", _OWN_PYTHON_FRAMES)[-1]
        return self._python.merge(stack, chain._replace(text=callers))


_capturers: dict[str, _Capturer] = {}
os.register_at_fork(after_in_child=_capturers.clear)


@lists_keywords(UnwinderOptions, Unwinder)
def capture(*, python: bool = False, **options: Unpack[UnwinderOptions]) -> Stack:
    """The calling thread's stack. `python` adds Python frames; see `Unwinder` for the rest."""
    key = repr(options) if options else ""
    if (capturer := _capturers.get(key)) is None:
        if len(_capturers) >= _MOST_SETS_OF_KEYWORDS:
            _capturers.clear()
        capturer = _capturers.setdefault(key, _Capturer(**options))
    while capturer._lock._is_owned():  # type: ignore[attr-defined]
        capturer.spare = capturer.spare or _Capturer(**options)
        capturer = capturer.spare
    return capturer.capture(python)
