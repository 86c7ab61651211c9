"""The records that say nothing of stacks, by the names that `perf report --stats` gives their types."""

from pydwfl.native.records.constants import RecordType
from pydwfl.perf.format.stream import RecordStream

_NAMES = {
    0: "PRIVATE",  # stands for the types from 128 on, such as simpleperf's
    5: "THROTTLE", 6: "UNTHROTTLE", 8: "READ", 11: "AUX", 12: "ITRACE_START", 14: "SWITCH",
    15: "SWITCH_CPU_WIDE", 16: "NAMESPACES", 18: "BPF_EVENT", 19: "CGROUP", 20: "TEXT_POKE",
    21: "AUX_OUTPUT_HW_ID", 69: "ID_INDEX", 70: "AUXTRACE_INFO", 71: "AUXTRACE", 72: "AUXTRACE_ERROR",
    73: "THREAD_MAP", 74: "CPU_MAP", 75: "STAT_CONFIG", 76: "STAT", 77: "STAT_ROUND", 79: "TIME_CONV",
    82: "FINISHED_INIT", 84: "BPF_METADATA",
}  # fmt: skip
_SWITCHES = {RecordType.SWITCH, RecordType.SWITCH_CPU_WIDE}


def passed_over(stream: RecordStream, off_cpu: bool) -> dict[str, int]:
    """How many records of each unused type have been scanned, the commonest first."""
    known = {number for name, number in vars(RecordType).items() if name.isupper()}
    used = known - {RecordType.AUXTRACE} - (set() if off_cpu else _SWITCHES)
    counts = sorted(enumerate(stream.queue.progress.scanned_by_type), key=lambda item: -item[1])
    return {_NAMES.get(kind, f"type {kind}"): count for kind, count in counts if count and kind not in used}
