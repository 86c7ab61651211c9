"""Runs a Python script written for `perf script -s` on a perf.data recorded on any CPU."""

import argparse
import atexit
import sys

from pydwfl.cli import options
from pydwfl.cli import summary as report
from pydwfl.cli.messages import say
from pydwfl.cli.progress import progress
from pydwfl.scripting.runner import Script, is_from_script, open_for_script

_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s HANDLER.py [-i FILE] [options] [-- ARGS]"
    add = parser.add_argument
    add("handler", metavar="HANDLER.py", help="defines trace_begin, process_event or trace_end")
    add("words", metavar="ARGS", nargs="*", default=[], help="for the script; put -- before its flags")
    add("-i", "--input", metavar="FILE", default="perf.data", help='default perf.data; "-" is standard input')
    add("--strict", action="store_true", help="exit with 3 if the file is damaged or a binary is not found")
    add("-q", "--quiet", action="store_true", help="no progress bar and no closing summary")
    options.add_recording_flags(parser)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:end])
    arguments.words = [*arguments.words, *words[end + 1 :]]
    return arguments


def run(arguments: argparse.Namespace) -> int:
    script = Script(arguments.handler)
    # Closes the files that the script leaves open, after its own exit handlers.
    atexit.register(vars(script.module).clear)
    shows_progress = not arguments.quiet and not (sys.stdout and sys.stdout.isatty())
    with open_for_script(arguments.input, **options.recording_keywords(arguments)) as recording:
        try:
            with progress(recording.stream.name, recording.stream.size, "B", shows_progress) as update:
                recording.on_progress = update
                script.run(recording, arguments.words, lambda warning: say(f"warning: {warning}"))
        except Exception as error:
            if (isinstance(error, BrokenPipeError) and _reader_has_left()) or not is_from_script(error):
                raise
            sys.excepthook(type(error), error, error.__traceback__)
            return _FAILED
        finally:
            _flush_output()
        summary = recording.summary
    closing = report.closing_lines(summary)
    return report.conclude([summary], closing, quiet=arguments.quiet, strict=arguments.strict)


def _flush_output() -> None:
    if sys.stdout and getattr(sys.stdout, "closed", False):  # by the script
        sys.stdout = None
    elif sys.stdout:
        sys.stdout.flush()


def _reader_has_left() -> bool:
    """Tells a closed standard output from a broken pipe of the script's own."""
    import select

    output = select.poll()
    output.register(1, select.POLLERR | select.POLLHUP)
    return bool(output.poll(0))
