"""Steps through the kernel's pages, such as the vDSO, when their bytes were not saved: by the stack alone."""

from collections.abc import Iterable
from itertools import islice

from pydwfl.arch.compiled import CompiledArch
from pydwfl.arch.decoder import decoder_class
from pydwfl.arch.live_frame import LiveFrame
from pydwfl.arch.rule import Rule
from pydwfl.native.unwind.sites import Site
from pydwfl.native.unwind.space import Space
from pydwfl.native.unwind.walk import Walk
from pydwfl.unwind.memory import Memory
from pydwfl.unwind.steps import signal

_MOST_FAILURES = 3  # stacks that yield no rule, before a site is given up


def rule_for_frame(
    walk: Walk, site: Site, page: str, cpu: CompiledArch, space: Space, memory: Memory
) -> tuple[Rule | None, bool]:
    """The rule for the walk's present attempt, and whether that answer holds for every frame at this PC.

    Most answers do, since the code at a PC is the same for every stack. There are two exceptions. A failure
    may come from a stack copy that ends before the signal frame. And a thread that was stopped inside
    sigreturn has the PC of whatever follows the trampoline, which other threads run as ordinary code.
    """
    unreadable = []

    def read(address: int, size: int) -> bytes | None:
        if (data := memory.read(address, size)) is None:
            unreadable.append(address)
            return None
        return bytes(data)

    def is_code(address: int) -> bool:
        return address % (1 << 64) in space

    registers = walk.native.registers
    frame = LiveFrame(cpu.arch, page, registers.pc, site.is_activation, cpu.unpack(registers), read, is_code)
    if rule := signal.rule_from_stack(frame):
        return rule, not site.is_activation
    if rule := next(islice(vdso_guesses(frame), walk.native.attempt, None), None):
        return rule, True
    if unreadable or not site.is_activation:
        return None, False
    return None, walk.sites.count_failed_attempt(site.number) >= _MOST_FAILURES


def vdso_guesses(frame: LiveFrame) -> Iterable[Rule]:
    """Checked rules to try in turn, from the shapes that the CPU's vDSO functions are known to have."""
    return decoder_class(frame.arch).vdso_rules(frame) if frame.module == "[vdso]" else ()
