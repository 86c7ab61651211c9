"""Samples the stacks of a command or of a running process, with Python's frames if it has any."""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from pydwfl.cli import options
from pydwfl.cli.console import progress, say, warn
from pydwfl.cli.recorder import Recorder, TakenStack, has_memory
from pydwfl.cli.signals import note_signals
from pydwfl.errors import InputError, UsageError
from pydwfl.live.process.attach import attach
from pydwfl.model import Frame, Sample, Stack
from pydwfl.output.destination import destination, refuse_to_overwrite
from pydwfl.output.formats import FORMATS, Format, chosen_format
from pydwfl.output.interpreter import is_interpreter, is_python_function
from pydwfl.profile import Profile
from pydwfl.unwind.unwinder import Unwinder

if TYPE_CHECKING:
    from subprocess import Popen

_FORMATS = [name for name in FORMATS if name != "perf"]
_LOWEST_RATE, _HIGHEST_RATE = 0.01, 100_000
_TOLERATED_SHARE, _TOLERATED_SECONDS = 0.1, 0.1  # of missed samples
_MOST_WARNINGS = 3
_GRACE_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -o FILE [OPTIONS] (-p PID | -- COMMAND ...)"
    add = parser.add_argument
    add("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="a program to start, and its arguments")
    add("-p", "--pid", type=int, help="a running process")
    add("-o", "--output", metavar="FILE", required=True, help="such as flame.html; - is standard output")
    add("--format", choices=_FORMATS, help="default: by the suffix of -o, else script")
    add("--rate", metavar="HZ", type=float, default=100, help="samples a second (%(default)s)")
    add("--duration", metavar="S", type=float, default=math.inf, help="default: until it exits, or Ctrl-C")
    add("--wall", action="store_true", help="sample sleeping threads too")
    add("--subprocesses", action="store_true", help="sample its descendants too")
    add("--no-python", dest="python", action="store_false", help="only native frames")
    add("--interpreter-frames", action="store_true", help="keep the frames of Python's interpreter")
    add("-q", "--quiet", action="store_true", help="no progress and no closing summary")
    options.add_unwinder_flags(parser)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    arguments = parser.parse_args(words)
    del arguments.command[: arguments.command[:1] == ["--"]]
    return arguments


def run(arguments: argparse.Namespace) -> int:
    format = _checked_format(arguments)
    refuse_to_overwrite(arguments.output, arguments.command[:1])
    signals = note_signals()
    with destination(arguments.output) as out:
        if format.is_binary and out.isatty():
            raise UsageError(f"the {format.name} format is not text: name a file with -o")
        profile, ends = Profile(), Counter[str]()
        to_sample = _sample_maker(arguments, format)

        def sink(taken: TakenStack) -> None:
            ends[taken.stack.end] += 1
            if format.adds_up:
                profile.add_stack(to_sample(taken))
            else:
                from pydwfl.output.samples import SAMPLE_TEXTS

                out.write(SAMPLE_TEXTS[format.name](to_sample(taken)).encode())

        recorder = _record(arguments, sink, signals)
        warnings = list(_warnings(arguments, recorder))
        if format.adds_up:
            title = " ".join(arguments.command) or f"process {arguments.pid}"
            format.write(profile, out, title=title, advice=warnings)
    if not arguments.quiet:
        counts = ", ".join(f"{count} {end}" for end, count in ends.most_common())
        say(f"{arguments.output}: {ends.total()} sample{'s' * (ends.total() != 1)}{counts and ': '}{counts}")
    for warning in warnings:
        warn(warning)
    return 0


def _checked_format(arguments: argparse.Namespace) -> Format:
    if (arguments.pid is None) == (not arguments.command):
        raise UsageError("give either -p PID or -- COMMAND")
    if not _LOWEST_RATE <= arguments.rate <= _HIGHEST_RATE:
        raise UsageError(f"--rate must be between {_LOWEST_RATE} and {_HIGHEST_RATE} samples a second")
    if not arguments.duration > 0:
        raise UsageError("--duration must be a positive number of seconds")
    format = chosen_format(arguments.format, arguments.output)
    if format.name not in _FORMATS:
        raise UsageError(
            "only perf records a perf.data; name the file .html, .svg, .folded, .pb.gz or .jsonl"
        )
    return format


def _record(
    arguments: argparse.Namespace, sink: Callable[[TakenStack], None], signals: list[float]
) -> Recorder | None:
    """None if the command had ended before it could be attached to."""
    keywords = options.unwinder_keywords(arguments)
    if arguments.command:
        Unwinder(**keywords).close()  # so that a wrong flag starts nothing
    with ExitStack() as stack:
        child = stack.enter_context(_started(arguments, signals)) if arguments.command else None
        pid = child.pid if child else arguments.pid
        try:
            process = attach(pid, python=arguments.python, **keywords)
        except InputError:
            if child and not has_memory(pid):
                return None
            raise
        recorder = Recorder(process, sink, arguments.wall, arguments.subprocesses)
        show = stack.enter_context(progress("recording", None, " samples", not arguments.quiet))

        def goes_on() -> bool:
            show(recorder.stacks)
            return not signals

        recorder.run(arguments.rate, arguments.duration, goes_on)
    with process:
        recorder.flush()
        recorder.errors += process.notes
    return recorder


@contextmanager
def _started(arguments: argparse.Namespace, signals: list[float]) -> "Iterator[Popen[bytes]]":
    """The command does not outlive the recording, nor write into the profile."""
    from subprocess import Popen, TimeoutExpired

    command = arguments.command
    try:
        child = Popen(command, close_fds=False, stdout=sys.stderr if arguments.output == "-" else None)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        yield child
    finally:
        # It may be exiting already, or have had the same Ctrl-C as we did.
        with suppress(TimeoutExpired):
            if status := child.wait(_GRACE_SECONDS if signals or not has_memory(child.pid) else 0):
                say(
                    f"{command[0]} "
                    + (f"exited with {status}" if status > 0 else f"died of signal {-status}")
                )
        for end in child.terminate, child.kill:
            with suppress(TimeoutExpired, PermissionError):
                end()
                child.wait(_GRACE_SECONDS)


def _sample_maker(arguments: argparse.Namespace, format: Format) -> Callable[[TakenStack], Sample]:
    event, period = "wall-clock" if arguments.wall else "cpu-clock", round(1e9 / arguments.rate)
    shows_lines = arguments.lines or format.name not in ("folded", "script")
    is_folded_away = lru_cache(maxsize=1 << 14)(is_interpreter)

    @lru_cache(maxsize=2048)  # equal samples share their Stack
    def frames_of(stack: Stack) -> list[Frame]:
        frames = stack.frames
        if not arguments.interpreter_frames and any(is_python_function(f.function) for f in frames):
            frames = [f for f in frames if not is_folded_away(f.function, f.module)]
        if shows_lines:
            return frames
        return [f._replace(file=None, line=None) if f.via == "interpreter" else f for f in frames]

    def to_sample(taken: TakenStack) -> Sample:
        stack, time, pid, tid, arch, names = taken
        return Sample(names.get(tid), pid, tid, time, None, event, period, arch, stack.end, frames_of(stack))

    return to_sample


def _warnings(arguments: argparse.Namespace, recorder: Recorder | None) -> Iterator[str]:
    if not recorder or not (recorder.stacks or arguments.wall):
        yield (
            "no thread was caught running; "
            + ("the command ended at once" if not recorder else "--wall samples sleeping threads too")
            + ("" if not recorder or arguments.subprocesses else ", and --subprocesses its children")
        )
    if not recorder:
        return
    share = recorder.missed_ticks / (recorder.ticks + recorder.missed_ticks)
    if share > _TOLERATED_SHARE and recorder.missed_ticks > _TOLERATED_SECONDS * arguments.rate:
        yield (
            f"could not keep the rate: took {arguments.rate * (1 - share):.0f} samples a second of the "
            f"{arguments.rate:g} asked for, so times are too low; lower --rate"
        )
    for problem, count in recorder.python_problems.most_common(_MOST_WARNINGS):
        yield f"Python frames are missing from {count} of {recorder.stacks} samples: {problem}"
    yield from recorder.errors[:_MOST_WARNINGS]
