"""What became of a recording's stacks, and what would make the short ones whole."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from pydwfl import arch
from pydwfl.binaries.files.lookup import OVERWRITTEN
from pydwfl.binaries.files.search_path import SearchPath
from pydwfl.binaries.files.trees import HOST
from pydwfl.libdw.library import too_old_for
from pydwfl.native.records.constants import RecordType
from pydwfl.native.unwind.sites import ENDS
from pydwfl.perf.advice import Advisor, first_few
from pydwfl.perf.batcher import Batcher
from pydwfl.perf.causes import causes_of
from pydwfl.perf.findings import FileUse as FileUse
from pydwfl.perf.findings import Findings, file_use, findings_of, joined
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.gaps import Gaps, find_gaps
from pydwfl.perf.host import HostFiles
from pydwfl.perf.selection import HOW_TO_RECORD_SWITCHES, OFF_CPU, Selection
from pydwfl.unwind.modules import is_anonymous

_MOST_SWITCHES = 0.95  # a few always lack a sample, such as those under way when recording starts


class Summary(NamedTuple):
    name: str
    ends: dict[str, int]
    """The number of samples for each `end` that occurred."""
    files: list[FileUse]
    """Those that stacks reached."""
    lost: int
    """Samples and other records that the kernel dropped."""
    damage: list[str]
    advice: list[str]
    gaps: Gaps

    @property
    def samples(self) -> int:
        return sum(self.ends.values())


def summarise(
    stream: RecordStream, batcher: Batcher, selection: Selection, earlier: Sequence[Findings] = ()
) -> Summary:
    """`earlier` are the findings in the shares of the samples that other processes took."""
    walker, system = batcher.walker, batcher.system
    findings = reduce(joined, [*earlier, findings_of(batcher)])
    ends: dict[str, int] = {end: findings.ends[end] for end in ENDS if findings.ends[end]}
    files = _needed_files(findings)
    advisor = Advisor(stream, ends, causes_of(batcher), [use.path for use in files])
    map_timeouts = batcher.loop.native.map_timeouts
    advice = [
        *_advice_on_cpus(stream, batcher, ends),
        *_advice_on_recording(stream, batcher, ends, selection),
        *_advice_on_switches(stream, batcher, ends, selection),
        *_advice_on_files(findings, files, walker.finder.search_path),
        *advisor.on_ends(walker.max_stack, is_unmapped_explained=bool(map_timeouts or system.lost)),
        *_advice_on_identity(stream, system.host, findings.unconfirmed, files, advisor),
        *findings.search_notes,
        *findings.jit.notes(advisor.for_missing_map()),
        *findings.kernel.notes(),
    ]
    if map_timeouts:
        advice.append(
            f"perf ran out of time listing the mappings of {map_timeouts} of the running processes, so "
            "stacks in them may end as unmapped: record with a longer --proc-map-timeout, such as 5000."
        )
    if system.lost:
        advice.append(
            f"The kernel dropped {system.lost} records, which can hide mappings too: "
            "record with a lower -F or a larger -m."
        )
    gaps = find_gaps(batcher, in_dwarf=walker.namer.inline or walker.namer.lines)
    damage = [*stream.damage, *_overwritten(findings)]
    return Summary(stream.name, ends, files, system.lost, damage, advice, gaps)


def _overwritten(findings: Findings) -> list[str]:
    return [
        f"{path} was {OVERWRITTEN}, so stacks through it may be short, unnamed or wrong; "
        "put the recorded build back, and run this again"
        for path in dict.fromkeys(findings.overwritten)
    ]


def unreached_files(batcher: Batcher) -> list[FileUse]:
    walker = batcher.walker
    reached = {module.file_request for module in walker.sites.modules}
    arches = tuple(batcher.threads.arches) or arch.every()
    return [
        file_use(request, walker.finder.find(request, arches), 0)
        for request in batcher.system.tasks.file_requests
        if request not in reached and not is_anonymous(request) and request.path not in arch.KERNEL_PAGES
    ]


def _needed_files(findings: Findings) -> list[FileUse]:
    # A missing vDSO is not worth reporting if every stack got past it.
    needed = [
        use
        for use in findings.files.values()
        if use.stacks_cut or not use.is_absent or use.path not in arch.KERNEL_PAGES
    ]
    return sorted(needed, key=lambda use: (-use.stacks_cut, use.path))


def _advice_on_identity(
    stream: RecordStream, host: HostFiles, unconfirmed: list[str], files: list[FileUse], advisor: Advisor
) -> list[str]:
    advice = []
    for_ids = (
        "link with -Wl,--build-id" if advisor.was_passed("--buildid-mmap") else "record with --buildid-mmap"
    )
    if unconfirmed:
        advice.append(
            f"This was recorded on {stream.hostname or 'an unknown host'} with no build id for "
            f"{first_few(unconfirmed)}, so this host's own were used unchecked: if they may differ, "
            f"pass --symfs, or {for_ids}."
        )
    if paths := [use.path for use in files if host.is_ambiguous(use.path)]:
        advice.append(
            f"Several files ran as {first_few(list(dict.fromkeys(paths)))}, and the recording does not "
            f"identify each, so frames in them may be missing or wrong: {for_ids}."
        )
    return advice


def _advice_on_cpus(stream: RecordStream, batcher: Batcher, ends: dict[str, int]) -> list[str]:
    if not any(event.user_stack_size for event in stream.events):
        return []
    if ends and not batcher.threads.arches:
        return [f"pydwfl cannot unwind this recording's CPU ({stream.machine or 'not recorded'})."]
    return [
        f"{text[0].upper()}{text[1:]}." for text in filter(None, map(too_old_for, batcher.threads.arches))
    ]


def _advice_on_switches(
    stream: RecordStream, batcher: Batcher, ends: dict[str, int], selection: Selection
) -> list[str]:
    counts, off_cpu = stream.queue.progress.scanned_by_type, batcher.loop.off_cpu
    has_switches = counts[RecordType.SWITCH] or counts[RecordType.SWITCH_CPU_WIDE]
    if not selection.off_cpu:
        can_weigh = ends and has_switches and any(event.layout.samples_switches for event in stream.events)
        return (
            ["Each context switch weighs the same here: --off-cpu weighs them by time."] if can_weigh else []
        )
    if off_cpu.sampled_switches < _MOST_SWITCHES * off_cpu.switches:
        return [
            f"Only {off_cpu.sampled_switches} of {off_cpu.switches} context switches have a sample, "
            f"so the off-cpu times are too low: {HOW_TO_RECORD_SWITCHES}, and without :u."
        ]
    if not has_switches or not (batcher.loop.native.off_cpu_samples or selection.is_active):
        return [f"There is no off-cpu time, which needs switch records and stacks: {HOW_TO_RECORD_SWITCHES}."]
    return []


def _advice_on_recording(
    stream: RecordStream, batcher: Batcher, ends: dict[str, int], selection: Selection
) -> list[str]:
    loop = batcher.loop.native
    if loop.has_sampled and not loop.has_sampled_in_time:
        first, last = loop.first_time / 1e9, loop.last_time / 1e9
        return [
            f"No sample matches the time range. The samples run from {first:.6f} to {last:.6f}, "
            f"or from +0 to +{last - first:.6f}."
        ]
    if not loop.has_sampled and stream.queue.progress.scanned_by_type[RecordType.AUXTRACE]:
        return ["This is a hardware trace, which has no stacks: record -e cycles with --call-graph dwarf."]
    if not ends and selection.is_active:
        events = ", ".join([event.name for event in stream.events] + [OFF_CPU] * selection.off_cpu)
        return [f"No sample matches the filters. The events are: {events}."]
    if not ends:
        return ["There are no samples: record for longer, or with a higher -F."]
    if set(ends) == {"no-user-stack"} and not any(event.user_stack_size for event in stream.events):
        return ["No user stacks were recorded, only where each sample fell: record with --call-graph dwarf."]
    return []


def _for_absent_files(search_path: SearchPath) -> str:
    symfs = "Give the recorded machine's files with --symfs ROOT"
    if search_path.root is not HOST:
        symfs = "The root given as --symfs lacks those builds: add them at their recorded paths"
    search = (
        "add them to a tree that is searched" if search_path.searches else "give a build tree with --search"
    )
    bundle = "" if search_path.bundle else "; or run `pydwfl archive` on that machine, and read its bundle"
    return f"{symfs}, or {search}{bundle}."


def _advice_on_files(findings: Findings, files: list[FileUse], search_path: SearchPath) -> list[str]:
    absent = [use.path for use in files if use.is_absent]
    advice = [_for_absent_files(search_path)] if set(absent) - arch.KERNEL_PAGES else []
    if "[vdso]" in absent:
        has_id = any(use.path == "[vdso]" and use.build_id for use in files)
        advice.append(
            "The vDSO is part of the recorded kernel: run `pydwfl archive` under it, and read the bundle"
            + ("; or pass that machine's ~/.debug as --buildid-dir." if has_id else ".")
        )
    if memfd := next(iter(findings.cutting_memfds), None):
        advice.append(
            f"Code ran from {memfd}. If that is a library, pass its folder as --search; "
            "unless you record with --buildid-mmap, its file must have the memfd's name."
        )
    return advice
