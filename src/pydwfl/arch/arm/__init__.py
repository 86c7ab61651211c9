"""32-bit ARM and Thumb, under a 32-bit or a 64-bit kernel."""

from collections.abc import Iterator

from pydwfl.arch.descriptor import Arch, adjustments, low_bits, name_run, numbered, same_numbers, unused
from pydwfl.arch.signals import (
    SIGINFO_SIZE,
    FrameCandidate,
    SignalFrame,
    Trampoline,
    TrampolineInstruction,
    instructions,
    slots,
)
from pydwfl.model import ByteOrder

# Offsets in a ucontext.
_OLD_MASK, _SAVED, _SAVED_PC, _SAVED_CPSR, _SIGNAL_MASK = 28, 32, 92, 96, 104
_OLD_STYLE_MAGIC = 0x5AC3_C35A
_MODE_BITS, _USER_MODE = 0x1F, 0x10
_SIGRETURN, _RT_SIGRETURN = 119, 173
_VECTOR_TRAMPOLINES = range(0xFFFF_0500, 0xFFFF_0540)  # the rest of that page is helper functions


def _has_context(frame: FrameCandidate, context: int) -> bool:
    return (
        frame.page != "[vdso]"  # which has no trampoline on ARM
        and (frame.page != "[vectors]" or frame.pc in _VECTOR_TRAMPOLINES)
        and frame.int32(context + _SAVED_CPSR) & _MODE_BITS == _USER_MODE
        and frame.int32(context + _OLD_MASK) == frame.int32(context + _SIGNAL_MASK)
    )


def _is_old_frame(frame: FrameCandidate) -> bool:
    return _has_context(frame, 0) and frame.int32(0) in (_OLD_STYLE_MAGIC, 0)  # qemu-user writes no magic


def _is_rt_frame(frame: FrameCandidate) -> bool:
    return (
        _has_context(frame, SIGINFO_SIZE)
        and frame.has_signal_number(0)
        and frame.has_blank_context_head(SIGINFO_SIZE)
        and frame.is_well_placed(SIGINFO_SIZE)
    )


def _trampolines(call: int, order: ByteOrder) -> Iterator[Trampoline]:
    """Each form sets r7 and traps. Kernels repeat the number in the trap; C libraries do not."""
    for number in 0, call, 0x90_0000 | call:
        yield instructions(order, 0xE3A0_7000 | call, 0xEF00_0000 | number)
    for number in 0, call:
        yield instructions(order, 0x2700 | call, 0xDF00 | number, size=2)
    first_half, second_half, trap = instructions(order, 0xF04F, 0x0700 | call, 0xDF00, size=2)
    yield TrampolineInstruction(first_half.code + second_half.code), trap


def _frames(*code_orders: ByteOrder) -> tuple[SignalFrame, ...]:
    layouts = (_SIGRETURN, 0, _is_old_frame), (_RT_SIGRETURN, SIGINFO_SIZE, _is_rt_frame)
    return tuple(
        SignalFrame(
            tuple(trampoline for order in code_orders for trampoline in _trampolines(call, order)),
            slots(context + _SAVED, 4, tuple(range(15))),
            context + _SAVED_PC,
            is_genuine,
            not_preserved=frozenset({7}),
        )
        for call, context, is_genuine in layouts
    )


_STACK_ADJUSTMENTS = (
    *adjustments(
        "little",
        (0xE28D_D000, 0xFFFF_F000),  # add sp, sp, #n
        (0xE8BD_0000, 0xFFFF_8000),  # pop, but not of pc
        (0x0000_E8BD, 0x8000_FFFF),  # the same in Thumb
        (0x0D00_F10D, 0x8F00_FBEF),  # add.w sp, sp, #n
        (0x0D00_F20D, 0x8F00_FBFF),  # addw sp, sp, #n
    ),
    *adjustments("little", (0xB000, 0xFF80), (0x4485, 0xFF87), size=2),  # add sp, #n; add sp, rn
    # The same additions to Thumb's frame pointer.
    *adjustments("little", (0x0700_F107, 0x8F00_FBEF), (0x0700_F207, 0x8F00_FBFF), register=7),
    *adjustments("little", (0x3700, 0xFF00), size=2, register=7),
    # LLVM describes only the last step of a prologue: sub, sub.w and sub sp, #n.
    *adjustments("little", (0xE24D_D000, 0xFFFF_F000), (0x0D00_F1AD, 0x8F00_FBEF), register=13),
    *adjustments("little", (0xB080, 0xFF80), size=2, register=13),
)

ARM = Arch(
    name="arm",
    aliases=r"armhf|armel|armv\d[a-z]*l|armv\d",
    byte_order="little",
    elf_machine=40,
    address_size=4,
    word_size=4,
    register_names=numbered("r", range(16)),
    sp=13,
    result=0,
    lr=14,
    pc=15,
    frame_pointer=11,
    words_above_frame_pointer=2,
    callee_saved=frozenset(range(4, 12)),
    perf_registers=same_numbers(range(15)),
    perf_pc=(32, 15),  # older arm64 kernels leave slot 15 zero and fill only their own
    perf_masks=(low_bits(16), low_bits(33), low_bits(33) | 1 << 46),  # a 64-bit perf asks for its own
    status_registers=(*range(15), *unused(3)),
    status_pc=15,
    signal_frames=_frames("little"),
    pc_mask=0xFFFF_FFFE,  # bit 0 selects Thumb
    stack_adjustments=_STACK_ADJUSTMENTS,
    native_decoder="pd_decode_arm",
    perf_names=f"{name_run('r', 0, 10)} fp ip sp lr pc",
    plt_alignment=4,
    folder="arm",
)

# Instructions stay little-endian from ARMv6 on.
ARMEB = ARM._replace(aliases=r"armeb|armv\d[a-z]*b", byte_order="big", signal_frames=_frames("little", "big"))

ARCHES = (ARM, ARMEB)
