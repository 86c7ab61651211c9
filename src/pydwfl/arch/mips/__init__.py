"""MIPS: the o32, n32 and n64 ABIs, in either byte order."""

from functools import partial

from pydwfl.arch.descriptor import Arch, low_bits, name_run, numbered, same_numbers, unused
from pydwfl.arch.signals import (
    FrameCandidate,
    SignalFrame,
    Trampoline,
    instructions,
    is_plain_rt_frame,
    slots,
)
from pydwfl.model import ByteOrder

_GP, _RA = 28, 31
_EF_MIPS_ABI2 = 0x20
_GPRS = (None, *range(1, 32))

# A signal frame starts with room for the handler's arguments. Registers take 8 bytes in every ABI.
_INFO = 24
_PC_AFTER_GPRS = 576


def _trampolines(call: int, byte_order: ByteOrder) -> tuple[Trampoline, ...]:
    return (instructions(byte_order, 0x2402_0000 | call, 0x0000_000C),)  # li v0, call; syscall


def _is_rt_frame(frame: FrameCandidate, saved: int) -> bool:
    return is_plain_rt_frame(frame, _RA, _INFO, size_field=1) and frame.number(saved, 8) == 0


def _is_old_frame(frame: FrameCandidate, saved: int) -> bool:
    # Only r0 marks this layout, so one on an alternate stack cannot be told from chance.
    return frame.was_returned_to(_RA) and frame.number(saved, 8) == 0 and frame.lies_below_saved_sp()


def _frame_64(call: int, saved: int, byte_order: ByteOrder) -> SignalFrame:
    return SignalFrame(
        _trampolines(call, byte_order),
        slots(saved, 8, _GPRS),
        saved + _PC_AFTER_GPRS,
        partial(_is_rt_frame, saved=saved),
    )


def _frames_o32(byte_order: ByteOrder) -> tuple[SignalFrame, ...]:
    low_half = 4 if byte_order == "big" else 0
    return tuple(
        SignalFrame(
            _trampolines(call, byte_order),
            slots(saved + low_half, 8, _GPRS),
            saved + low_half - 8,
            partial(is_genuine, saved=saved),
            frozenset({_GP}),  # which o32 does not preserve
        )
        for call, saved, is_genuine in ((4193, 192, _is_rt_frame), (4119, 40, _is_old_frame))
    )


def _abis(byte_order: ByteOrder) -> tuple[Arch, ...]:
    suffix = "el" if byte_order == "little" else "(eb)?"
    n64 = Arch(
        name="mips64",
        aliases=f"mips64(r6)?{suffix}",
        byte_order=byte_order,
        elf_machine=8,
        address_size=8,
        word_size=8,
        libdw_since=(0, 192),
        register_names=numbered("r", range(1, 32)) | {"ra": _RA},
        sp=29,
        result=2,
        lr=_RA,
        frame_pointer=30,
        callee_saved=frozenset({*range(16, 24), _GP, 30}),
        handler_registers=frozenset(range(4, 8)),
        perf_registers=same_numbers([*range(1, 26), *range(28, 32)]),  # the kernel keeps r26 and r27
        perf_pc=(0,),
        perf_masks=(low_bits(32),),
        status_registers=(*_GPRS, *unused(13)),
        status_pc=34,
        signal_frames=(_frame_64(5211, 192, byte_order),),
        pc_mask=low_bits(64) - 1,  # bit 0 selects microMIPS or MIPS16
        leaf_looks_outermost=True,
        perf_names=f"PC {name_run('$', 1, 31)}",
        # The stubs are not decoded: they find their slot through a register that may differ within one file.
        stub_sections=(".MIPS.stubs",),
        folder="mips",
    )
    narrow = n64._replace(name="mips", address_size=4, pc_mask=low_bits(32) - 1)
    o32 = narrow._replace(
        aliases=f"mips(r6)?{suffix}",
        word_size=4,
        status_registers=(*unused(6), *_GPRS, *unused(7)),
        status_pc=40,
        signal_frames=_frames_o32(byte_order),
    )
    n32 = narrow._replace(
        aliases=f"mipsn32(r6)?{suffix}",
        elf_flags=_EF_MIPS_ABI2,
        signal_frames=(_frame_64(6211, 176, byte_order),),
    )
    return n64, o32, n32


ARCHES = (*_abis("big"), *_abis("little"))
