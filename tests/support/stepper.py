"""Runs a real program one instruction at a time, and knows its true call chain at each.

    machine = MACHINES["arm"]
    for step in steps(machine, machine.build(tmp_path / "stepped", "-funwind-tables")):
        stack = unwinder.unwind(step.space, step.registers, step.stack)
        assert stack.pcs == step.chain[: len(stack.pcs)]

The chain comes from watching calls, returns and signals happen, and never from unwinding.
"""

import signal
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

import pydwfl

from support.machines import MACHINES
from support.tracees import Emulated, Native

CODE_REACH = 32
_PAGE = 4096
_STACK_COPY = 20480
_LONGEST_CALL = 8  # a MIPS call and its delay slot
_SMALLEST_SIGNAL_FRAME = 400
_MOST_STEPS = 100_000
_AT_ENTRY = 9
_MIPS_BRANCHES, _MIPS_JUMP_TO_REGISTER = {*range(1, 8), *range(20, 24)}, 8
_STEPS_BETWEEN_SIGNALS = 37
_BUILDS = tempfile.TemporaryDirectory(prefix="pydwfl-stepper-")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str
    image: bytes | None = None


class Caller(NamedTuple):
    pc: int
    sp: int
    """As it will be when the thread is back at `pc`."""
    interrupted: dict[str, int] | None = None
    """All its registers, if it did not make a call but got a signal."""


class Step(NamedTuple):
    """The thread, about to run one instruction."""

    arch: str
    values: dict[str, int]
    """The registers by name."""
    stack: pydwfl.StackCopy
    mappings: list[Mapping]
    space: pydwfl.AddressSpace
    callers: list[Caller]
    """Innermost first."""
    code: bytes
    """From `CODE_REACH` bytes before the PC to as many after it."""
    interrupted_stacks: list[pydwfl.StackCopy]
    """A handler may run on a stack of its own."""

    def read(self, address, size):
        """Makes the step itself a memory for `unwind`, with every stack that the thread is using."""
        found = (stack.read(address, size) for stack in (self.stack, *self.interrupted_stacks))
        return next(filter(None, found), None)

    @property
    def registers(self):
        return pydwfl.Registers(self.arch, **self.values)

    @property
    def is_in_trampoline(self):
        return bool(self.callers and self.callers[0].interrupted)

    @property
    def chain(self):
        return [self.values["pc"], *(caller.pc for caller in self.callers)]


def address_space(mappings):
    space = pydwfl.AddressSpace()
    for start, end, offset, path, image in mappings:
        space.map(start, end, offset, path, image=image)
    return space


