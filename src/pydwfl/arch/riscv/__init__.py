"""RISC-V."""

from collections.abc import Callable

from pydwfl.arch.descriptor import Arch, adjustments, low_bits, numbered, same_numbers
from pydwfl.arch.signals import (
    SIGINFO_SIZE,
    FrameCandidate,
    SignalFrame,
    instructions,
    is_plain_rt_frame,
    slots,
)

_RA, _SP = 1, 2
_ABI_NAMES = "ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
_USER_REGS = (None, *range(1, 32))  # the PC stands in for x0
_TRAMPOLINE = instructions("little", 0x08B0_0893, 0x0000_0073)  # li a7, 139; ecall


def _is_frame(frame: FrameCandidate) -> bool:
    return is_plain_rt_frame(frame, _RA)


def _is_frame_32(frame: FrameCandidate) -> bool:
    """A 64-bit kernel gives the ucontext's link 8 bytes, and leaves the padding before it unwritten."""
    is_blank = frame.int32(SIGINFO_SIZE) == frame.number(SIGINFO_SIZE + 8, 8) == 0
    return _is_frame(frame) or (
        frame.was_returned_to(_RA)
        and frame.has_signal_number(0)
        and is_blank
        and frame.is_well_placed(SIGINFO_SIZE + 8)
    )


def _frame(saved: int, word_size: int, is_genuine: Callable[[FrameCandidate], bool]) -> SignalFrame:
    return SignalFrame((_TRAMPOLINE,), slots(saved, word_size, _USER_REGS), saved, is_genuine)


_STACK_ADJUSTMENTS = (
    *adjustments("little", (0x0001_0113, 0x800F_FFFF)),  # addi sp, sp, n
    *adjustments("little", (0x0101, 0xFF83), (0x6101, 0xFF83), size=2),  # c.addi, c.addi16sp
    *adjustments("little", (0x0001_0133, 0xFE0F_FFFF), register=_SP),  # add sp, sp, rN
    *adjustments("little", (0x9102, 0xFF83), size=2, register=_SP),
)

# addi sp,sp,-16; sd ra,8(sp); jalr a3; ld ra,8(sp); addi sp,sp,16; ret: compressed, and not
_PYTHON_TRAMPOLINES = (
    bytes.fromhex("4111 06e4 8296 a260 4101 8280"),
    bytes.fromhex("130101ff 23341100 e7800600 83308100 13010101 67800000"),
)

RISCV64 = Arch(
    name="riscv64",
    byte_order="little",
    elf_machine=243,
    address_size=8,
    word_size=8,
    register_names=numbered("x", range(1, 32)) | {name: n for n, name in enumerate(_ABI_NAMES.split(), 1)},
    sp=_SP,
    result=10,
    lr=_RA,
    millicode_lr=5,
    frame_pointer=8,
    words_above_frame_pointer=0,
    callee_saved=frozenset({8, 9, *range(18, 28)}),
    handler_registers=frozenset(range(10, 14)),
    perf_registers=same_numbers(range(1, 32)),
    perf_pc=(0,),
    perf_masks=(low_bits(32),),
    status_registers=_USER_REGS,
    status_pc=0,
    signal_frames=(_frame(304, 8, _is_frame),),
    stack_adjustments=_STACK_ADJUSTMENTS,
    perf_names=f"pc {_ABI_NAMES}",
    plt_alignment=16,
    python_trampolines=_PYTHON_TRAMPOLINES,
    folder="riscv",
)

RISCV32 = RISCV64._replace(
    name="riscv32",
    address_size=4,
    word_size=4,
    python_trampolines=(),
    perf_may_call_it_64_bit=True,
    signal_frames=(_frame(288, 4, _is_frame_32),),
)

ARCHES = (RISCV64, RISCV32)
