"""Works out a thread's context for the C loop: its name, its address space and the CPU to unwind it as."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, TypeAlias, cast

from pydwfl import arch
from pydwfl.arch.compiled import perf_translator
from pydwfl.native.records.batcher import OFF_CPU_BIT, SampleLoop
from pydwfl.native.unwind.cpu import Translator
from pydwfl.native.unwind.walk import Lag
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.format.metadata import CPU_ID
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.selection import OFF_CPU, Selection
from pydwfl.perf.tasks import Tasks, Thread
from pydwfl.tables import Memo, Numbering
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.walker import Walker, WalkSpace

if TYPE_CHECKING:
    from pydwfl.native._core import pd_sample, pd_thread_context


_FEWEST_WORTH_RENUMBERING = 8192

_Unwinding: TypeAlias = tuple[WalkSpace, Translator | None, int, str | None]
"""A view, and the translator, lag and name of its CPU."""


class ThreadContexts:
    def __init__(
        self, stream: RecordStream, tasks: Tasks, walker: Walker, selection: Selection, loop: SampleLoop
    ) -> None:
        self._stream = stream
        self._tasks = tasks
        self._walker = walker
        self._selection = selection
        self._table, self._links = loop.contexts, loop.links
        self._numbers = Numbering[ThreadContext]()
        self.in_order = self._numbers.in_order
        self.main_threads: dict[int, Thread] = {}
        """Of the pids in `in_order`. They name the processes, even those that are gone."""
        self.leaves_out_ids = False
        """If set, contexts have no pid or tid, so threads with one name share a number."""
        self.arches: dict[arch.Arch, None] = {}
        """Those of the samples so far, in order of appearance."""
        self._translators = Memo[tuple[arch.Arch, int], Translator](lambda key: perf_translator(*key))
        self._lags = Memo[arch.Arch, int](partial(_lag_of_precise_events, stream))
        self._recorded_arches: dict[tuple[int, int], tuple[arch.Arch, ...]] = {}
        self._latest: _Unwinding | None = None
        self._latest_key: object = None
        self._latest_position = 0

    def view(self, context: pd_thread_context) -> WalkSpace:
        return cast(WalkSpace, self._table.owners[context.position])

    def renumber_if_due(self) -> None:
        """Empties `in_order` once most of it is of threads that have changed or gone."""
        if len(self.in_order) > _FEWEST_WORTH_RENUMBERING + 2 * len(self._table.owners):
            for table in self._table, self._numbers, self.in_order, self.main_threads:
                table.clear()

    def fill_space(self, context: pd_thread_context) -> None:
        pid = context.pid
        mappings = self._tasks.mappings(pid)
        context.process.space = mappings.space.native
        self._table.mark_filled(context, pid, pid, mappings)

    def fill(self, context: pd_thread_context, sample: pd_sample) -> None:
        """Completes C's entry for the thread of `sample`."""
        pid, tid, index = context.pid, context.tid, context.event & ~OFF_CPU_BIT
        mappings, thread = self._tasks.mappings(pid), self._tasks.thread(pid, tid)
        thread.was_sampled = True
        event = self._stream.events[index]
        event_name = OFF_CPU if context.event & OFF_CPU_BIT else event.name
        context.is_selected = is_selected = self._selection.keeps(pid, tid, thread.name, event_name)
        if not is_selected:
            self._table.mark_filled(context, pid, tid, None)
            return
        view, translator, lag, cpu_name = self._unwinding(mappings, index, sample)
        self._latest_position = context.position
        self._table.mark_filled(context, pid, tid, view)
        context.process = view.native
        if translator:
            context.translator, context.lag = translator.native, lag
            if self._links and not thread.has_exited:
                context.links = self._links.of(thread)
        ids: tuple[int | None, int | None] = None, None
        if not self.leaves_out_ids:
            ids = None if pid == -1 else pid, None if tid == -1 else tid
            if main_thread := self._tasks.threads.get(pid):
                self.main_threads[pid] = main_thread
        context.number = self._numbers[
            tuple.__new__(ThreadContext, (thread.name, *ids, event_name, index, cpu_name))
        ]

    def _unwinding(self, mappings: Mappings, event: int, sample: pd_sample) -> _Unwinding:
        """A process's threads come by the thousand, and take after the last one while its context holds."""
        key, latest = (mappings, event, sample.abi), self._latest
        if latest and key == self._latest_key and self._table.owners.get(self._latest_position) is latest[0]:
            return latest
        mask = self._stream.events[event].user_register_mask
        view = self._walker.view(mappings, self._possible_arches(sample, mask, mappings))
        latest = view, None, Lag.NONE, None
        if cpu := view.arch:
            latest = view, self._translators[cpu, mask], self._lags[cpu], cpu.name
            self.arches[cpu] = None
        # With no machine named, the choice of CPU may rest on the sample's own registers.
        self._latest, self._latest_key = latest if self._stream.machine else None, key
        return latest

    def _possible_arches(self, sample: pd_sample, mask: int, mappings: Mappings) -> tuple[arch.Arch, ...]:
        """The CPUs that could have made a sample with this register mask, the likeliest first."""
        stream, abi = self._stream, sample.abi
        if (abi, mask) not in self._recorded_arches:
            self._recorded_arches[abi, mask] = arch.of_recording(
                stream.machine, stream.elf_machine, stream.byte_order, abi, mask
            )
        arches = self._recorded_arches[abi, mask]
        if not arches and stream.machine is None:
            return tuple(filter(None, [self._walker.arch_of_files(mappings, arch.every())]))
        if len(arches) > 1 and abi and not (stream.machine or stream.elf_machine):
            return tuple(sorted(arches, key=partial(_rank, sample, mask, mappings)))
        return arches


def _lag_of_precise_events(stream: RecordStream, cpu: arch.Arch) -> int:
    if not cpu.precise_events_lag:
        return Lag.NONE
    chip = stream.features.get(CPU_ID, b"")
    return Lag.UNKNOWN if any(vendor in chip for vendor in cpu.vendors_of_unknown_lag) else Lag.ONE


def _rank(sample: pd_sample, mask: int, mappings: Mappings, cpu: arch.Arch) -> tuple[bool, bool]:
    """Puts first a CPU under which the sample's PC is in mapped code, then one that a mapped path names.

    The order matters only if no file is found whose ELF header decides.
    """
    pc = perf_translator(cpu, mask).translate(sample.registers).pc
    is_named = any(f"/{cpu.name}" in file.path or f"-{cpu.name}" in file.path for file in mappings)
    return pc not in mappings.space, not is_named
