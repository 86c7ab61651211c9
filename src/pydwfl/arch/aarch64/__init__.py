"""64-bit ARM."""

from pydwfl.arch.descriptor import Arch, adjustments, low_bits, name_run, numbered, same_numbers, unused
from pydwfl.arch.signals import SIGINFO_SIZE, FrameCandidate, SignalFrame, instructions, slots

_VG = 46  # the SVE vector length, which CFA expressions multiply by
_FP, _LR = 29, 30

_SAVED, _SAVED_PC, _SAVED_PSTATE, _EXTENSIONS = 312, 568, 576, 592
_FPSIMD_MAGIC = 0x4650_8001
_MODE_BITS = 0x1F  # all clear for a 64-bit task
_SVC = 0xD400_0001


def _is_frame(frame: FrameCandidate) -> bool:
    # While the handler runs, x29 points to a frame record that the kernel puts above the saved state.
    record = frame.registers.get(_FP)
    return (
        frame.was_returned_to(_LR)
        and frame.int32(_EXTENSIONS) == _FPSIMD_MAGIC
        and frame.has_blank_context_head(SIGINFO_SIZE)
        and frame.pointer(_SAVED_PSTATE) & _MODE_BITS == 0
        and frame.is_well_placed(SIGINFO_SIZE)
        and (record is None or record > frame.address + _EXTENSIONS)
        and (record is None or not frame.lies_below_saved_sp() or record < frame.saved_sp())
    )


_STACK_ADJUSTMENTS = adjustments(
    "little",
    (0x9100_03FF, 0xFF80_03FF),  # add sp, sp, #n
    (0x28C0_03E0, 0x3BE0_03E0),  # ldp a, b, [sp], #n
    (0xF840_07E0, 0xFBF0_0FE0),  # ldr a, [sp], #n
)

_SIGNAL_FRAME = SignalFrame(
    trampolines=(
        instructions("little", 0xD280_1168, _SVC),  # mov x8, #139
        instructions("little", 0x5280_1168, _SVC),  # mov w8, #139
    ),
    saved=slots(_SAVED, 8, tuple(range(32))),
    saved_pc=_SAVED_PC,
    is_genuine=_is_frame,
    not_preserved=frozenset({_FP}),
)

_CALL_X3 = 0xA9BF7BFD, 0x910003FD, 0xD63F0060, 0xA8C17BFD  # stp x29,x30; mov x29,sp; blr x3; ldp x29,x30
_RET, _BTI_C, _PACIASP, _AUTIASP = 0xD65F03C0, 0xD503245F, 0xD503233F, 0xD50323BF
_PYTHON_TRAMPOLINES = tuple(
    b"".join(word.to_bytes(4, "little") for word in (*landing_pad, *body, _RET))
    for body in (_CALL_X3, (_PACIASP, *_CALL_X3, _AUTIASP))
    for landing_pad in ((), (_BTI_C,))
)

AARCH64 = Arch(
    name="aarch64",
    aliases="arm64",
    byte_order="little",
    elf_machine=183,
    address_size=8,
    word_size=8,
    register_names=numbered("x", range(31)) | {"sp": 31, "vg": _VG},
    sp=31,
    result=0,
    lr=_LR,
    frame_pointer=_FP,
    words_above_frame_pointer=2,
    callee_saved=frozenset({*range(19, 30), _VG}),
    handler_registers=frozenset(range(4)),
    perf_registers=same_numbers([*range(32), _VG]),
    perf_pc=(32,),
    perf_masks=(low_bits(33), low_bits(33) | 1 << _VG),
    status_registers=(*range(32), *unused(2)),
    status_pc=32,
    signal_frames=(_SIGNAL_FRAME,),
    signs_return_addresses=True,
    smallest_go_frame=16,
    stack_adjustments=_STACK_ADJUSTMENTS,
    perf_names=f"{name_run('x', 0, 29)} lr sp pc {'unknown ' * 13}vg",
    plt_alignment=4,
    python_trampolines=_PYTHON_TRAMPOLINES,
    folder="aarch64",
)

ARCHES = (AARCH64, AARCH64._replace(aliases="aarch64_be", byte_order="big"))
