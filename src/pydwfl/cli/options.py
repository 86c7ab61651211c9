"""The flags that several commands share, and the keywords that they stand for."""

import argparse
import os
from typing import Any

from pydwfl.unwind.walker import DEFAULT_MAX_STACK

_FILE_KEYWORDS = ("symfs", "buildid_dir", "search")
_UNWINDER_KEYWORDS = ("inline", "lines", "demangle", "max_stack", "cache")
_RECORDING_KEYWORDS = (
    "kallsyms",
    "vmlinux",
    "pid",
    "tid",
    "comm",
    "event",
    "time",
    "cpu",
    "off_cpu",
    "stitch",
)


def add_summary_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--strict", action="store_true", help="exit with 3 if a file is damaged or a binary is not found")
    add("-q", "--quiet", action="store_true", help="no progress bar and no closing summary")


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("finding files").add_argument
    add("--symfs", metavar="DIR", help="the recorded machine's root folder, or a copy of its files")
    add("--buildid-dir", metavar="DIR", help="perf's build-id cache or a `perf archive` (default ~/.debug)")
    add("--search", metavar="DIR", action="append", default=[], help="a tree to look through (repeatable)")
    add("--no-debuginfod", dest="debuginfod", action="store_false", help="ignore DEBUGINFOD_URLS")


def add_unwinder_flags(parser: argparse.ArgumentParser) -> None:
    add_file_flags(parser)
    add = parser.add_argument_group("frames").add_argument
    add("--inline", action=argparse.BooleanOptionalAction, default=True, help="show inlined functions")
    add("--lines", action="store_true", help="add source files and lines")
    add("--no-demangle", dest="demangle", action="store_false", help="keep C++ and Rust names mangled")
    add(
        "--max-stack", metavar="N", type=int, default=DEFAULT_MAX_STACK, help="most user frames (%(default)s)"
    )
    add(
        "--no-cache", dest="cache", action="store_false", help="have libdw take every step: slow, same result"
    )


def add_kernel_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("kernel names").add_argument
    add("--kallsyms", metavar="FILE", help="a copy of the recorded machine's /proc/kallsyms")
    add("--vmlinux", metavar="FILE", help="the recorded kernel")


def add_recording_flags(parser: argparse.ArgumentParser) -> None:
    add_unwinder_flags(parser)
    parser.add_argument(
        "--stitch", action="store_true", help="extend truncated stacks from other samples of the same thread"
    )
    add_kernel_flags(parser)
    add = parser.add_argument_group("selecting samples (lists are separated by commas)").add_argument
    add("--pid", metavar="IDS", help="only these processes")
    add("--tid", metavar="IDS", help="only these threads")
    add("--comm", "--comms", metavar="NAMES", help="only threads with these names")
    add("--event", metavar="NAMES", help="only these events")
    add("--cpu", metavar="LIST", help="only these CPUs, such as 0,2-3")
    add(
        "--time",
        metavar="A,B",
        help="only from A to B: seconds as printed, +A,+B from the start, or a part as 10%%/2",
    )
    add("--off-cpu", action="store_true", help='add the event "off-cpu": nanoseconds spent switched out')


def file_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords = {name: getattr(arguments, name) for name in _FILE_KEYWORDS}
    return keywords | {"debuginfod": arguments.debuginfod and bool(os.environ.get("DEBUGINFOD_URLS"))}


def unwinder_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """For `Unwinder`, `attach` and `open_core`."""
    return file_keywords(arguments) | {name: getattr(arguments, name) for name in _UNWINDER_KEYWORDS}


def recording_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """For `pydwfl.open`."""
    return unwinder_keywords(arguments) | {name: getattr(arguments, name) for name in _RECORDING_KEYWORDS}
