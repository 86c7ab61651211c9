"""What would complete the stacks that were cut short. A remedy is given only where it would change enough."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pydwfl.perf.causes import Causes
from pydwfl.perf.format.stream import RecordStream
from pydwfl.tables import cached_property
from pydwfl.unwind.walker import LARGEST_MAX_STACK

_LEAST_SHARE = 0.01  # of the samples
_LEAST_UNMAPPED = 0.05  # short processes have many samples inside execve
_LARGEST_COPY = 65528


class _JitAdvice:
    def __init__(self, file: str, for_callers: str, for_names: str, writes_map: str) -> None:
        self.file = file
        """Matches the name of a file that holds the runtime."""
        self.for_callers, self.for_names = for_callers, for_names
        self.writes_map = writes_map
        """Matches any flag that makes the runtime write a perf map or jitdump."""


_RUNTIMES = {
    "java": _JitAdvice(
        r"libjvm\.so",
        "-XX:+PreserveFramePointer",
        "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        r"\+DumpPerfMapAtExit",
    ),
    "node": _JitAdvice(
        r"node(js)?$|libnode\.so",
        "--perf-prof --perf-prof-unwinding-info",
        "--perf-basic-prof --interpreted-frames-native-stack",
        r"--perf[-_](basic[-_])?prof",
    ),
}


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


class Advisor:
    """Its sentences have no counts, so that those of many recordings can be merged."""

    def __init__(
        self, stream: RecordStream, ends: Mapping[str, int], causes: Causes, paths: list[str]
    ) -> None:
        """`paths` are the files that stacks reached."""
        self._ends, self._causes = ends, causes
        self._copy = max((event.user_stack_size for event in stream.events), default=0)
        self._command = " ".join(stream.command_line or ())
        self._paths = paths

    @cached_property
    def _runtimes(self) -> dict[str, _JitAdvice]:
        names = list(map(os.path.basename, self._paths))
        return {
            name: runtime
            for name, runtime in _RUNTIMES.items()
            if any(re.match(runtime.file, file) for file in names)
        }

    def was_passed(self, flag: str) -> bool:
        """To perf, or to the command that it ran."""
        return flag in self._command

    def on_ends(self, max_stack: int, is_unmapped_explained: bool) -> Iterator[str]:
        if "stitched" in self._ends:  # a graph draws them among the complete ones
            yield "The outer frames of stitched stacks are inferred from other samples, and may be wrong."
        if self._is_common("truncated"):
            yield from self._on_truncated()
        if self._is_common("other-stack"):
            yield (
                "Stacks ending as other-stack have callers on another stack, and perf copies only one, "
                "whatever its size: sample with `pydwfl record` to see them."
            )
        yield from self._on_places()
        if self._is_common("unmapped", _LEAST_UNMAPPED) and not is_unmapped_explained:
            yield (
                "Stacks ending as unmapped met an address in no recorded mapping, as they do inside execve, "
                "or if the recording has lost its mmap records."
            )
        if self._is_common("skid"):
            yield (
                "Stacks ending as skid have no callers, because a precise event's registers are from after "
                "its instruction: name an event without :p or :P, as with -e cycles."
            )
        if self._is_common("max-stack") and max_stack < LARGEST_MAX_STACK:
            yield f"Stacks were cut at {max_stack} frames: raise --max-stack."

    def for_missing_map(self) -> str | None:
        """How to come by a JIT's perf map; None if it would hardly name anything."""
        if not self._matters(self._causes.unnamed_generated):
            return None
        runtimes = self._runtimes.items()
        if re.search(
            "|".join([r"-X ?perf", *(runtime.writes_map for _, runtime in runtimes)]), self._command
        ):
            return "copy it from the recorded machine, to beside the recording"
        ways = " or ".join(f"run {name} with {runtime.for_names}" for name, runtime in runtimes)
        return f"{ways or 'have the JIT write a perf map or jitdump'}, and copy it beside the recording"

    def _is_common(self, end: str, share: float = _LEAST_SHARE) -> bool:
        return self._ends.get(end, 0) >= max(share * sum(self._ends.values()), 1)

    def _matters(self, stacks: float) -> bool:
        return stacks > 0 and stacks >= _LEAST_SHARE * self._causes.samples

    def _on_truncated(self) -> Iterator[str]:
        causes = self._causes
        remedies = []
        if self._matters(causes.would_stitch):
            how_many = "most" if 2 * causes.would_stitch > causes.truncated else "some"
            remedies.append(f"pass --stitch, which completes {how_many} of them from other samples")
        in_reach = {need: n for need, n in causes.needs.items() if need <= _LARGEST_COPY + 8}
        too_deep = causes.needs.total() - sum(in_reach.values())
        if self._copy >= _LARGEST_COPY:
            too_deep = causes.needs.total()
        elif self._matters(sum(in_reach.values())):
            # A need is only a lower limit, so leave room above the largest that is common.
            need = max((need for need, stacks in in_reach.items() if self._matters(stacks)), default=0)
            size = max(4 * self._copy, 8192)
            size = min(size if need <= size else _LARGEST_COPY, _LARGEST_COPY)
            remedies.append(f"record with --call-graph dwarf,{size}")
        if remedies:
            yield f"Stacks were cut at {self._copy} bytes: {'; or '.join(remedies)}."
        if self._matters(too_deep):
            yield "Stacks outgrew the most that perf can copy: use frame pointers and --call-graph fp."
        if self._matters(causes.short_copies):
            yield (
                "Stacks were cut at a page that was not in memory, as in a page fault or a large unused "
                "buffer, so a larger copy would not help those."
            )

    def _on_places(self) -> Iterator[str]:
        """The commonest cause first."""
        totals = Counter[str]()
        for (cause, _, _), stacks in self._causes.places.items():
            totals[cause] += stacks
        for cause, stacks in totals.most_common():
            if self._matters(stacks):
                yield self._on_cause(cause)

    def _on_cause(self, cause: str) -> str:
        places = [place[1:] for place, _ in self._causes.places.most_common() if place[0] == cause]
        where = first_few([f"{function} in {path}" if function else path for path, function in places])
        if cause == "generated":
            return f"Stacks ended in code generated at run time: {self._for_generated()}."
        if cause == "no-tables":
            return (
                f"Some code has no unwind information ({first_few(list(dict(places)))}): "
                "build with -fasynchronous-unwind-tables, or provide its debug file."
            )
        if cause == "no-entry":
            return (
                f"The unwind tables do not cover {where}, as is usual for assembly and for parts built "
                "separately: only tables for that code would help, and no flag of perf."
            )
        if cause == "switch":
            return f"Stacks ended while switching to another stack, in {where}: no flag helps."
        if self.was_passed("--user-regs"):
            return f"Stacks ended as bad-frame in {where}: record without --user-regs, so that all are kept."
        return (
            f"Stacks ended as bad-frame in {where}. The unwind table is wrong there, as it often is for "
            "assembly, or the stack is corrupt: no flag helps."
        )

    def _for_generated(self) -> str:
        ways = [
            f"run {name} with {runtime.for_callers}"
            for name, runtime in self._runtimes.items()
            if not self.was_passed(runtime.for_callers.split()[-1])
        ]
        if ways or self._runtimes:
            return " or ".join(ways) or "its stubs and prologues keep no frame, and no further flag helps"
        if re.search(r"-X ?perf", self._command):
            return "CPython's trampolines need its perf map or jitdump"
        return "have the JIT keep frame pointers or write a jitdump; CPython needs only its perf map"
