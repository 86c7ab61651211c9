"""The closing summary."""

from collections.abc import Iterable, Iterator, Sequence

from pydwfl.cli.messages import say
from pydwfl.perf.summary import FileUse, Summary

_MOST_FILES = 5
_MOST_PLACES = 4
_NOT_STRICT = 3


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_ends(summary: Summary) -> str:
    ends = sorted(summary.ends.items(), key=lambda item: -item[1])
    return (
        counted(summary.samples, "sample")
        + (": " if ends else "")
        + ", ".join(f"{n} {end}" for end, n in ends)
    )


def describe_file(use: FileUse, most_places: int | None = None) -> str:
    text = f"{use.path} ({f'build id {use.build_id}' if use.build_id else 'no build id recorded'})"
    if use.stacks_cut:
        text += f" ended {counted(use.stacks_cut, 'stack')}"
    if use.found_at is not None:
        return text if use.found_at == use.path else f"{text}; at {use.found_at}"
    if most_places == 0:
        return text
    # The places that had a file come first, since they say most.
    attempts = sorted(use.tried, key=lambda attempt: attempt.problem is None)
    places = [f"{place} ({problem})" if problem else place for place, problem in attempts]
    more = len(places) - len(places[:most_places])
    return (
        text
        + (f"; tried {', '.join(places[:most_places])}" if places else "")
        + (f" and {more} more" if more else "")
    )


def closing_lines(summary: Summary) -> Iterator[str]:
    yield f"{summary.name}: {describe_ends(summary)}"
    notable = [use for use in summary.files if use.status != "found"]
    for use in notable[:_MOST_FILES]:
        label = "matched by name and CPU only" if use.status == "found-by-name" else use.status
        yield f"{label}: {describe_file(use, _MOST_PLACES)}"
    if len(notable) > _MOST_FILES:
        yield f"and {len(notable) - _MOST_FILES} more files, which `pydwfl info` lists"
    yield from summary.advice


def conclude(summaries: Sequence[Summary], closing: Iterable[str], *, quiet: bool, strict: bool) -> int:
    """Says what is left to say, and returns the exit status. Damage is told even when `quiet`."""
    for summary in summaries:
        for warning in summary.damage:
            say(f"warning: {summary.name}: {warning}")
    for line in () if quiet else closing:
        say(line)
    return _NOT_STRICT if strict and any(map(_fails_strict, summaries)) else 0


def _fails_strict(summary: Summary) -> bool:
    return bool(summary.damage) or any(use.is_absent for use in summary.files)
