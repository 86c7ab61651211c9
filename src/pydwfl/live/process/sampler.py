"""Takes one sample after another of a process, redoing only what has changed."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.live.process.maps import ProcessMap
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.live.process.scout import Scout
from pydwfl.live.process.tracer import ThreadCopy, Tracer
from pydwfl.live.process.watched import WatchedThread
from pydwfl.live.target import TargetUnwinder, Thread, no_stack, thread_with
from pydwfl.model import Stack
from pydwfl.native.cpython import Chain
from pydwfl.native.ptrace import TracedThread
from pydwfl.unwind.space import AddressSpace

if TYPE_CHECKING:
    from pydwfl.live.cpython.interpreter import Interpreter
    from pydwfl.native.cpython import Reader

_MOST_TRIES = 4
_MOST_REMEMBERED_FRAMES = 50_000


class Moment(NamedTuple):
    threads: dict[int, Thread]
    chains: dict[int, Chain]


class Sampler:
    def __init__(
        self,
        folder: ProcessFolder,
        map: ProcessMap,
        tracer: Tracer,
        unwinder: TargetUnwinder,
        python: "Interpreter | None",
    ) -> None:
        self._folder, self.map, self._tracer = folder, map, tracer
        self._unwinder, self._python = unwinder, python
        self.states: dict[int, bool] = {}
        self.has_cut_a_stack = False
        """Set whenever a walk leaves the top of the stack."""
        self._own_tids: dict[int, int] = {}
        self._watched: dict[int, WatchedThread] = {}
        # Equal samples give one Stack, whose frames are then named once.
        self._remembered: dict[tuple[object, ...], tuple[Stack, set[int]]] = {}
        self._remembered_frames = 0
        self._remembered_space = map.space

    def sample(self, running_only: bool) -> Moment | None:
        """Takes one sample. Gives None if no thread lived long enough to be copied."""
        states = self.list_threads()
        wanted = [self.watch(tid) for tid, is_running in states.items() if is_running or not running_only]
        if not wanted:
            return Moment({}, {}) if states else None
        reader = self.python_reader()
        if moved := [thread for thread in wanted if thread.must_be_stopped(states[thread.tid], reader)]:
            try:
                self._retake(moved, reader)
            except BaseException:
                self._watched = {}  # their stacks may be unconfirmed
                raise
        moment = self.moment(wanted)
        return moment if moment.threads or running_only else None

    def moment(self, watched: Iterable[WatchedThread]) -> Moment:
        threads, chains = {}, {}
        for thread in watched:
            if thread.stack:
                chain = thread.copy.chain if thread.copy else None
                threads[thread.tid] = thread_with(thread.stack, self.states[thread.tid], chain)
                if chain:
                    chains[thread.tid] = chain
        return Moment(threads, chains)

    def list_threads(self) -> dict[int, bool]:
        """Whether each living thread is running."""
        self.states = states = self._folder.thread_states()
        if states.keys() != self._own_tids.keys():
            own_tid = self._folder.own_tid if self._python else int
            self._own_tids = {tid: self._own_tids.get(tid) or own_tid(tid) for tid in states}
            self._watched = {tid: thread for tid, thread in self._watched.items() if tid in states}
        return states

    def python_reader(self) -> "Reader | None":
        """The interpreter's reader, for the threads that `list_threads` last found."""
        if not (self._python and self.states):
            return None
        return self._python.begin(self.map.space, self.map.arch, next(iter(self.states)), self._own_tids)

    def watch(self, tid: int) -> WatchedThread:
        if tid not in self._watched:
            self._watched[tid] = WatchedThread(self._folder, tid, self._own_tids[tid])
        return self._watched[tid]

    def _retake(self, threads: list[WatchedThread], reader: "Reader | None") -> None:
        """A thread whose walk leaves the copy, being deep or on a signal stack, is copied again with more."""
        for _ in range(_MOST_TRIES):
            self._take(threads, reader)
            for thread in threads:
                if thread.is_at_switch:
                    self._cross_switch(thread)
            missed = [(thread, address) for thread in threads if (address := thread.missed_address())]
            if missed:
                self.map.refresh()
            threads = [t for t, address in missed if t.copy_more(address, self.map.region_at(address))]
            if not threads:
                return
            reader = self.python_reader()

    def _cross_switch(self, thread: WatchedThread) -> None:
        """A walk of the running process finds the pages that lead on, and a second stop copies them.

        If the thread has left the switch by then, the short stack stands: another would bias a profile.
        """
        first, short, space, old = thread.copy, thread.stack, self.map.space, thread.traced
        if first is None or short is None:
            return
        first.last_miss = None  # a larger copy would not help
        scout = Scout(first, partial(self._folder.read_memory, thread.tid))
        if len(self._unwinder.unwind(space, first.registers, scout).pcs) <= len(short.pcs):
            return
        traced = TracedThread(thread.tid, old.own_tid, old.stack_bytes, (*old.extras, *scout.ranges()))
        if copy := self._tracer.copy(self.map.arch, [traced], self.python_reader()).get(thread.tid):
            stack, places = self._remember(self._unwinder.unwind(space, copy.registers, copy), copy.chain)
            is_still_there = (short.pcs[-1], short.sps[-1]) in zip(stack.pcs, stack.sps, strict=True)
            if is_still_there and self.map.confirms(places):
                thread.copy, thread.stack, copy.last_miss = copy, stack, None

    def _take(self, threads: list[WatchedThread], reader: "Reader | None") -> None:
        """The mappings are read while the threads run, so only those there both before and after count."""
        if self.map.is_restless():
            self.map.refresh()
            reader = self.python_reader()
        for _ in range(_MOST_TRIES):
            before, space = self.map.code, self.map.space
            copies = self._tracer.copy(self.map.arch, [thread.traced for thread in threads], reader)
            if self.map.confirms(self._unwind(space, threads, copies)):
                return
            self.map.refresh()
            if not (changed := self.map.files_changed_since(before)):
                if self.map.space is not space:
                    self._unwind(self.map.space, threads, copies)
                return
            reader = self.python_reader()
        space = space.copy()
        for region in changed:
            space.unmap(region.start, region.end)
        self._unwind(space, threads, copies)

    def _unwind(
        self, space: AddressSpace, threads: list[WatchedThread], copies: dict[int, ThreadCopy | None]
    ) -> set[int]:
        """Gives each thread its stack. Returns the places in the map that those stacks rely on."""
        self.forget_stale_stacks(space)
        relied_on: set[int] = set()
        for thread in threads:
            if thread.tid not in copies:
                thread.copy = thread.stack = None
                continue
            copy = copies[thread.tid]
            stack, places = self.stack_of(space, thread, copy)
            thread.keep(copy, stack)
            relied_on |= places
        return relied_on

    def forget_stale_stacks(self, space: AddressSpace) -> None:
        if has_new_code := self.map.generated.catch_up():
            self._unwinder.walker.forget_generated_code()
        is_full = self._remembered_frames > _MOST_REMEMBERED_FRAMES
        if has_new_code or is_full or space is not self._remembered_space:
            self._remembered, self._remembered_frames, self._remembered_space = {}, 0, space

    def stack_of(
        self, space: AddressSpace, thread: WatchedThread, copy: ThreadCopy | None
    ) -> tuple[Stack, set[int]]:
        """A copy's stack, with its Python frames, and the places in the map that the stack relies on."""
        return self._remember(self._walk(space, thread, copy), copy.chain if copy else None)

    def _walk(self, space: AddressSpace, thread: WatchedThread, copy: ThreadCopy | None) -> Stack:
        thread.is_at_switch = False
        if copy is None:
            return no_stack()
        stack = self._unwinder.unwind(space, copy.registers, copy.pieces[0])
        if stack.end in ("truncated", "other-stack"):
            self.has_cut_a_stack = True
            stack = self._unwinder.unwind(space, copy.registers, copy)
            thread.is_at_switch = stack.end == "other-stack" and self._unwinder.walker.walk.ended_at_switch
        elif thread.traced.extras:
            thread.drop_extras()
        return stack

    def _remember(self, stack: Stack, chain: Chain | None) -> tuple[Stack, set[int]]:
        key = stack.end, chain and chain.text, *stack.pcs, *stack.sps
        if not (known := self._remembered.get(key)):
            merged = self._python.merge(stack, chain) if self._python and chain else stack
            known = self._remembered[key] = merged, self.map.places_of(stack)
            self._remembered_frames += len(stack.pcs) + (chain.text.count(b"\0") if chain else 0) + 1
        return known
