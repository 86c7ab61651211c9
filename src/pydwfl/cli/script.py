"""Runs a Python script written for `perf script -s` on a perf.data recorded on any CPU."""

import argparse
import atexit
import sys

from pydwfl.cli import options
from pydwfl.cli.console import EXIT_FAILURE, reading_progress, warn
from pydwfl.cli.signals import read_pipes_to_the_end
from pydwfl.cli.summary import conclude
from pydwfl.scripting.runner import Script, is_from_script, open_for_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s HANDLER.py [-i FILE] [options] [-- ARGS]"
    add = parser.add_argument
    add("handler", metavar="HANDLER.py", help="defines trace_begin, process_event or trace_end")
    add("words", metavar="ARGS", nargs="*", default=[], help="for the script; put -- before its flags")
    add("-i", "--input", metavar="FILE", default="perf.data", help='default perf.data; "-" is standard input')
    options.add_summary_flags(parser)
    options.add_recording_flags(parser)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:end])
    arguments.words = [*arguments.words, *words[end + 1 :]]
    return arguments


def run(arguments: argparse.Namespace) -> int:
    read_pipes_to_the_end([arguments.input])
    script = Script(arguments.handler)
    # Closes the files that the script leaves open, after its own exit handlers.
    atexit.register(vars(script.module).clear)
    shows_progress = not arguments.quiet and not (sys.stdout and sys.stdout.isatty())
    with open_for_script(arguments.input, **options.recording_keywords(arguments)) as recording:
        try:
            with reading_progress(recording, shows_progress):
                script.run(recording, arguments.words, warn)
        except Exception as error:
            if (isinstance(error, BrokenPipeError) and _output_is_unread()) or not is_from_script(error):
                raise
            sys.excepthook(type(error), error, error.__traceback__)
            return EXIT_FAILURE
        finally:
            _flush_output()
        summary = recording.summary
    return conclude([summary], quiet=arguments.quiet, strict=arguments.strict)


def _flush_output() -> None:
    if sys.stdout and getattr(sys.stdout, "closed", False):  # by the script
        sys.stdout = None
    elif sys.stdout:
        sys.stdout.flush()


def _output_is_unread() -> bool:
    """Whether the reader of standard output has gone. If not, the broken pipe is the script's own."""
    import select

    output = select.poll()
    output.register(1, select.POLLERR | select.POLLHUP)
    return bool(output.poll(0))
