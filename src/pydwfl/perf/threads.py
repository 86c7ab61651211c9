"""Works out a thread's context for the C loop: its name, its address space and the CPU to unwind it as."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pydwfl import arch
from pydwfl.arch.compiled import perf_translator
from pydwfl.native.records.batcher import OFF_CPU_BIT
from pydwfl.native.unwind.cpu import Translator
from pydwfl.perf.batch import ThreadContext
from pydwfl.perf.format.stream import RecordStream
from pydwfl.perf.selection import OFF_CPU, Selection
from pydwfl.perf.tasks import Tasks
from pydwfl.tables import Memo, Numbering
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.walker import Walker, WalkSpace

if TYPE_CHECKING:
    from pydwfl.native._core import pd_sample, pd_thread_context


class ThreadContexts:
    def __init__(self, stream: RecordStream, tasks: Tasks, walker: Walker, selection: Selection) -> None:
        self._stream = stream
        self._tasks = tasks
        self._walker = walker
        self._selection = selection
        self._numbers = Numbering[ThreadContext]()
        self.in_order = self._numbers.in_order
        self.views: dict[int, WalkSpace] = {}
        """The latest for each context's number. They keep alive what C points to."""
        self.arches: dict[arch.Arch, None] = {}
        """Those of the samples so far, in order of appearance."""
        self._translators = Memo[tuple[arch.Arch, int], Translator](lambda key: perf_translator(*key))
        self._recorded_arches: dict[tuple[int, int], tuple[arch.Arch, ...]] = {}

    def fill_space(self, thread: pd_thread_context) -> None:
        thread.process.space = self._tasks.mappings(thread.pid).space.native

    def fill(self, thread: pd_thread_context, sample: pd_sample) -> None:
        """Completes C's entry for the thread of `sample`."""
        mappings = self._tasks.mappings(thread.pid)
        index = thread.event & ~OFF_CPU_BIT
        event, comm = self._stream.events[index], self._tasks.name(thread.tid)
        event_name = OFF_CPU if thread.event & OFF_CPU_BIT else event.name
        thread.is_selected = self._selection.keeps(thread.pid, thread.tid, comm, event_name)
        if not thread.is_selected:
            return
        view = self._walker.view(mappings, self._possible_arches(sample, event.user_register_mask, mappings))
        pid, tid = (None if number == -1 else number for number in (thread.pid, thread.tid))
        arch_name = view.arch.name if view.arch else None
        thread.number = self._numbers[ThreadContext(comm, pid, tid, event_name, index, arch_name)]
        self.views[thread.number] = view
        thread.process = view.native
        if view.arch is not None:
            self.arches[view.arch] = None
            thread.translator = self._translators[view.arch, event.user_register_mask].native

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


def _rank(sample: pd_sample, mask: int, mappings: Mappings, cpu: arch.Arch) -> tuple[bool, bool]:
    """Puts first a CPU under which the sample's PC is in mapped code, then one that a mapped path names.

    The order matters only if no file is found whose ELF header decides.
    """
    pc = perf_translator(cpu, mask).translate(sample.registers).pc
    is_named = any(f"/{cpu.name}" in file.path or f"-{cpu.name}" in file.path for file in mappings)
    return pc not in mappings.space, not is_named