def steps(machine, executable, interrupt=lambda step: False):
    """Every step from the entry point to the exit. Where `interrupt` says so, SIGALRM is delivered."""
    with open(executable, "rb") as file:
        elf = ELFFile(file)
        if machine.emulator:
            tracee = Emulated(executable, machine.emulator, machine.sysroot, elf.elfclass // 8)
        else:
            tracee = Native(executable)
        with closing(tracee):
            yield from _Run(machine, tracee, elf).steps(interrupt)


def at_fault(machine, executable):
    """The address space, registers and stack of an emulated program when it gets its first signal."""
    with open(executable, "rb") as file:
        elf = ELFFile(file)
        with closing(Emulated(executable, machine.emulator, machine.sysroot, elf.elfclass // 8)) as tracee:
            run = _Run(machine, tracee, elf)
            tracee.run_to_signal()
            values = run._registers()
            return run.space, pydwfl.Registers(machine.arch, **values), run._stack_from(values["sp"])


@cache
def stepped_run(name, *flags):
    """The steps of stepped.c on one of MACHINES, with a signal now and then once it has its handlers."""
    machine = MACHINES[name]
    calm_steps = None

    def now_and_then(step):
        nonlocal calm_steps
        if step.interrupted_stacks:
            calm_steps = 0
        elif calm_steps is not None:
            calm_steps += 1
        return calm_steps == _STEPS_BETWEEN_SIGNALS

    executable = machine.build(Path(tempfile.mkdtemp(dir=_BUILDS.name)) / "stepped", *flags)
    return list(steps(machine, executable, now_and_then))


def _where(step, pcs):
    def place(pc):
        mapping = next((m for m in step.mappings if m.start <= pc < m.end), None)
        return (
            f"{mapping.path.rpartition('/')[2]}+{pc - mapping.start + mapping.offset:#x}"
            if mapping
            else hex(pc)
        )

    return " < ".join(map(place, pcs))


def true_stacks(run):
    """Each step that has a new chain, with its stack, which must be true and the same without the cache."""
    seen = set()
    with pydwfl.Unwinder() as cached, pydwfl.Unwinder(cache=False) as uncached:
        for step in run:
            if (chain := tuple(step.chain)) in seen:
                continue
            seen.add(chain)
            memory = step if step.interrupted_stacks else step.stack
            stack = cached.unwind(step.space, step.registers, memory)
            true = step.chain if stack.end == "complete" else step.chain[: len(stack.pcs)]
            assert list(stack.pcs) == true, f"{_where(step, stack.pcs)} is not {_where(step, step.chain)}"
            # Millicode returns with SP lowered, and qemu may show a handler only after its first instruction.
            if not any(caller.sp == 0 or caller.interrupted for caller in step.callers):
                sps = [step.values["sp"], *(caller.sp for caller in step.callers)]
                assert stack.sps == sps[: len(stack.pcs)], _where(step, step.chain)
            again = uncached.unwind(step.space, step.registers, memory)
            assert (again.pcs, again.sps, again.end) == (stack.pcs, stack.sps, stack.end), _where(
                step, step.chain
            )
            yield step, stack


class _Run:
    def __init__(self, machine, tracee, elf):
        self.machine, self.tracee, self.elf = machine, tracee, elf
        self.word_size = elf.elfclass // 8
        self.callers = []
        self.called = set()
        self.recent = []
        self.mappings = []
        self.bases = {}
        self.stubs = []  # MIPS's lazy stubs call the resolver, which returns to their caller instead
        self.values = self._registers()
        if any(elf.iter_segments("PT_INTERP")):
            tracee.run_to(self._entry_point())
            self.values = self._registers()
        table, bias = elf.get_section_by_name(".symtab"), self.values["pc"] - elf["e_entry"]
        self.millicode = {bias + s["st_value"] for s in table.iter_symbols() if "__riscv_save_" in s.name}
        for start, end, offset, path in tracee.maps():
            self._add_if_code(Mapping(start, end, offset, path))
        self.space = address_space(self.mappings)

    def steps(self, interrupt):
        stopped_by = signal.SIGTRAP
        for _ in range(_MOST_STEPS):
            before = self.values
            self._note_kernel_page(before["pc"])
            stack = self._stack_from(before["sp"])
            others = [self._stack_from(caller.sp) for caller in self.callers if caller.interrupted]
            code = self._code_around(before["pc"])
            step = Step(
                self.machine.arch, before, stack, self.mappings, self.space, self.callers, code, others
            )
            yield step
            deliver = stopped_by if stopped_by != signal.SIGTRAP else signal.SIGALRM * interrupt(step)
            stopped_by = self._advance(deliver)
            if stopped_by is None:
                return
            self._leave_delay_slot()
            self._follow(before, deliver)
        raise AssertionError(f"the program is still running, at {self.values['pc']:#x}")

    def _advance(self, deliver):
        """One instruction, or the rest of an atomic sequence, which starts over for ever if stepped."""
        if self.machine.has_fragile_atomics and not deliver and self.values in self.recent:
            loop = self.recent[self.recent.index(self.values) :]
            self.recent.clear()
            self.tracee.run_to(max(values["pc"] for values in loop) + 4)
            return signal.SIGTRAP
        self.recent = [] if deliver else [*self.recent[-8:], self.values]
        return self.tracee.step(deliver)

    def _leave_delay_slot(self):
        """qemu can stop between a MIPS branch and the instruction after it, which no real thread does."""
        self.values = self._registers()
        if self.machine.has_delay_slots:
            previous = self._word(self.values["pc"] - 4, size=4)
            if previous >> 26 in _MIPS_BRANCHES or previous & 0xFC00_003E == _MIPS_JUMP_TO_REGISTER:
                self.tracee.step()
                self.values = self._registers()

    def _follow(self, before, signalled):
        pc, sp = self.values["pc"], self.values["sp"]
        link = self.machine.link_register
        returns = Caller(self.values[link] & ~self.machine.mode_bits, sp) if link else self._pushed(sp)
        if signalled and abs(sp - before["sp"]) > _SMALLEST_SIGNAL_FRAME:  # else it is blocked
            self._note_kernel_page(returns.pc)
            self.callers = [returns, Caller(before["pc"], before["sp"], before), *self.callers]
            if pc in self.millicode:  # qemu has run the handler's first instruction too
                self._enter_millicode()
        elif self.callers and self.callers[0].interrupted:
            if not 0 < pc - before["pc"] <= _LONGEST_CALL:  # it has left the trampoline
                resumed, *self.callers = self.callers
                if pc != resumed.pc:  # qemu runs on by one instruction after a system call
                    self._follow(resumed.interrupted, False)
        elif self.callers and pc == self.callers[0].pc and sp >= self.callers[0].sp:
            self.callers = self.callers[1:]
        elif self._has_left_frames(before):
            self.callers = [caller for caller in self.callers if caller.sp > sp]
        elif (second := self.machine.millicode_link) and self._was_call(before, self.values[second]):
            self._enter_millicode()
        elif self._was_call(before, returns.pc):
            if self._is_repeat_in_loader(pc):
                self.tracee.run_to(returns.pc)
                self.values = self._registers()
            else:
                self.callers = [returns, *self.callers]

    def _has_left_frames(self, before):
        """By a jump to an exception's handler. Until that jump, the chain is taken to be the thrower's."""
        if 0 <= self.values["pc"] - before["pc"] <= _LONGEST_CALL or len(self.callers) < 2:
            return False
        inner, outer = self.callers[:2]
        return 0 < inner.sp < outer.sp <= self.values["sp"] and not any(c.interrupted for c in self.callers)

    def _enter_millicode(self):
        """It returns with SP lowered."""
        self.callers = [Caller(self.values[self.machine.millicode_link], 0), *self.callers]

    def _is_repeat_in_loader(self, function):
        """Symbol look-ups would be most of the run, so the dynamic loader's are stepped only once."""
        was_called = function in self.called
        self.called.add(function)
        return was_called and any(m.start <= function < m.end and "/ld" in m.path for m in self.mappings)

    def _was_call(self, before, return_address):
        if self.machine.millicode_link:  # RISC-V, where a short jump may lie close before an earlier call
            size = 4 if self._word(before["pc"], size=2) & 3 == 3 else 2
            return return_address == before["pc"] + size != self.values["pc"]
        return (
            0 < return_address - before["pc"] <= _LONGEST_CALL
            and not before["pc"] <= self.values["pc"] <= return_address
            and (self.machine.link_register or self.values["sp"] < before["sp"])
            and not any(before["pc"] in stubs for stubs in self.stubs)
        )

    def _pushed(self, sp):
        return Caller(self._word(sp), sp + self.word_size)

    def _registers(self):
        return self.machine.registers(self.tracee.register_bytes())

    def _code_around(self, pc):
        before = self.tracee.read(max(pc - CODE_REACH, pc & -_PAGE), min(CODE_REACH, pc % _PAGE))
        return before.rjust(CODE_REACH, b"\0") + self.tracee.read(pc, CODE_REACH)

    def _stack_from(self, sp):
        return pydwfl.StackCopy(sp, self.tracee.read(sp, _STACK_COPY))

    def _word(self, address, size=None):
        order = "little" if self.elf.little_endian else "big"
        return int.from_bytes(self.tracee.read(address, size or self.word_size), order)

    def _entry_point(self):
        """From the auxiliary vector, which follows the arguments and the environment on the stack."""
        words = [self._word(self.values["sp"] + self.word_size * index) for index in range(128)]
        vector = words[words.index(0, words[0] + 2) + 1 :]
        entry = vector[2 * vector[::2].index(_AT_ENTRY) + 1]
        if self.elf.get_section_by_name(".opd"):
            # ppc64 ELFv1 has a function descriptor there, which is not relocated yet.
            return self._word(entry) + entry - self.elf["e_entry"]
        return entry & ~self.machine.mode_bits

    def _add_if_code(self, mapping):
        """By the file's own headers, since qemu maps its guest's code without the right to execute."""
        start, end, offset, path, _ = mapping
        if path == "[vdso]" and not self.machine.emulator:
            self.mappings.append(mapping._replace(image=self.tracee.read(start, end - start)))
        if not path.startswith("/") or path.endswith(")"):
            return
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF" or (elf := ELFFile(file))["e_machine"] != self.elf["e_machine"]:
                return
            code = next(segment for segment in elf.iter_segments("PT_LOAD") if segment["p_flags"] & 1)
            lowest = next(elf.iter_segments("PT_LOAD"))["p_vaddr"]
            if start <= self.bases.setdefault(path, start) + code["p_vaddr"] - lowest < end:
                self.mappings.append(mapping)
                if stubs := elf.get_section_by_name(".MIPS.stubs"):
                    first = start - offset + stubs["sh_offset"]
                    self.stubs.append(range(first, first + stubs["sh_size"]))

    def _note_kernel_page(self, address):
        """qemu's own code for the guest becomes a kernel page whose bytes were not saved."""
        if not any(mapping.start <= address < mapping.end for mapping in self.mappings):
            start = address & -_PAGE
            self.mappings = [*self.mappings, Mapping(start, start + _PAGE, 0, self.machine.kernel_page)]
            self.space = address_space(self.mappings)
