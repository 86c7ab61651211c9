"""`Lock`: the one kind of lock in pydwfl, and what becomes of it in a fork.

Only the forking thread lives on in the child, so a call that another thread was making never ends there. A
fork therefore holds back new calls, and waits for those under way. It waits only briefly, since a call may be
blocked on a pipe or in a user's callback. In the child, the lock of such a call is *abandoned*: taking it
raises, because what it guards may be half changed.
"""

import os
import sys
import time
from _thread import RLock, get_ident
from _weakref import ref
from typing import NoReturn

from pydwfl.errors import UsageError

_PATIENCE = 1.0  # seconds
_PATIENCE_AFTER_A_TIMEOUT = 0.02  # so that a thread blocked for good does not cost each fork a second
_POLL_INTERVAL = 0.001

_locks: "set[ref[Lock]]" = set()
_forking = RLock()


class Lock(RLock):  # type: ignore[misc]  # final only in typeshed
    """A re-entrant lock on the state of `owner`, to be taken by `with`.

    An owner that can start afresh has a method `_after_fork`, which a child calls if the lock is abandoned.
    """

    __slots__ = ("_outlasted_a_fork", "_owner", "_owner_name")

    def __new__(cls, owner: object) -> "Lock":
        return super().__new__(cls)

    def __init__(self, owner: object) -> None:
        self._owner, self._owner_name = ref(owner), type(owner).__name__
        self._outlasted_a_fork = False
        _locks.add(ref(self, _locks.discard))

    def _is_held_elsewhere(self) -> bool:
        if not self.acquire(blocking=False):
            return True
        self.release()
        self._outlasted_a_fork = False
        return False


class _AbandonedLock(Lock):  # type: ignore[misc]
    __slots__ = ()

    def __enter__(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(
            f"another thread was using this {self._owner_name} when the process forked, so the child's copy "
            "may be half changed; make a new one in the child"
        )


def _live_locks() -> list[Lock]:
    return [lock for each in _locks.copy() if type(lock := each()) is Lock]


def _enter_after_the_fork(lock: Lock) -> bool:
    """Lock.__enter__ while a fork waits. Otherwise that is RLock's own, which Ctrl-C cannot split."""
    is_inside_a_call = any(each._is_owned() for each in _live_locks())  # type: ignore[attr-defined]
    # The timeout is for a thread that holds something which another library's fork handler waits for.
    if not is_inside_a_call and _forking.acquire(timeout=_PATIENCE):
        _forking.release()
    return lock.acquire()


def _is_importing_elsewhere() -> bool:
    """Much of pydwfl is imported on first use, and Python's lock on a module would hang the child too."""
    module_locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {}).copy()
    owners = {
        getattr(lock(), "owner", None) for name, lock in module_locks.items() if name.startswith("pydwfl")
    }
    return bool(owners - {None, get_ident()})


def _before_fork() -> None:
    _forking.acquire()
    setattr(Lock, "__enter__", _enter_after_the_fork)  # noqa: B010
    start, was_quiet = time.monotonic(), True
    while True:
        held = [lock for lock in _live_locks() if lock._is_held_elsewhere()]
        is_quiet = not held and not _is_importing_elsewhere()
        if is_quiet and was_quiet:  # one look could fall between a thread's release and the next one's turn
            return
        is_hopeless = held and all(lock._outlasted_a_fork for lock in held)
        if time.monotonic() - start > (_PATIENCE_AFTER_A_TIMEOUT if is_hopeless else _PATIENCE):
            for lock in held:
                lock._outlasted_a_fork = True
            return
        was_quiet = is_quiet
        time.sleep(_POLL_INTERVAL)


def _in_parent() -> None:
    if "__enter__" in vars(Lock):
        del Lock.__enter__
    _forking.release()


def _in_child() -> None:
    _in_parent()
    for lock in filter(Lock._is_held_elsewhere, _live_locks()):
        lock.__class__ = _AbandonedLock
        if start_afresh := getattr(lock._owner(), "_after_fork", None):
            start_afresh()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
