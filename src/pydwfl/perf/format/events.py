"""The events of a recording: what their attributes say, and their names."""

import struct
from array import array

from pydwfl.model import STRUCT_PREFIX, ByteOrder
from pydwfl.native.records.layout import new_layout

SMALLEST_ATTR = 64

UNWOUND_MARK = 1
"""A stack copy size that no kernel accepts, by which `--format perf` marks the events that it rewrote."""

# Bits among an attr's flags.
INHERIT = 1
EXCLUDE_USER = 4
EXCLUDE_KERNEL = 5
EXCLUDE_HYPERVISOR = 6
PRECISE_LOW = 15
PRECISE_HIGH = 16
SAMPLE_ID_ALL = 18
EXCLUDE_HOST = 19
EXCLUDE_GUEST = 20
EXCLUDE_CALLCHAIN_USER = 22
USE_CLOCKID = 25
DEFER_CALLCHAIN = 38
DEFER_OUTPUT = 39

HARDWARE, SOFTWARE, TRACEPOINT, CACHE, RAW, BREAKPOINT = range(6)

_ATTR_FORMAT = "I4xQQQQQ4xIQ8xQQIiQ"
_CLOCK_MONOTONIC = 1
_CONTEXT_SWITCHES, _BPF_OUTPUT = 3, 10

_GENERIC_NAMES = {
    HARDWARE: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults "
    "alignment-faults emulation-faults dummy bpf-output cgroup-switches",
}
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_CACHE_RESULTS = (("loads", "load-misses"), ("stores", "store-misses"), ("prefetches", "prefetch-misses"))


def flag_mask(bit: int, byte_order: ByteOrder) -> int:
    """Where a one-bit C bitfield lies in its 64-bit word: big-endian compilers start from the top."""
    return 1 << (bit if byte_order == "little" else 63 - bit)


class Event:
    """One perf_event_attr, with the ids that mark its records."""

    def __init__(self, attr: bytes, byte_order: ByteOrder) -> None:
        self.attr = attr
        self.byte_order = byte_order
        self.ids = array("Q")
        layout = struct.Struct(STRUCT_PREFIX[byte_order] + _ATTR_FORMAT)
        values: tuple[int, ...] = layout.unpack_from(attr.ljust(layout.size, b"\0"))
        (
            self.type,
            self.config,
            self._period_or_frequency,
            self.sample_type,
            self.read_format,
            self.flags,
            self._breakpoint_type,
            self._breakpoint_address,
            self.branch_sample_type,
            self.user_register_mask,
            self.user_stack_size,
            self._clock,
            self.interrupt_register_mask,
        ) = values
        self.name = self._plain_name() + self._modifiers()
        self.has_recorded_name = False
        self.layout = new_layout()
        self._fill_layout()

    def rename(self, name: str) -> None:
        self.name, self.has_recorded_name = name, True
        self.layout.is_off_cpu = (self.type, self.config, name) == (SOFTWARE, _BPF_OUTPUT, "offcpu-time")
        self.layout.samples_switches |= self.type == TRACEPOINT and name == "sched:sched_switch"

    def has_field(self, field: int) -> bool:
        return bool(self.sample_type >> field & 1)

    def has_flag(self, bit: int) -> bool:
        return bool(self.flags & flag_mask(bit, self.byte_order))

    @property
    def uses_monotonic_clock(self) -> bool:
        return self.has_flag(USE_CLOCKID) and self._clock == _CLOCK_MONOTONIC

    def _fill_layout(self) -> None:
        layout = self.layout
        layout.sample_type = self.sample_type
        layout.read_format = self.read_format
        layout.branch_sample_type = self.branch_sample_type
        layout.user_register_mask = self.user_register_mask
        layout.interrupt_register_mask = self.interrupt_register_mask
        layout.period = self._period_or_frequency
        layout.sample_id_all = self.has_flag(SAMPLE_ID_ALL)
        layout.defers_callchain = self.has_flag(DEFER_CALLCHAIN)
        layout.samples_switches = (self.type, self.config) == (SOFTWARE, _CONTEXT_SWITCHES)
        layout.callers_are_one_less = self.user_stack_size == UNWOUND_MARK

    def _plain_name(self) -> str:
        # On hybrid CPUs the upper half of a generic event's config is its PMU.
        number = self.config & 0xFFFFFFFF
        names = _GENERIC_NAMES.get(self.type, "").split()
        if number < len(names):
            return names[number]
        cache, operation, missed = number & 0xFF, number >> 8 & 0xFF, number >> 16
        if self.type == CACHE and cache < len(_CACHES) and operation < len(_CACHE_RESULTS) and missed < 2:
            return f"{_CACHES[cache]}-{_CACHE_RESULTS[operation][missed]}"
        if self.type == BREAKPOINT:
            access = "".join(letter for bit, letter in enumerate("rwx") if self._breakpoint_type >> bit & 1)
            return f"mem:{self._breakpoint_address:#x}:{access}"
        if self.type == TRACEPOINT:
            return f"tracepoint-{self.config}"
        return f"raw {self.config:#x}" if self.type == RAW else f"type-{self.type}/config={self.config:#x}/"

    def _modifiers(self) -> str:
        """The suffix that perf derives, such as `:u` or `:ppH`."""
        if self.type not in (HARDWARE, SOFTWARE, CACHE, RAW, BREAKPOINT):
            return ""

        def included(letters: dict[str, int]) -> str:
            return "".join(letter for letter, bit in letters.items() if not self.has_flag(bit))

        levels = included({"k": EXCLUDE_KERNEL, "u": EXCLUDE_USER, "h": EXCLUDE_HYPERVISOR})
        first, second = self.has_flag(PRECISE_LOW), self.has_flag(PRECISE_HIGH)
        precision = first + 2 * second if self.byte_order == "little" else 2 * first + second
        suffix = ("" if levels == "kuh" else levels) + "p" * precision
        if self.has_flag(EXCLUDE_HOST) or self.has_flag(EXCLUDE_GUEST) == bool(suffix):
            suffix += included({"H": EXCLUDE_HOST, "G": EXCLUDE_GUEST})
        return f":{suffix}" if suffix else ""

    def __repr__(self) -> str:
        return f"<Event {self.name}>"
