"""Steps through the kernel's pages, such as the vDSO, when their bytes were not saved: by the stack alone."""

from itertools import islice

from pydwfl.arch.compiled import CompiledArch
from pydwfl.arch.rule import Rule
from pydwfl.native.untyped import CData, lib
from pydwfl.unwind.memory import Memory
from pydwfl.unwind.steps import code as code_step
from pydwfl.unwind.steps import signal as signal_step
from pydwfl.unwind.steps.code_point import KernelPageFrame

_PATIENCE = 3  # stacks that show nothing, before we give up on a PC


def rule_for_frame(
    walk: CData, module: str, is_activation: bool, cpu: CompiledArch, memory: Memory
) -> tuple[Rule | None, bool]:
    """The rule for the walk's present attempt, and whether that answer holds for every frame at this PC.

    What one stack shows of the code is true of all. But a stack that was cut short may have hidden a
    signal frame, and a thread inside sigreturn has its PC at the start of whatever comes next.
    """
    unreadable = []

    def read(address: int, size: int) -> bytes | None:
        if (data := memory.read(address, size)) is None:
            unreadable.append(address)
        return data

    def is_code(address: int) -> bool:
        return bool(lib.pd_space_find(walk.target.space, address % (1 << 64)))

    registers = cpu.unpack(walk.registers)
    cursor = KernelPageFrame(cpu.arch, module, walk.registers.pc, is_activation, registers, read, is_code)
    if rule := signal_step.rule_from_stack(cursor):
        return rule, not is_activation
    if rule := next(islice(code_step.guesses(cursor), walk.attempt, None), None):
        return rule, True
    site = walk.sites.sites[walk.site]
    if is_activation and not unreadable:
        site.vain_attempts += 1
    return None, site.vain_attempts >= _PATIENCE
