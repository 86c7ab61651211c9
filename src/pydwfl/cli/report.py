"""Says where the samples of perf.data files fall: what is hot, who calls it, and what has changed."""

import argparse
import difflib
import json
import shutil
from collections.abc import Iterator

from pydwfl.cli import options
from pydwfl.cli.console import say
from pydwfl.cli.inputs import Inputs, add_base_flag, add_file_arguments, add_worker_flags
from pydwfl.cli.summary import conclude
from pydwfl.errors import InputError, UsageError, checked_integer
from pydwfl.output.destination import destination, refuse_to_overwrite
from pydwfl.output.functions import shown_events
from pydwfl.output.report import SORTS, Link, Neighbourhood, Report, Row, Subject
from pydwfl.output.report_text import ReportText
from pydwfl.output.short_names import short_name
from pydwfl.perf.selection import OFF_CPU

_ROWS_SHOWN, _MATCHES_SHOWN, _PIPE_WIDTH = 20, 5, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [FILE ...]"
    add_file_arguments(parser)
    add = parser.add_argument
    add("--sort", choices=SORTS, default=SORTS[0], help="what a row stands for (%(default)s)")
    add("--callers", metavar="NAME", help="show the callers and callees of this function")
    add_base_flag(parser, "show what grew and what shrank since this recording")
    add("--limit", metavar="N", type=int, help=f"most rows; 0 is all ({_ROWS_SHOWN}, or all with --json)")
    add("--json", action="store_true", help="print one JSON object, for one event")
    add("--interpreter-frames", action="store_true", help="let Python's interpreter keep its own time")
    add("-o", "--output", metavar="FILE", help="default: standard output")
    options.add_summary_flags(parser)
    options.add_recording_flags(parser)
    add_worker_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    inputs = Inputs(arguments)
    if arguments.callers is not None and arguments.sort != "function":
        raise UsageError(f"--callers shows functions, and cannot go with --sort {arguments.sort}")
    if arguments.limit is None:
        arguments.limit = 0 if arguments.json else _ROWS_SHOWN
    limit = checked_integer("--limit", arguments.limit, 0, 1 << 32) or None
    keywords = options.recording_keywords(arguments) | {"by_function": True}
    keywords["lines"] = arguments.sort == "line"
    refuse_to_overwrite(arguments.output, [*inputs.all_files, arguments.kallsyms, arguments.vmlinux])

    with destination(arguments.output) as out:
        profile, summaries = inputs.read_profile(keywords, shows_progress=not arguments.quiet)
        base, base_summaries = inputs.read_base(profile, keywords, shows_progress=not arguments.quiet)
        events = shown_events(profile, base)
        if arguments.json and events[1:] and not arguments.quiet:
            say(f"the report is on {events[0]}; choose among {', '.join(events)} with --event")
        if arguments.json:
            events = events[:1] or [""]
        # Every wait ends in the scheduler, by ways that would fill an overview.
        is_overview = arguments.callers is None and not arguments.json
        # JSON keeps the weights that perf reports.
        folds = not (arguments.json or arguments.interpreter_frames)
        reports = [
            Report(
                profile, event, arguments.sort, base and base.profile, is_overview and event == OFF_CPU, folds
            )
            for event in events
        ]
        found = _find(reports, arguments.callers)
        if arguments.json:
            text = json.dumps(_json(reports[0], found[0] if found else None, limit), indent=2) + "\n"
        else:
            text = "\n".join(_texts(reports, found, limit))
        out.write(text.encode())
        read = [*summaries, *base_summaries]
        refuse_to_overwrite(arguments.output, {use.found_at for summary in read for use in summary.files})
    return conclude(
        summaries, len(inputs.files), base=base_summaries, quiet=arguments.quiet, strict=arguments.strict
    )


def _find(reports: list[Report], name: str | None) -> list[list[Row]] | None:
    """For each report, the functions that --callers names."""
    if name is None:
        return None
    found = [report.find(name) for report in reports]
    if not any(found):
        names = {short_name(row.subject.name) for report in reports for row in report.rows()}
        close = " or ".join(difflib.get_close_matches(name, names))
        hint = f"did you mean {close}?" if close else "`pydwfl report --limit 0` lists those that were"
        raise InputError(f"no function named {name} was sampled; {hint}")
    return found


def _texts(reports: list[Report], found: list[list[Row]] | None, limit: int | None) -> Iterator[str]:
    for number, report in enumerate(reports):
        text = ReportText(report, shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns, limit)
        if found is None:
            lines = text.overview()
        else:
            shown = found[number][: limit and _MATCHES_SHOWN]
            lines = text.neighbourhoods(report.neighbourhoods(shown), len(found[number]) - len(shown))
        yield "".join(f"{line}\n" for line in lines)


def _json(report: Report, found: list[Row] | None, limit: int | None) -> dict[str, object]:
    def of_row(row: Row | Link) -> dict[str, object]:
        weights = row._asdict()
        subject: Subject = weights.pop("subject")
        names = {
            key: name for key, name in subject._asdict().items() if key != "function" or report.sort == "line"
        }
        return names | {
            key: n for key, n in weights.items() if report.has_base or not key.startswith("base_")
        }

    def of_neighbourhood(around: Neighbourhood) -> dict[str, object]:
        callers, callees = (list(map(of_row, links[:limit])) for links in (around.callers, around.callees))
        return of_row(around.row) | {"callers": callers, "callees": callees}

    if found is None:
        rows = list(map(of_row, report.rows()[:limit]))
    else:
        found = sorted(found, key=lambda row: -row.self)[:limit]
        rows = list(map(of_neighbourhood, report.neighbourhoods(found)))
    now, base = report.tally, report.base
    totals = {"event": report.event or None, "samples": now.samples, "period": now.period}
    base_totals = {"base_samples": base.samples, "base_period": base.period} if report.has_base else {}
    return {**totals, **base_totals, "incomplete": now.incomplete.total(), "rows": rows}
