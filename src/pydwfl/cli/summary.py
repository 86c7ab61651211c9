"""The closing summary of one recording or of many, and the exit status that follows from it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pydwfl.cli.console import EXIT_FAILURE, EXIT_STRICT, say, warn
from pydwfl.perf.gaps import Gaps, add_up
from pydwfl.perf.summary import FileUse, Summary

_MOST_FILES = 5
_MOST_PLACES = 4
_MOST_ADVICE = 5
_MOST_GAPS, _LEAST_GAP = 3, 0.05


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_ends(summary: Summary) -> str:
    ends = sorted(summary.ends.items(), key=lambda item: -item[1])
    return (
        _counted(summary.samples, "sample")
        + (": " if ends else "")
        + ", ".join(f"{n} {end}" for end, n in ends)
    )


def describe_file(use: FileUse, most_places: int | None = None) -> str:
    text = f"{use.path} ({f'build id {use.build_id}' if use.build_id else 'no build id recorded'})"
    if use.stacks_cut:
        text += f" ended {_counted(use.stacks_cut, 'stack')}"
    if use.found_at is not None:
        return text if use.found_at == use.path else f"{text}; at {use.found_at}"
    if most_places == 0:
        return text
    # The places that had a file of that name come first, since why it was rejected says most.
    attempts = sorted(use.tried, key=lambda attempt: attempt.problem is None)
    places = [f"{place} ({problem})" if problem else place for place, problem in attempts]
    more = len(places) - len(places[:most_places])
    return (
        text
        + (f"; tried {', '.join(places[:most_places])}" if places else "")
        + (f" and {more} more" if more else "")
    )


def describe_gap(lacks: str, frames: float, leaves: float, where: str, remedy: str) -> str:
    return f"No {lacks} in {where} ({frames:.0%} of frames, {leaves:.0%} of innermost ones): {remedy}."


def _gap_lines(gaps: Gaps) -> Iterator[str]:
    """A line for each thing that is lacking and its remedy, unless that costs little."""
    groups: dict[tuple[str, str], list[tuple[str, float, float]]] = {}
    for gap, frames, leaves in gaps.shares():
        groups.setdefault((gap.lacks, gap.remedy), []).append((gap.path, frames, leaves))
    for (lacks, remedy), files in groups.items():
        paths, frames_by_file, leaves_by_file = zip(*files, strict=True)
        frames, leaves = sum(frames_by_file), sum(leaves_by_file)
        if max(frames, leaves) >= _LEAST_GAP:
            more = f" and {len(paths) - _MOST_GAPS} more" if paths[_MOST_GAPS:] else ""
            yield describe_gap(lacks, frames, leaves, ", ".join(paths[:_MOST_GAPS]) + more, remedy)


def advice_lines(summaries: Sequence[Summary], file_count: int) -> Iterator[str]:
    """The closing summary after its first line. The flame graph's page shows the same."""
    summary = _combined(summaries, file_count)
    notable = [use for use in summary.files if use.status != "found"]
    for use in notable[:_MOST_FILES]:
        label = "matched by name and CPU only" if use.status == "found-by-name" else use.status
        yield f"{label}: {describe_file(use, _MOST_PLACES)}"
    if len(notable) > _MOST_FILES:
        yield f"and {len(notable) - _MOST_FILES} more files, which `pydwfl info` lists"
    yield from summary.advice
    yield from _gap_lines(summary.gaps)


def _combined(summaries: Sequence[Summary], file_count: int) -> Summary:
    """One summary for several recordings, no longer than that of one."""
    if file_count == 1:
        return summaries[0]
    ends: Counter[str] = Counter()
    advice: Counter[str] = Counter()
    files: dict[tuple[str, str | None, str], FileUse] = {}
    for summary in summaries:
        ends.update(summary.ends)
        advice.update(summary.advice)
        for use in summary.files:
            key = use.path, use.build_id, use.status
            files[key] = use.plus(files.get(key))
    read = len(summaries)
    return Summary(
        name=f"{read} recordings" if read == file_count else f"{read} of {file_count} recordings",
        ends=ends,
        files=sorted(files.values(), key=lambda use: (-use.stacks_cut, use.path)),
        lost=sum(summary.lost for summary in summaries),
        damage=[],
        advice=[
            text if count == read else f"in {_counted(count, 'recording')}: {text}"
            for text, count in advice.most_common(_MOST_ADVICE)
        ],
        gaps=add_up(summary.gaps for summary in summaries),
    )


def conclude(
    summaries: Sequence[Summary],
    file_count: int = 1,
    *,
    base: Sequence[Summary] = (),
    quiet: bool,
    strict: bool,
) -> int:
    """Prints the closing summary, or only the damage when `quiet`, and returns the exit status.

    `file_count` includes the files that could not be read, which have no summary. `base` has that of --base.
    """
    read = [*summaries, *base]
    for summary in read:
        for damage in summary.damage:
            warn(f"{summary.name}: {damage}")
    if not quiet:
        for summary in base:
            _say_closing_lines([summary], 1)
        _say_closing_lines(summaries, file_count)
    if len(summaries) < file_count:
        return EXIT_FAILURE
    return EXIT_STRICT if strict and any(map(_fails_strict, read)) else 0


def _say_closing_lines(summaries: Sequence[Summary], file_count: int) -> None:
    summary = _combined(summaries, file_count)
    say(f"{summary.name}: {describe_ends(summary)}")
    for line in advice_lines(summaries, file_count):
        say(line)


def _fails_strict(summary: Summary) -> bool:
    return bool(summary.damage) or any(use.is_absent for use in summary.files)
