"""Steps through Go code by its own table, which also marks the functions that switch stacks.

Go's .debug_frame is made from the same table, but tells neither that nor where a stack starts.
"""

from pydwfl.arch import Arch
from pydwfl.arch.rule import CFA, Rule, Value
from pydwfl.elf.pclntab import GoFunction, GoTable
from pydwfl.native.unwind.sites import End
from pydwfl.unwind.steps import code
from pydwfl.unwind.steps.code_point import CodePoint


def _in_runtime(names: str) -> frozenset[str]:
    return frozenset(f"runtime.{name}" for name in names.split())


_OUTERMOST = _in_runtime("goexit mstart rt0_go")
# For the tables that do not mark them.
_WRITING_SP = _in_runtime(
    "systemstack mcall morestack gogo jmpdefer clone sigfwd nanotime1 walltime walltime1 "
    "asmcgocall cgocallback cgocallback_gofunc"
)
# A signal handler makes it look as if the interrupted instruction had called one of these.
_INJECTED = _in_runtime("sigpanic sigpanic0 asyncPreempt")
# C or the kernel calls these, and they save its registers in its way.
_CALLED_FROM_C = _in_runtime("sigtramp") | {"crosscall2"}


def step_from(point: CodePoint, table: GoTable, function: GoFunction) -> Rule | tuple[int, bool]:
    """The way to the caller; or else the end, and whether `go_switch` should look on another stack."""
    name, size = function.name, table.frame_size(function, point.address)
    if name in _OUTERMOST or (name.startswith("_rt0_") and "_lib" not in name):
        return End.COMPLETE, False
    if name in _CALLED_FROM_C and size is not None:
        return _called_from_c(point, frame_rule(point.arch, size))
    writes_sp = function.writes_sp or (table.version < 18 and name in _WRITING_SP)
    if writes_sp and point.pc != function.start:
        # What mcall calls never returns: it lets go of the goroutine, and is the scheduler from then on.
        is_root = name == "runtime.mcall" and not point.is_activation
        return End.COMPLETE if is_root else End.OTHER_STACK, True
    if size is None:
        return End.NO_UNWIND_INFO, False
    rule = frame_rule(point.arch, size)
    return _as_injected(point.arch, rule) if name in _INJECTED else rule


def frame_rule(arch: Arch, size: int) -> Rule:
    """Go saves no register. They are kept all the same, since one of them leads to the goroutine."""
    if arch.lr is None:
        size += arch.word_size
        return_address = Value(CFA, -arch.word_size, load=True)
    else:
        return_address = Value(CFA, -size, load=True) if size else Value(arch.lr)
    if arch.has_back_chain:  # Go keeps none, so the rule must not have a CFA to check against it
        return_address = Value(arch.sp, load=True) if size else return_address
        return Rule("cfi", Value(arch.sp), return_address, ((arch.sp, Value(CFA, size)),))
    return Rule("cfi", Value(arch.sp, size), return_address, ((arch.sp, Value(CFA)),))


def _called_from_c(point: CodePoint, by_table: Rule) -> Rule:
    """Only the instructions tell where registers are saved. The frame pointer is out of date by now."""
    rule = code.rule_without_cfi(point)
    if rule is None:
        return by_table._replace(clobbered=point.arch.callee_saved, checked=True)
    return rule if rule.cfa.base == point.arch.sp else rule._replace(cfa=by_table.cfa, via="stub")


def _as_injected(arch: Arch, rule: Rule) -> Rule:
    """The interrupted code may be C, whose registers are lost. The link register gets a frame of its own."""
    rule = rule._replace(via="signal", is_injected=True, clobbered=arch.callee_saved)
    if arch.lr is None:
        return rule
    ((_, sp),) = rule.restored
    beyond = sp._replace(offset=sp.offset + (arch.smallest_go_frame or arch.word_size))
    return rule._replace(restored=((arch.sp, beyond), (arch.lr, sp._replace(load=True))))
