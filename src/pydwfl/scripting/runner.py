"""Loads a script, and calls its handlers."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, ModuleType, TracebackType
from typing import Any, Unpack

from pydwfl.binaries.files.finder import Path
from pydwfl.errors import InputError, UsageError, checked_path
from pydwfl.keywords import lists_keywords
from pydwfl.perf.recording import Input, Opener, Options, Recording
from pydwfl.perf.summary import Summary
from pydwfl.scripting import interpreter
from pydwfl.scripting.parameters import Parameters

_TRACEPOINT_HANDLER = r"trace_unhandled|(?!stat__)[a-z0-9]\w*__\w+"
_OTHER_HANDLER = r"stat__\w+|context_switch|auxtrace_error|(un)?throttle"


class Script:
    def __init__(self, path: Path) -> None:
        self.path = checked_path("the script", path)
        self.module = ModuleType("__main__")
        self.module.__file__ = self.path
        self._names = vars(self.module)
        self._code = _compile(self.path)

    def run(self, recording: Recording, arguments: Sequence[str], warn: Callable[[str], None]) -> None:
        """Makes the script the interpreter's main program, and leaves it so."""
        parameters = Parameters(recording)
        interpreter.prepare(self.module, self.path, arguments, parameters)
        _call(exec, self._code, self._names)
        self._call_handler("trace_begin")
        self._check_handlers(warn)
        for event in parameters:
            # Looked up each time, as in perf: a script may replace its handler as it goes.
            if callable(handler := self._names.get("process_event")):
                _call(handler, event)
        self._call_handler("trace_end")
        for name, count in parameters.tracepoint_samples.items():
            warn(f"{name}: {count} left out, since perf gives no tracepoint samples to process_event")

    def flush_files(self) -> None:
        """Scripts leave files open, and count on the end of the process to flush them."""
        for value in list(self._names.values()):
            if isinstance(value, io.IOBase) and not value.closed:
                value.flush()

    def _call_handler(self, name: str) -> None:
        if callable(handler := self._names.get(name)):
            _call(handler)

    def _check_handlers(self, warn: Callable[[str], None]) -> None:
        complaints = []
        if names := self._handlers(_TRACEPOINT_HANDLER):
            complaints.append(f"tracepoint handlers are not supported, and are never called: {names}")
        if names := self._handlers(_OTHER_HANDLER):
            complaints.append(f"only samples are passed on, so these are never called: {names}")
        if self._names.get("perf_db_export_mode"):
            complaints.append("perf_db_export_mode is not supported")
        if complaints and not callable(self._names.get("process_event")):
            raise InputError(f"{self.path}: {'; '.join(complaints)}. Run it with `perf script -s`")
        for complaint in complaints:
            warn(f"{self.path}: {complaint}")
        if not self._handlers("process_event|trace_begin|trace_end"):
            warn(f"{self.path} defines no process_event, so it sees no samples")

    def _handlers(self, pattern: str) -> str:
        return ", ".join(
            n for n, value in self._names.items() if callable(value) and re.fullmatch(pattern, n)
        )


def _compile(path: str) -> CodeType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the script {path}: {getattr(error, 'strerror', error)}") from None
    if b"\0" in source:
        raise InputError(f"{path} is not a Python script; name the script first, and the recording with -i")
    try:
        return compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {type(error).__name__}: {error.msg}") from error


def _call(function: Callable[..., object], *arguments: object) -> None:
    """All calls into a script go through here, so that `is_from_script` can recognise its exceptions."""
    function(*arguments)


def is_from_script(error: BaseException) -> bool:
    """If so, the error's traceback is cut down to the script's own frames."""
    entry: TracebackType | None = error.__traceback__
    while entry is not None and entry.tb_frame.f_code is not _call.__code__:
        entry = entry.tb_next
    if entry is not None:
        error.__traceback__ = entry.tb_next
    return entry is not None


def open_for_script(source: Input, **options: Any) -> Recording:
    """With names as perf spells them, and the source lines that it gives along with inlined calls."""
    options["lines"] = options.get("lines") or options.get("inline", True)
    return Opener(like_perf=True, **options).open(source)


@lists_keywords(Options, Opener)
def run_script(
    handler: Path, source: Input = "perf.data", args: Iterable[Path] = (), **options: Unpack[Options]
) -> Summary:
    """Runs a `perf script -s` script on a recording, with `args` as `sys.argv[1:]`.

    The script's exceptions, SystemExit included, reach the caller as they are.
    """
    if isinstance(args, str | bytes):
        raise UsageError(f"args must be a list of words, not the one string {args!r}")
    script, arguments = Script(handler), [os.fsdecode(word) for word in args]
    with open_for_script(source, **options) as recording, interpreter.restored_afterwards(script.path):
        try:
            script.run(recording, arguments, warnings.warn)
        finally:
            script.flush_files()
        return recording.summary
