"""IBM Z, 64-bit and 31-bit."""

from collections.abc import Callable

from pydwfl.arch.descriptor import (
    Arch,
    StackAdjustment,
    adjustments,
    low_bits,
    name_run,
    numbered,
    same_numbers,
    unused,
)
from pydwfl.arch.signals import FrameCandidate, SignalFrame, instructions, slots

_LR = 14
_SET_FOR_FAULTS = frozenset({6})  # a handler's fifth argument
_PSW_AND_GPRS = (*unused(2), *range(16))
_PROBLEM_STATE = 1 << 16  # in the PSW's first 32 bits; set for user code
_SVC, _SIGRETURN, _RT_SIGRETURN = 0x0A00, 119, 173
_STACK_ADJUSTMENTS = (
    StackAdjustment(6, b"\xeb\x0f", b"\xff\x0f"),  # lmg rN, r15
    *adjustments("big", (0xA7FB_0000, 0xFFFF_8000)),  # aghi r15, n
)


def _frames(word_size: int, save_area: int, rt_psw: int) -> tuple[SignalFrame, ...]:
    """Both layouts follow a save area for the handler's use, which starts with a back chain."""
    pointer, old_psw = save_area + 8, save_area + 16
    context = save_area + 136

    def frame(call: int, psw: int, is_marked: Callable[[FrameCandidate], bool]) -> SignalFrame:
        def is_genuine(frame: FrameCandidate) -> bool:
            return (
                frame.was_returned_to(_LR)
                and frame.pointer(0) == frame.saved_sp()
                and frame.int32(psw) & _PROBLEM_STATE != 0
                and is_marked(frame)
            )

        trampoline = instructions("big", _SVC | call, size=2)
        return SignalFrame(
            (trampoline,), slots(psw, word_size, _PSW_AND_GPRS), psw + word_size, is_genuine, _SET_FOR_FAULTS
        )

    return (
        frame(_SIGRETURN, old_psw, lambda frame: frame.points_to(pointer, old_psw)),
        frame(_RT_SIGRETURN, rt_psw, lambda frame: frame.is_well_placed(context)),
    )


# GCC parks general registers in floating-point ones, but the kernel samples stale values for those.
# They are therefore left out, and whatever the CFI says is in them is unknown.
S390X = Arch(
    name="s390x",
    byte_order="big",
    elf_machine=22,
    address_size=8,
    word_size=8,
    register_names=numbered("r", range(16)),
    sp=15,
    result=2,
    lr=_LR,
    callee_saved=frozenset(range(6, 14)),
    handler_registers=frozenset(range(6, 10)),
    handler_hint=31,  # f15
    perf_registers=same_numbers(range(16)),
    perf_pc=(33,),
    perf_masks=(low_bits(34),),
    status_registers=(*_PSW_AND_GPRS, *unused(9)),
    status_pc=1,
    signal_frames=_frames(8, save_area=160, rt_psw=336),
    cfa_above_sp=160,
    stack_adjustments=_STACK_ADJUSTMENTS,
    perf_names=f"{name_run('R', 0, 15)} {name_run('FP', 0, 15)} MASK PC",
    plt_alignment=16,
    folder="s390",
)

S390 = S390X._replace(
    handler_hint=19,  # f6
    name="s390",
    address_size=4,
    word_size=4,
    pc_mask=0x7FFF_FFFF,
    cfa_above_sp=96,
    plt_alignment=None,
    status_registers=(*_PSW_AND_GPRS, *unused(17)),
    signal_frames=_frames(4, save_area=96, rt_psw=256),
)

ARCHES = (S390X, S390)
