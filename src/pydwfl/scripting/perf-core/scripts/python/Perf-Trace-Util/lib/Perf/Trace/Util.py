"""Stands in for perf's module of this name. Scripts import `*`, and expect `errno` and `os` with it."""

import errno
import os
from importlib import import_module as _import_module
from typing import Any as _Any

NSECS_PER_SEC = 1_000_000_000

FUTEX_WAIT, FUTEX_WAKE = 0, 1
FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME = 1 << 7, 1 << 8
FUTEX_CMD_MASK = ~FUTEX_PRIVATE_FLAG & ~FUTEX_CLOCK_REALTIME


def avg(total: float, n: float) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    return nsecs + NSECS_PER_SEC * secs


def nsecs_secs(nsecs: int) -> float:
    return nsecs / NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> tuple[str]:
    """A tuple of one, as in perf, where scripts pass it to `%`."""
    seconds, rest = divmod(int(nsecs), NSECS_PER_SEC)
    return (f"{seconds:5}.{rest:09}",)


def add_stats(dict: _Any, key: object, value: float) -> None:
    """Keeps (least, greatest, average, count). As in perf, each value weighs as much as all before it."""
    if key in dict:
        least, greatest, average, count = dict[key]
        dict[key] = min(least, value), max(greatest, value), (average + value) / 2, count + 1
    else:
        dict[key] = value, value, value, 1


def clear_term() -> None:
    print("\033[H\033[2J")


def syscall_name(id: int) -> str:
    """By the host's numbering, if the `audit` package is installed; else the number."""
    try:
        audit = _import_module("audit")
    except ImportError:
        return str(id)
    return str(audit.audit_syscall_to_name(id, audit.audit_name_to_machine(os.uname().machine)) or id)


def strerror(nr: int) -> str:
    return errno.errorcode.get(abs(nr), f"Unknown {nr} errno")
