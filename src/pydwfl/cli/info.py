"""Says what a recording holds, which files it needs, and why its stacks end."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import Any

from pydwfl.cli import options
from pydwfl.cli.console import reading_progress
from pydwfl.cli.signals import read_pipes_to_the_end
from pydwfl.cli.summary import describe_ends, describe_file, describe_gap
from pydwfl.output.destination import destination
from pydwfl.output.formats import ADDRESSES_ONLY
from pydwfl.output.text import printable
from pydwfl.perf.format.passed_over import passed_over
from pydwfl.perf.gaps import find_gaps
from pydwfl.perf.recording import Opener, Recording
from pydwfl.perf.selection import OFF_CPU
from pydwfl.perf.summary import FileUse, Summary

_MOST_PROCESSES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help='default perf.data; "-" is standard input')
    parser.add_argument("-i", "--input", metavar="FILE", help="the FILE, as perf has it")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_recording_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    keywords: dict[str, Any] = {**options.recording_keywords(arguments), **ADDRESSES_ONLY}
    file = arguments.file or arguments.input or "perf.data"
    read_pipes_to_the_end([file])
    with Opener(**keywords).open(file) as recording:
        with reading_progress(recording, wanted=True):
            facts = _read_facts(recording, arguments.off_cpu)
        facts["gaps"] = [
            gap._asdict() | {"frames": frames, "leaves": leaves}
            for gap, frames, leaves in find_gaps(recording.batcher, in_dwarf=True).shares()
        ]
        summary, unreached = recording.summary, recording.unreached_files()
    if arguments.json:
        files = [_file_json(use, True) for use in summary.files] + [
            _file_json(use, False) for use in unreached
        ]
        outcome = {"samples": summary.samples, "ends": summary.ends, "lost": summary.lost, "files": files}
        text = json.dumps(facts | outcome | {"damage": summary.damage, "advice": summary.advice}, indent=2)
    else:
        text = "\n".join(map(printable, _lines(facts, summary, unreached)))
    with destination(None) as out:
        out.write(f"{text}\n".encode())
    return 0


def _read_facts(recording: Recording, off_cpu: bool) -> dict[str, Any]:
    stream = recording.stream
    by_event: Counter[int | str] = Counter()
    by_process: Counter[tuple[int | None, str | None, str | None]] = Counter()
    times: list[int] = []
    for batch in recording.batches():
        for number, count in Counter(batch.column("thread")).items():
            thread = batch.threads[number]
            by_event[OFF_CPU if thread.event == OFF_CPU else thread.event_index] += count
            by_process[thread.pid, thread.comm, thread.arch] += count
        times += compress(batch.column("time"), batch.column("has_time"))
        times = [min(times), max(times)] if times else []
    return {
        "file": printable(stream.name),
        "form": stream.form,
        "machine": stream.machine,
        "byte_order": stream.byte_order,
        "arches": sorted({arch for _, _, arch in by_process if arch}),
        "hostname": stream.hostname,
        "kernel": stream.kernel_release,
        "perf": stream.perf_version,
        "command": stream.command_line,
        "time": times or None,
        "events": [
            {"name": event.name, "samples": by_event[index], "stack_size": event.user_stack_size}
            for index, event in enumerate(stream.events)
        ]
        + [{"name": OFF_CPU, "samples": by_event[OFF_CPU], "stack_size": 0}] * off_cpu,
        "passed_over": passed_over(stream, off_cpu),
        "processes": [
            {"pid": pid, "comm": comm, "arch": arch, "samples": count}
            for (pid, comm, arch), count in by_process.most_common()
        ],
    }


def _file_json(use: FileUse, reached: bool) -> dict[str, Any]:
    return {
        "path": use.path,
        "build_id": use.build_id,
        "status": use.status,
        "found_at": use.found_at,
        "reached": reached,
        "stacks_cut": use.stacks_cut,
        "tried": [{"place": printable(place), "problem": problem} for place, problem in use.tried],
    }


def _lines(facts: dict[str, Any], summary: Summary, unreached: list[FileUse]) -> Iterator[str]:
    times = facts["time"]
    overview = {
        "File": f"{facts['file']} ({facts['form']}, {facts['byte_order']}-endian)",
        "Machine": ", ".join(filter(None, [facts["machine"], facts["hostname"], facts["kernel"]])),
        "perf": facts["perf"],
        "Command": " ".join(facts["command"] or ()),
        "Time": times
        and f"{times[0] / 1e9:.6f} to {times[1] / 1e9:.6f} ({(times[1] - times[0]) / 1e9:.3f} s)",
        "Stacks": describe_ends(summary),
    }
    yield from (f"{label:9}{text}" for label, text in overview.items() if text)
    processes = facts["processes"]
    sections = {
        "Events": [
            f"{e['samples']:8} {e['name']}"
            + (f", {e['stack_size']} bytes of stack" if e["stack_size"] else "")
            for e in facts["events"]
        ],
        "Records passed over": [f"{count:8} {name}" for name, count in facts["passed_over"].items()],
        "Processes": [
            f"{p['samples']:8} {p['comm'] or '[unknown]'}, pid {p['pid']}, {p['arch'] or 'unknown CPU'}"
            for p in processes[:_MOST_PROCESSES]
        ]
        + [f"{'':8} and {len(processes) - _MOST_PROCESSES} more"] * (len(processes) > _MOST_PROCESSES),
        "Files that stacks reached": [f"  {use.status:11} {describe_file(use)}" for use in summary.files],
        "Other mapped files": [f"  {use.status:11} {describe_file(use, 0)}" for use in unreached],
        "Debug information": [
            f"  {describe_gap(g['lacks'], g['frames'], g['leaves'], g['path'], g['remedy'])}"
            for g in facts["gaps"]
        ],
        "Damage": [f"  {text}" for text in summary.damage],
        "What to do": [f"  {text}" for text in summary.advice],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *lines)
