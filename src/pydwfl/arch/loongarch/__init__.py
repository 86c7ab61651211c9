"""LoongArch."""

from pydwfl.arch.descriptor import Arch, adjustments, low_bits, name_run, numbered, same_numbers, unused
from pydwfl.arch.signals import SignalFrame, instructions, is_plain_rt_frame, slots

_RA = 1
_GPRS = (None, *range(1, 32))
_SAVED_PC = 304
_SYSCALL = 0x002B_0000


_SIGNAL_FRAME = SignalFrame(
    trampolines=(
        instructions("little", 0x0382_2C0B, _SYSCALL),  # ori a7, zero, 139
        instructions("little", 0x0282_2C0B, _SYSCALL),  # addi.w a7, zero, 139
    ),
    saved=slots(_SAVED_PC + 8, 8, _GPRS),
    saved_pc=_SAVED_PC,
    is_genuine=lambda frame: is_plain_rt_frame(frame, _RA),
)

LOONGARCH64 = Arch(
    name="loongarch64",
    aliases="loong64|loongarch",
    byte_order="little",
    elf_machine=258,
    address_size=8,
    word_size=8,
    libdw_since=(0, 190),
    register_names=numbered("r", range(1, 32)) | {"ra": _RA},
    sp=3,
    result=4,
    lr=_RA,
    frame_pointer=22,
    words_above_frame_pointer=0,
    callee_saved=frozenset(range(22, 32)),
    handler_registers=frozenset(range(4, 8)),
    perf_registers=same_numbers(range(1, 32)),
    perf_pc=(0,),
    perf_masks=(low_bits(32),),
    status_registers=(*_GPRS, *unused(13)),
    status_pc=33,
    signal_frames=(_SIGNAL_FRAME,),
    stack_adjustments=adjustments("little", (0x02C0_0063, 0xFFE0_03FF)),  # addi.d sp, sp, n
    perf_names=f"PC {name_run('%r', 1, 31)}",
    plt_alignment=16,
    folder="loongarch",
)

ARCHES = (LOONGARCH64,)
