"""Stands in for the module that is built into perf. The functions ask about the current sample."""

import linecache as _linecache
from typing import Any as _Any

perf_script_context: _Any = None
"""Set before the script starts."""


def perf_sample_srcline(context: _Any) -> tuple[str | None, int]:
    file, line = context.source_line()
    return file, line


def perf_sample_srccode(context: _Any) -> tuple[str | None, int, str | None]:
    file, line = perf_sample_srcline(context)
    text = _linecache.getline(file, line) if file else ""
    return file, line, text.removesuffix("\n") if text else None


def _unknown(_subject: object) -> None:
    """perf's answer where it cannot fetch the instruction, or has no such setting."""


def _not_applicable(_context: object, *_arguments: object) -> int:
    """perf's answer where there is no tracepoint, or no instruction trace."""
    return -1


perf_sample_insn = perf_config_get = _unknown
common_pc = common_flags = common_lock_depth = perf_set_itrace_options = _not_applicable
