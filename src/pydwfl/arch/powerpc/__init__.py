"""POWER and PowerPC."""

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
from pydwfl.arch.signals import FrameCandidate, SignalFrame, TrampolineInstruction, instructions, slots
from pydwfl.model import ByteOrder

_TOC = 2
_LR = 65
_CTR = 109

_NIP = 32
_PT_REGS = (*range(32), *unused(3), _CTR, _LR, *unused(11))
_SIGRETURN, _RT_SIGRETURN = 119, 172
_BCTRL, _ADDI_R1, _LI_R0, _SC = 0x4E80_0421, 0x3821_0000, 0x3800_0000, 0x4400_0002

# Each signal frame lies above a blank frame for the handler's use, and points to its own registers.
_BLANK_64, _HANDLER_64, _POINTER_64, _SAVED_64 = 128, 336, 352, 360


def _is_frame_64(frame: FrameCandidate) -> bool:
    about_to_call = frame.registers.get(_CTR) == frame.pointer(_HANDLER_64)
    return frame.points_to(_POINTER_64, _SAVED_64) and (frame.was_returned_to(_LR) or about_to_call)


def _frame_64(byte_order: ByteOrder) -> SignalFrame:
    pop = TrampolineInstruction((_ADDI_R1 | _BLANK_64).to_bytes(4, byte_order), sp_change=_BLANK_64)
    returning = (pop, *instructions(byte_order, _LI_R0 | _RT_SIGRETURN, _SC))
    calling = instructions(byte_order, _BCTRL) + returning  # since Linux 5.9 it calls the handler too
    return SignalFrame(
        (returning, calling),
        slots(_SAVED_64, 8, _PT_REGS),
        _SAVED_64 + 8 * _NIP,
        _is_frame_64,
        frozenset({_TOC}),
    )


def _frame_32(call: int, pointer: int, saved: int) -> SignalFrame:
    def is_genuine(frame: FrameCandidate) -> bool:
        back_chain = frame.pointer(0)
        return (
            frame.was_returned_to(_LR) and frame.points_to(pointer, saved) and back_chain == frame.saved_sp()
        )

    trampoline = instructions("big", _LI_R0 | call, _SC)
    return SignalFrame((trampoline,), slots(saved, 4, _PT_REGS), saved + 4 * _NIP, is_genuine)


def _stack_adjustments(byte_order: ByteOrder) -> tuple[StackAdjustment, ...]:
    frees = adjustments(
        byte_order,
        (_ADDI_R1, 0xFFFF_8000),
        (0x7C01_0378, 0xFC1F_07FF),  # mr r1, rN
        (0x8021_0000, 0x97FF_FFFF),  # ld or lwz r1, 0(r1)
    )
    allocates = adjustments(
        byte_order, (0xF821_8001, 0xFFFF_8003), register=1
    )  # stdu, which LLVM describes early
    return frees + allocates


PPC64LE = Arch(
    name="ppc64le",
    aliases="ppc64el|powerpc64le",
    byte_order="little",
    elf_machine=21,
    address_size=8,
    word_size=8,
    register_names=numbered("r", range(32)) | {"lr": _LR, "ctr": _CTR},
    sp=1,
    result=3,
    lr=_LR,
    callee_saved=frozenset({_TOC, *range(13, 32)}),
    handler_registers=frozenset(range(3, 7)),
    perf_registers=same_numbers(range(32)) | {35: _CTR, 36: _LR},
    perf_pc=(_NIP,),
    perf_masks=(low_bits(45), low_bits(44), low_bits(43)),
    status_registers=_PT_REGS,
    status_pc=_NIP,
    signal_frames=(_frame_64("little"),),
    red_zone=288,
    saves_below_sp=True,
    has_back_chain=True,
    smallest_go_frame=32,
    zero_return_is_outermost=True,
    stack_adjustments=_stack_adjustments("little"),
    perf_names=f"{name_run('r', 0, 31)} nip msr orig_r3 ctr link xer ccr softe trap dar dsisr sier mmcra "
    f"{name_run('mmcr', 0, 3)} sier2 sier3 {name_run('pmc', 1, 6)} sdar siar",
    # The stubs are not decoded: they find their slot through a register that may differ within one file.
    # They lie among the functions, and GNU ld and lld give each a symbol.
    plt_symbol=r"(?:[0-9a-f]{8}\.plt_(?:call|call32|pic32)\.|__plt_)([^@]+)",
    stub_sections=(".glink",),
    function_descriptors=".opd",
    folder="powerpc",
)

PPC64 = PPC64LE._replace(
    name="ppc64",
    aliases="powerpc64",
    byte_order="big",
    signal_frames=(_frame_64("big"),),
    stack_adjustments=_stack_adjustments("big"),
)

PPC = PPC64._replace(
    name="ppc",
    aliases="powerpc|ppc32",
    elf_machine=20,
    address_size=4,
    word_size=4,
    red_zone=0,
    saves_below_sp=False,
    signal_frames=(
        _frame_32(_RT_SIGRETURN, pointer=256, saved=400),
        _frame_32(_SIGRETURN, pointer=92, saved=96),
    ),
)

ARCHES = (PPC64LE, PPC64, PPC)
