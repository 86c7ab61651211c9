"""Unwinds the samples of perf.data files, recorded on any CPU, and prints or adds up their stacks."""

import argparse
import os
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from typing import Any, BinaryIO

from pydwfl.cli import options, totals
from pydwfl.cli import summary as report
from pydwfl.cli.messages import say
from pydwfl.cli.progress import progress
from pydwfl.errors import InputError, UsageError, checked_integer
from pydwfl.fleet import MOST_JOBS, profile_files
from pydwfl.fleet.reader import FileProfiler, FileResult, MergedFiles
from pydwfl.output.destination import destination, refuse_to_overwrite
from pydwfl.output.formats import BINARY_FORMATS, FORMATS, PROFILE_FORMATS, format_for, write_profile_to
from pydwfl.perf.recording import Recording
from pydwfl.profile import Profile

_UNUSABLE = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [FILE ...]"
    add = parser.add_argument
    add("files", metavar="FILE", nargs="*", help='default perf.data; "-" is standard input')
    add("-i", "--input", metavar="FILE", action="append", default=[], help="a FILE, as perf has it")
    add("--format", choices=FORMATS, help="default: by the suffix of -o, else script")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("-F", "--fields", action="append", default=[], help="for script: such as comm,ip,sym or +pid,+end")
    add("--ns", action="store_true", help="for script: times in nanoseconds")
    add("--strict", action="store_true", help="exit with 3 if a file is damaged or a binary is not found")
    add("-q", "--quiet", action="store_true", help="no progress bar and no closing summary")
    options.add_recording_flags(parser)
    add = parser.add_argument_group("merging many files").add_mutually_exclusive_group().add_argument
    add("-j", "--jobs", metavar="N", type=int, help="read them in N processes; 0 is one for each CPU")
    add("--scheduler", metavar="ADDRESS", help="read them on a Dask cluster")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    # argparse would take the value in `-F -period` for a flag.
    joined: list[str] = []
    for word in words:
        is_fields = joined[-1:] in (["-F"], ["--fields"])
        joined[len(joined) - is_fields :] = [f"--fields={word}" if is_fields else word]
    return parser.parse_intermixed_args(joined)


def run(arguments: argparse.Namespace) -> int:
    files = [*arguments.input, *arguments.files] or ["perf.data"]
    format = arguments.format or format_for(arguments.output) or "script"
    _check_usage(arguments, files, format)
    keywords = options.recording_keywords(arguments)
    profiles: list[Profile] = []
    consume = _consumer(arguments, format, keywords, profiles)
    refuse_to_overwrite(arguments.output, [*files, arguments.kallsyms, arguments.vmlinux])

    with destination(arguments.output) as out:
        if format in BINARY_FORMATS and out.isatty():
            raise UsageError(f"the {format} format is not text: name a file with -o")
        if format in PROFILE_FORMATS and (len(files) > 1 or arguments.scheduler):
            merged = _merge(arguments, files, keywords)
            profiles, results = [merged.profile], merged.files
        else:
            # A bar would be torn apart by lines that scroll by on the same terminal.
            shows_progress = not arguments.quiet and (format in PROFILE_FORMATS or not out.isatty())
            results = _read_each(files, keywords, lambda recording: consume(recording, out), shows_progress)
        summaries = [result.summary for result in results if result.summary]
        if not summaries:
            raise InputError(
                results[0].error if len(files) == 1 else f"none of the {len(files)} files could be read"
            )
        if format in PROFILE_FORMATS:
            write_profile_to(out, profiles[0], format, _title(files))
        refuse_to_overwrite(arguments.output, {use.found_at for s in summaries for use in s.files})

    closing = totals.closing_lines(summaries, len(files))
    status = report.conclude(summaries, closing, quiet=arguments.quiet, strict=arguments.strict)
    return _UNUSABLE if len(summaries) < len(files) else status


def _check_usage(arguments: argparse.Namespace, files: list[str], format: str) -> None:
    if (arguments.fields or arguments.ns) and format != "script":
        raise UsageError(f"-F and --ns belong to the script format, not to {format}")
    if format == "perf" and len(files) > 1:
        raise UsageError("the perf format holds one recording: convert the files one at a time")
    if files.count("-") > 1:
        raise UsageError("standard input can be read only once")
    if arguments.jobs is not None:
        checked_integer("--jobs", arguments.jobs, 0, MOST_JOBS)
    if arguments.scheduler == "":
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
    if format not in PROFILE_FORMATS:
        reason = f"workers only merge files, as {', '.join(PROFILE_FORMATS)}; {format} prints them in turn"
        if arguments.scheduler:
            raise UsageError(f"--scheduler needs another --format: {reason}")
        if arguments.jobs not in (None, 1) and len(files) > 1:
            say(f"warning: --jobs has no effect: {reason}")


def _consumer(
    arguments: argparse.Namespace, format: str, keywords: dict[str, Any], profiles: list[Profile]
) -> Callable[[Recording, BinaryIO], None]:
    """What to do with each recording. Adjusts `keywords` to what the format shows."""
    if format == "script":
        from pydwfl.output.script import parse_fields, write_script

        lists = [*arguments.fields, "+srcline"] if arguments.lines else arguments.fields
        keywords.update(lines="srcline" in parse_fields(lists), like_perf=True)
        return lambda recording, out: write_script(recording, out, lists, arguments.ns)
    if format == "jsonl":
        from pydwfl.output.jsonl import write_jsonl

        return write_jsonl
    if format == "perf":
        from pydwfl.output.perf_data import write_perf_data

        keywords.update(inline=False, lines=False, demangle=False)
        return write_perf_data
    keywords.update(by_function=format != "pprof")
    return lambda recording, _: profiles.append(recording.profile())


def _read_each(
    files: list[str], keywords: dict[str, Any], consume: Callable[[Recording], None], shows_progress: bool
) -> list[FileResult]:
    def consume_with_bar(recording: Recording) -> None:
        with progress(recording.stream.name, recording.stream.size, "B", shows_progress) as update:
            recording.on_progress = update
            consume(recording)

    reader, results = FileProfiler(keywords), []
    for file in files:
        results.append(reader.read(file, consume_with_bar))
        _tell_failure(results[-1], files)
    return results


def _merge(arguments: argparse.Namespace, files: list[str], keywords: dict[str, Any]) -> MergedFiles:
    with ExitStack() as resources:
        executor, jobs, done = None, 1 if arguments.jobs is None else arguments.jobs, count(1)
        if arguments.scheduler:
            from pydwfl.fleet.cluster import cluster

            executor = resources.enter_context(cluster(arguments.scheduler, say))
        update = resources.enter_context(progress("recordings", len(files), "file", not arguments.quiet))

        def on_file(result: FileResult) -> None:
            _tell_failure(result, files)
            update(next(done))

        return profile_files(files, executor, jobs=jobs, on_file=on_file, **keywords)


def _tell_failure(result: FileResult, files: list[str]) -> None:
    """Among several files, one that fails costs the others nothing. That of a lone file ends the run."""
    if result.error and len(files) > 1:
        say(result.error)


def _title(files: list[str]) -> str:
    return os.path.basename(os.path.normpath(files[0])) if len(files) == 1 else f"{len(files)} recordings"
