"""The one way into libdw for a `Dwfl` and its modules."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from pydwfl.errors import UsageError
from pydwfl.libdw.search import CALLBACKS, FileSearch
from pydwfl.libdw.session import Session
from pydwfl.locks import Lock
from pydwfl.native import ffi

_CALLBACK_DEPTH = 32


class Gate:
    """What a `Dwfl` shares with its modules. The session ends with the last of them."""

    def __init__(self, owner: object, search: FileSearch) -> None:
        self.session = Session(CALLBACKS)
        self.search = search
        self.userdata = ffi.new_handle(search)
        self.lock = Lock(owner)
        self.depth = 0
        """How many calls are under way, one inside another."""

    def raise_from_hooks(self) -> None:
        if self.search.exception is not None:
            exception, self.search.exception = self.search.exception, None
            raise exception


class _Gated(Protocol):
    @property
    def _gate(self) -> Gate: ...


_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S", bound=_Gated)


def while_open(method: Callable[Concatenate[_S, _P], _R]) -> Callable[Concatenate[_S, _P], _R]:
    """Serialises a method, and stops a callback or signal handler inside it from closing the Dwfl."""

    @wraps(method)
    def guarded(self: _S, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        gate = self._gate
        with gate.lock:
            if gate.search.is_searching:  # libdw is halfway through loading a module
                raise UsageError("find_elf and find_debuginfo cannot use their Dwfl or its modules")
            _require_room_for_calls(_CALLBACK_DEPTH)
            depth = gate.depth
            try:
                gate.depth = depth + 1
                if not gate.session.is_open:
                    raise UsageError("this Dwfl is closed")
                return method(self, *arguments, **keywords)
            finally:
                gate.depth = depth
                gate.raise_from_hooks()

    return guarded


def _require_room_for_calls(depth: int) -> None:
    """Raises RecursionError now, if it would be raised on the way into a callback and lost."""
    if depth:
        _require_room_for_calls(depth - 1)
