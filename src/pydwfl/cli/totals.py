"""The closing summary of several recordings, as short as that of one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pydwfl.cli import summary as report
from pydwfl.perf.summary import FileUse, Summary

_MOST_ADVICE = 5


def closing_lines(summaries: Sequence[Summary], given: int) -> Iterator[str]:
    """`given` counts the files that failed too."""
    if given == 1:
        return report.closing_lines(summaries[0])
    ends: Counter[str] = Counter()
    advice: Counter[str] = Counter()
    files: dict[tuple[str, str | None, str], FileUse] = {}
    for summary in summaries:
        ends.update(summary.ends)
        advice.update(summary.advice)
        for use in summary.files:
            key = use.path, use.build_id, use.status
            files[key] = use.plus(files.get(key))
    name = f"{given} recordings" if len(summaries) == given else f"{len(summaries)} of {given} recordings"
    return report.closing_lines(
        Summary(
            name,
            ends,
            sorted(files.values(), key=lambda use: (-use.stacks_cut, use.path)),
            sum(summary.lost for summary in summaries),
            [],
            [
                text if count == len(summaries) else f"in {report.counted(count, 'recording')}: {text}"
                for text, count in advice.most_common(_MOST_ADVICE)
            ],
        )
    )
