"""The command line.

Each command is an entry in `_COMMANDS` and a module of the same name, with `add_arguments(parser)`,
`run(arguments) -> int` and, if argparse needs help, `parse(parser, words)`. The commands share `options`
(flags), `inputs` (reading recordings), `summary` (the closing summary), `console` (messages) and `signals`.
"""

import argparse
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from pydwfl.cli.console import EXIT_FAILURE, EXIT_USAGE, say
from pydwfl.cli.signals import INTERRUPTED, Stopped, raise_on_signals
from pydwfl.errors import Error, UsageError

_COMMANDS = {
    "unwind": "print or add up the stacks of perf.data files",
    "report": "say which functions are hot, who calls them, and what has changed",
    "info": "say what a recording holds, which files it needs, and why its stacks end",
    "archive": "pack a recording with all that its stacks need, to read it on another machine",
    "script": "run a Python script written for `perf script -s`",
    "stack": "print every thread's stack, of a running process or from a core file",
    "record": "sample a command or a running process, with its Python frames; needs no perf",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        from pydwfl import libdw

        print(f"pydwfl {version('pydwfl')}, libdw {'.'.join(map(str, libdw.version()))}")
        parser.exit()


def _help_formatter(prog: str) -> argparse.HelpFormatter:
    # Left to find the width itself, argparse imports shutil and three compressors on every run.
    return argparse.HelpFormatter(prog, width=((os.isatty(1) and os.get_terminal_size().columns) or 100) - 2)


def _run(words: list[str]) -> int:
    if words and words[0] in _COMMANDS:
        command = import_module(f"pydwfl.cli.{words[0]}")
        parser = argparse.ArgumentParser(
            prog=f"pydwfl {words[0]}",
            description=command.__doc__,
            allow_abbrev=False,
            formatter_class=_help_formatter,
        )
        command.add_arguments(parser)
        parse = getattr(command, "parse", argparse.ArgumentParser.parse_intermixed_args)
        return int(command.run(parse(parser, words[1:])))
    parser = argparse.ArgumentParser(prog="pydwfl", description="Unwind native stacks recorded on any CPU.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the versions of pydwfl and libdw")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    parser.parse_args(words)
    return EXIT_USAGE


def main() -> NoReturn:
    # Nearly all that a run allocates lives to its end, so frequent collections would only cost time.
    gc.set_threshold(200_000, 50, 100)
    # Python ships no translation of argparse's messages, and looking for one imports `locale`.
    vars(argparse)["_"] = str
    raise_on_signals()
    try:
        status = _run(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except Error as error:
        say(str(error))
        status = EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except MemoryError:
        say("out of memory; select fewer samples with --pid, --event or --time")
        status = EXIT_FAILURE
    except BrokenPipeError:
        with suppress(OSError):  # Python would complain about the unwritten rest as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = 0
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Stopped as stopped:
        status = 128 + stopped.number
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
        status = EXIT_FAILURE
    gc.freeze()  # spares the collections at exit
    sys.exit(status)
