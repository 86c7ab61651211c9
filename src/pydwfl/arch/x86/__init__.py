"""x86-64, x32 and i386."""

from pydwfl.arch.descriptor import Arch, low_bits, name_run, numbered, unused
from pydwfl.arch.signals import FrameCandidate, SignalFrame, TrampolineInstruction, hex_instructions, slots

_NAMES_64 = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"]
_NAMES_32 = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"]
_ESP = 4
_PERF_MASK_64 = 0xFF_0FFF
_SIGCONTEXT_64 = (*range(8, 16), 5, 4, 6, 3, 1, 0, 2, 7)  # and then rip


def _frame_64(call: int, saved: int) -> SignalFrame:
    """The trampoline is always the program's own. It sets rax or eax and makes the call."""
    number = call.to_bytes(4, "little").hex()
    trampolines = tuple(hex_instructions(move + number, "0f05") for move in ("48c7c0", "b8"))
    return SignalFrame(trampolines, slots(saved, 8, _SIGCONTEXT_64), saved + 8 * len(_SIGCONTEXT_64))


# Offsets in i386's sigcontext, and where that is in each layout.
_GS, _ES, _DS, _SAVED, _EIP, _CS, _ESP_AGAIN, _SS = 0, 8, 12, 16, 56, 60, 68, 72
_OLD_CONTEXT, _RT_CONTEXT = 4, 160
_PUSHAD = (7, 6, 5, 4, 3, 2, 1, 0)
_USER_SEGMENTS = {(0x73, 0x7B), (0x23, 0x2B)}  # code and data, under a 32-bit and a 64-bit kernel


def _has_context_32(frame: FrameCandidate, context: int) -> bool:
    cs, ss, ds, es = (frame.number(context + offset, 2) for offset in (_CS, _SS, _DS, _ES))
    return (
        (cs, ss) in _USER_SEGMENTS
        and ds == es == ss
        and frame.int32(context + _ESP_AGAIN) == frame.saved_sp()
    )


def _is_old_frame_32(frame: FrameCandidate) -> bool:
    # A function that runs over a dead frame has its own words at SP, in place of these small numbers.
    was_popped = frame.registers[_ESP] != frame.address
    return (
        (was_popped or frame.has_signal_number(0))
        and frame.int32(_OLD_CONTEXT + _GS) <= 0xFFFF
        and _has_context_32(frame, _OLD_CONTEXT)
    )


def _is_rt_frame_32(frame: FrameCandidate) -> bool:
    has_arguments = frame.has_signal_number(0) and frame.points_to(4, 12) and frame.points_to(8, 140)
    return has_arguments and _has_context_32(frame, _RT_CONTEXT)


_RT_FRAME_32 = SignalFrame(
    trampolines=(hex_instructions("b8ad000000", "cd80"),),  # mov $173, %eax; int $0x80
    saved=slots(_RT_CONTEXT + _SAVED, 4, _PUSHAD),
    saved_pc=_RT_CONTEXT + _EIP,
    is_genuine=_is_rt_frame_32,
)

_OLD_FRAME_32 = SignalFrame(
    trampolines=(
        (TrampolineInstruction(b"\x58", sp_change=4), *hex_instructions("b877000000", "cd80")),
    ),  # pop %eax first
    saved=slots(_OLD_CONTEXT + _SAVED, 4, _PUSHAD),
    saved_pc=_OLD_CONTEXT + _EIP,
    is_genuine=_is_old_frame_32,
)

_PERF_NAMES = " ".join(
    [
        f"AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS {name_run('R', 8, 15)}",
        *["unknown"] * 8,
        *(f"XMM{half // 2}" for half in range(32)),
    ]
)

_VENDORS_WITH_IBS = b"AuthenticAMD", b"HygonGenuine"

_ENDBR64 = bytes.fromhex("f30f1efa")
_PYTHON_TRAMPOLINES = (
    bytes.fromhex("4883ec08 ffd1 4883c408 c3"),  # sub $8,%rsp; call *%rcx; add $8,%rsp; ret
    bytes.fromhex("55 4889e5 ffd1 5d c3"),  # push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret
)

X86_64 = Arch(
    name="x86_64",
    aliases="amd64|x86-64",
    byte_order="little",
    elf_machine=62,
    address_size=8,
    word_size=8,
    register_names={name: n for n, name in enumerate(_NAMES_64)} | numbered("r", range(8, 16)) | {"rip": 16},
    sp=7,
    result=0,
    pc=16,
    frame_pointer=6,
    words_above_frame_pointer=2,
    callee_saved=frozenset({3, 6, 12, 13, 14, 15}),
    perf_registers=dict(enumerate([0, 3, 2, 1, 4, 5, 6, 7])) | {n + 8: n for n in range(8, 16)},
    perf_pc=(8,),
    perf_masks=(_PERF_MASK_64,),
    status_registers=(15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, *unused(4), 7, *unused(7)),
    status_pc=16,
    signal_frames=(_frame_64(15, saved=40),),
    red_zone=128,
    python_trampolines=(*_PYTHON_TRAMPOLINES, *(_ENDBR64 + code for code in _PYTHON_TRAMPOLINES)),
    handler_registers=frozenset({0, 1}),
    return_thunk_end=bytes.fromhex("488d642408 c3"),  # lea 8(%rsp), %rsp; ret
    precise_events_lag=True,
    vendors_of_unknown_lag=_VENDORS_WITH_IBS,
    perf_names=_PERF_NAMES,
    plt_alignment=8,
    folder="x86",
)

X32 = X86_64._replace(
    name="x32",
    aliases="",
    address_size=4,
    python_trampolines=(),
    signal_frames=(_frame_64(0x4000_0201, saved=24),),
)

I386 = Arch(
    name="i386",
    aliases="i[4-6]86|x86",
    byte_order="little",
    elf_machine=3,
    address_size=4,
    word_size=4,
    int64_alignment=4,
    register_names={name: n for n, name in enumerate(_NAMES_32)},
    sp=_ESP,
    result=0,
    pc=8,
    frame_pointer=5,
    words_above_frame_pointer=2,
    callee_saved=frozenset({3, 5, 6, 7}),
    perf_registers=dict(enumerate([0, 3, 1, 2, 6, 7, 5, 4])),
    perf_pc=(8,),
    perf_masks=(low_bits(16), _PERF_MASK_64),
    status_registers=(3, 1, 2, 6, 7, 5, 0, *unused(8), 4, None),
    status_pc=12,
    signal_frames=(_RT_FRAME_32, _OLD_FRAME_32),
    handler_registers=frozenset({0, 2}),
    doubted_frame_size=28,  # a compiler rounds any frame with calls up to 16, 32, ...
    precise_events_lag=True,
    vendors_of_unknown_lag=_VENDORS_WITH_IBS,
    perf_names=_PERF_NAMES,
    plt_alignment=8,
    folder="x86",
)

ARCHES = (X86_64, X32, I386)
