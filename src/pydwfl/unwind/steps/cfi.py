"""libdw's own step: one `dwfl_getthread_frames` on the Dwfl of the file that holds the PC."""

from weakref import WeakKeyDictionary

from pydwfl.arch.compiled import CompiledArch
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.libdw import Thread
from pydwfl.native.unwind.walk import Walk

_TID = 1  # only a label: each step is a new walk of a made-up thread


class _Stepper:
    """The callbacks attached to one file's Dwfl. They show libdw the walk's frame as a thread's first."""

    _walk: Walk
    """Set only during a step, so that the file does not keep a walker alive."""

    def __init__(self, binary: Binary, cpu: CompiledArch) -> None:
        arch = cpu.arch
        self._cpu = cpu
        self._session = binary.session  # keeps alive the Dwfl that the attachment uses
        self._attachment = binary.session.attach(self, arch.elf_machine, arch.address_size, arch.byte_order)
        self._caller = cpu.pack(0, {})
        self._runs: dict[int, list[tuple[int, int, int]]] = {}

    def step(self, walk: Walk, address: int) -> None:
        self._walk, self._address = walk, address
        found = self._attachment.step(_TID, self._cpu.native_numbers, self._caller.values)
        del self._walk
        if found:
            self._caller.pc, self._caller.known = found
        walk.offer_step(self._caller if found else None, self._attachment.unreadable)

    def next_thread(self, previous: int | None) -> int | None:
        return None if previous else _TID

    def memory_read(self, address: int, size: int) -> bytes | None:
        word = self._walk.read_word(address)
        return None if word is None else word.to_bytes(size, self._cpu.arch.byte_order)

    def set_initial_registers(self, thread: Thread) -> None:
        registers = self._walk.native.registers
        values = self._cpu.slot_values(registers)
        for first_number, start, stop in self._runs_of(registers.known):
            thread.state_registers(first_number, values[start:stop])
        # Registers keep their run-time values; only the PC moves to where this Dwfl has the file.
        thread.state_register_pc(self._address)

    def _runs_of(self, known: int) -> list[tuple[int, int, int]]:
        """The known slots, as (first DWARF number, first slot, last slot + 1) of consecutive registers."""
        if known not in self._runs:
            runs: list[tuple[int, int, int]] = []
            for slot, number in enumerate(self._cpu.numbers):
                if known >> slot & 1:
                    continues = runs and runs[-1][2] == slot and number - runs[-1][0] == slot - runs[-1][1]
                    runs.append((*runs.pop()[:2], slot + 1) if continues else (number, slot, slot + 1))
            self._runs[known] = runs
        return self._runs[known]


# A Dwfl can be attached only once, whichever walkers come to share its file.
_steppers: WeakKeyDictionary[Binary, _Stepper] = WeakKeyDictionary()


def take_step(walk: Walk, binary: Binary, cpu: CompiledArch, address: int) -> None:
    """Has libdw step from the walk's frame, whose row `binary` has at `address`, and offers it the result."""
    stepper = _steppers.get(binary)
    if stepper is None:
        stepper = _steppers[binary] = _Stepper(binary, cpu)
    stepper.step(walk, address)
