"""C-SKY, ABI version 2. libdw numbers the registers of no other."""

from pydwfl.arch.descriptor import Arch, low_bits, name_run, numbered, unused
from pydwfl.arch.signals import SIGINFO_SIZE, SignalFrame, hex_instructions, is_plain_rt_frame, slots

_SP, _LR, _TLS = 14, 15, 31

# perf, ptrace and signal frames all have the kernel's own order.
_PT_REGS = (_TLS, _LR, None, None, _SP, None, *range(14), *range(16, 31), *unused(3))
_PC = 2
_INFO = 12
_SAVED = _INFO + SIGINFO_SIZE + 20


_SIGNAL_FRAME = SignalFrame(
    trampolines=(hex_instructions("07ea8b00", "00c02020"),),  # movi r7, 139; trap 0
    saved=slots(_SAVED, 4, _PT_REGS),
    saved_pc=_SAVED + 4 * _PC,
    is_genuine=lambda frame: is_plain_rt_frame(frame, _LR, _INFO),
    not_preserved=frozenset({7}),
)

CSKY = Arch(
    name="csky",
    byte_order="little",
    elf_machine=252,
    elf_flags=0x2000_0000,
    address_size=4,
    word_size=4,
    int64_alignment=4,
    register_names=numbered("r", range(32)) | {"lr": _LR},
    sp=_SP,
    result=0,
    lr=_LR,
    frame_pointer=8,
    callee_saved=frozenset({*range(4, 12), 16, 17}),
    perf_registers={index: number for index, number in enumerate(_PT_REGS) if number is not None},
    perf_pc=(_PC,),
    perf_masks=(low_bits(38),),
    status_registers=_PT_REGS,
    status_pc=_PC,
    signal_frames=(_SIGNAL_FRAME,),
    perf_names=f"tls lr pc sr sp orig_a0 {name_run('a', 0, 3)} {name_run('regs', 0, 9)} "
    f"{name_run('exregs', 0, 14)} hi lo",
    folder="csky",
)

ARCHES = (CSKY,)
