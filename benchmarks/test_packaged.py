"""How whole and how well named the stacks of packaged programs are, beside perf's and samply's."""

from itertools import chain

import pytest

from benchmarks import stacks
from benchmarks.packaged import RECORDINGS
from benchmarks.perf_file import PerfFile
from benchmarks.report import OURS, Goal


def judged(samples):
    return list(map(stacks.without_false_callers, samples))


@pytest.mark.parametrize("name", RECORDINGS)
def test_no_tool_has_more(name, report, scratch):
    recording = RECORDINGS[name]()
    tools = {
        OURS: judged(stacks.of_pydwfl(recording)),
        "perf": judged(stacks.of_perf(recording)),
        "samply": judged(stacks.of_samply(recording, scratch)),
    }
    samples = PerfFile(recording).count_samples()
    assert {len(each) for each in tools.values()} == {samples}
    # All are judged on the same frames, or a tool that gave up at the first hard one would name the most.
    frames = sum(max(map(len, sample)) for sample in zip(*tools.values(), strict=True))
    named = {tool: 100 * sum(map(stacks.is_named, chain(*each))) / frames for tool, each in tools.items()}
    tools["--stitch"] = judged(stacks.of_pydwfl(recording, stitch=True))
    rooted = {tool: 100 * sum(map(stacks.reaches_root, each)) / samples for tool, each in tools.items()}

    figures = {"root": rooted, "named": named}
    report.shares[name] = {f"{what}: {tool}": n for what, row in figures.items() for tool, n in row.items()}
    report.require(
        *(
            Goal(f"{name}, {what}: points ahead", row[OURS] - max(row["perf"], row["samply"]), at_least=0)
            for what, row in figures.items()
        )
    )
