"""Unwinds the samples of perf.data files, recorded on any CPU, and prints or adds up their stacks."""

import argparse
import os
from functools import partial
from typing import Any

from pydwfl.cli import options
from pydwfl.cli.console import warn
from pydwfl.cli.inputs import Inputs, add_base_flag, add_file_arguments, add_worker_flags
from pydwfl.cli.summary import advice_lines, conclude
from pydwfl.errors import UsageError
from pydwfl.output.destination import destination, refuse_to_overwrite
from pydwfl.output.formats import FORMATS, PROFILE_FORMATS, Format, chosen_format
from pydwfl.perf.summary import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [FILE ...]"
    add_file_arguments(parser)
    add = parser.add_argument
    add("--format", choices=FORMATS, help="default: by the suffix of -o, else script")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("-F", "--fields", action="append", default=[], help="for script: such as comm,ip,sym or +pid,+end")
    add("--ns", action="store_true", help="for script: times in nanoseconds")
    add_base_flag(parser, "for flamegraph and svg: colour by the change since this recording")
    options.add_summary_flags(parser)
    options.add_recording_flags(parser)
    add_worker_flags(parser)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    # argparse would take the value in `-F -period` for a flag.
    joined: list[str] = []
    for word in words:
        is_fields = joined[-1:] in (["-F"], ["--fields"])
        joined[len(joined) - is_fields :] = [f"--fields={word}" if is_fields else word]
    return parser.parse_intermixed_args(joined)


def run(arguments: argparse.Namespace) -> int:
    inputs = Inputs(arguments)
    format = chosen_format(arguments.format, arguments.output)
    _check_usage(arguments, inputs, format)
    keywords: dict[str, Any] = {**options.recording_keywords(arguments), **format.keywords}
    field_lists = [*arguments.fields, "+srcline"] if arguments.lines else arguments.fields
    if "field_lists" in format.settings:
        from pydwfl.output.script import parse_fields

        keywords["lines"] = "srcline" in parse_fields(field_lists)
    refuse_to_overwrite(arguments.output, [*inputs.all_files, arguments.kallsyms, arguments.vmlinux])

    with destination(arguments.output) as out:
        if format.is_binary and out.isatty():
            raise UsageError(f"the {format.name} format is not text: name a file with -o")
        write = partial(
            format.write,
            out=out,
            title=_title(inputs.files),
            field_lists=field_lists,
            nanoseconds=arguments.ns,
        )
        base_summaries: list[Summary] = []
        if format.adds_up:
            profile, summaries = inputs.read_profile(keywords, shows_progress=not arguments.quiet)
            base, base_summaries = inputs.read_base(profile, keywords, shows_progress=not arguments.quiet)
            write(profile, base=base, advice=advice_lines(summaries, len(inputs.files)))
        else:
            # A bar would be torn apart by lines that scroll by on the same terminal.
            summaries = inputs.read_each(
                write, keywords, shows_progress=not (arguments.quiet or out.isatty())
            )
        # The binaries are inputs too, but are known only now.
        read = [*summaries, *base_summaries]
        refuse_to_overwrite(arguments.output, {use.found_at for summary in read for use in summary.files})
    return conclude(
        summaries, len(inputs.files), base=base_summaries, quiet=arguments.quiet, strict=arguments.strict
    )


def _check_usage(arguments: argparse.Namespace, inputs: Inputs, format: Format) -> None:
    if (arguments.fields or arguments.ns) and "field_lists" not in format.settings:
        raise UsageError(f"-F and --ns belong to the script format, not to {format.name}")
    if inputs.base is not None and "base" not in format.settings:
        raise UsageError(
            f"--base colours a flame graph, not {format.name}: use -o FILE.html, or `pydwfl report`"
        )
    if format.adds_up:
        return
    if format.is_binary and len(inputs.files) > 1:  # only text can follow on in the same file
        raise UsageError(f"the {format.name} format holds one recording: convert the files one at a time")
    reason = f"workers only merge files, as {', '.join(PROFILE_FORMATS)}; {format.name} prints them in turn"
    if inputs.scheduler:
        raise UsageError(f"--scheduler needs another --format: {reason}")
    if inputs.jobs != 1 and len(inputs.files) > 1:
        warn(f"--jobs has no effect: {reason}")


def _title(files: list[str]) -> str:
    return os.path.basename(os.path.normpath(files[0])) if len(files) == 1 else f"{len(files)} recordings"
