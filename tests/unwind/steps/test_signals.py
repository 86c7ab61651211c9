"""Signal frames, as real kernels and qemu-user build them."""

import json
import struct

import pytest

import pydwfl
from pydwfl.arch.live_frame import LiveFrame
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf
from pydwfl.unwind.steps.code_point import CodePoint
from pydwfl.unwind.steps.signal import rule_from_stack, trampoline_rule

from support import run, shared
from support.machines import MACHINES, need_libdw_for
from support.stepper import CODE_REACH, address_space, stepped_run

CORPUS = """aarch64 aarch64-pac aarch64-sve arm arm-on-aarch64 arm-on-aarch64-exidx i386 i386-on-x86_64
loongarch64 mips64el ppc64le riscv64 s390x x86_64"""
REAL_FRAMES = [name for name, machine in MACHINES.items() if machine.has_real_signal_frames]
KERNEL_TRAMPOLINES = [name for name in REAL_FRAMES if name not in ("x86_64", "x86_64-musl", "arm")]
CODE_OFFSET = 0x100


def run_of(name):
    return stepped_run(name, "-g") if name == "arm" else stepped_run(name)


def in_trampoline(name):
    steps = [step for step in run_of(name) if step.is_in_trampoline]
    assert len(steps) >= 4  # old-style, rt, nested, and on an alternate stack
    return steps


def cursor_at(machine, step, **changes):
    frame = LiveFrame(
        machine.descriptor,
        machine.kernel_page,
        step.values["pc"],
        True,
        machine.by_number(step.values),
        step.stack.read,
        lambda address: any(mapping.start <= address < mapping.end for mapping in step.mappings),
    )
    return frame._replace(**changes)


def image_of(cpu, code):
    """An ELF file with no sections, and `code` at the address CODE_OFFSET."""
    order, size = "<>"[cpu.byte_order == "big"], CODE_OFFSET + len(code)
    ident = b"\x7fELF" + bytes([cpu.address_size // 4, 1 + (cpu.byte_order == "big"), 1])
    if cpu.address_size == 8:
        layout, segment = "16sHHIQQQI6H", struct.pack(order + "II6Q", 1, 5, 0, 0, 0, size, size, 1)
    else:
        layout, segment = "16sHHIIIII6H", struct.pack(order + "8I", 1, 0, 0, 0, size, size, 5, 1)
    start = struct.calcsize(order + layout)
    fields = ident, 3, cpu.elf_machine, 1, 0, start, 0, cpu.elf_flags, start, len(segment), 1, 0, 0, 0
    return (struct.pack(order + layout, *fields) + segment).ljust(CODE_OFFSET, b"\0") + code


def place_in(cpu, code, distance, is_activation=True):
    binary = Binary(Elf.from_bytes(image_of(cpu, code), "code"), lambda _: None, lambda _: None)
    return CodePoint(cpu, binary, CODE_OFFSET + distance, is_activation)


def assert_restores_everything(rule, machine, step):
    cpu = machine.descriptor

    def load(value):
        address = machine.by_number(step.values)[value.base] + value.offset
        return int.from_bytes(step.stack.read(address, cpu.word_size), cpu.byte_order)

    interrupted = step.callers[0].interrupted
    assert rule is not None
    assert load(rule.return_address) == interrupted["pc"]
    assert {number: load(value) for number, value in rule.restored} == machine.by_number(interrupted)


@pytest.mark.parametrize("name", REAL_FRAMES)
def test_each_instruction_of_a_trampoline_is_known_by_its_code(name):
    machine = MACHINES[name]
    for step in in_trampoline(name):
        rule = trampoline_rule(place_in(machine.descriptor, step.code, CODE_REACH))
        assert_restores_everything(rule, machine, step)


@pytest.mark.parametrize("name", KERNEL_TRAMPOLINES)
def test_each_instruction_of_a_trampoline_is_known_by_the_stack_alone(name):
    machine = MACHINES[name]
    for step in in_trampoline(name):
        assert_restores_everything(rule_from_stack(cursor_at(machine, step)), machine, step)


@pytest.mark.parametrize("name", KERNEL_TRAMPOLINES)
def test_no_other_stack_passes_for_a_signal_frame(name):
    """Handlers that have not moved SP yet are the hard case: the frame is there, as a stale one would be."""
    for step in run_of(name):
        if not step.is_in_trampoline:
            assert rule_from_stack(cursor_at(MACHINES[name], step, module="[vdso]")) is None


def test_an_i386_system_call_over_a_stale_frame_is_no_signal():
    for step in in_trampoline("i386"):
        return_address = step.callers[0].pc.to_bytes(4, "little")
        stack = pydwfl.StackCopy(step.stack.sp, return_address + step.stack.data[4:])
        assert rule_from_stack(cursor_at(MACHINES["i386"], step, read=stack.read)) is None


def test_a_helper_in_the_arm_vector_page_is_no_signal():
    step, machine = in_trampoline("armeb")[0], MACHINES["armeb"]
    assert rule_from_stack(cursor_at(machine, step, module="[vectors]", pc=0xFFFF0500))
    assert rule_from_stack(cursor_at(machine, step, module="[vectors]", pc=0xFFFF0FE0)) is None


@pytest.mark.parametrize("name", KERNEL_TRAMPOLINES)
def test_a_frame_cut_off_by_the_stack_copy_is_not_taken(name):
    step = in_trampoline(name)[0]
    short = pydwfl.StackCopy(step.stack.sp, step.stack.data[:32])
    assert rule_from_stack(cursor_at(MACHINES[name], step, read=short.read)) is None


@pytest.mark.parametrize("name", ["ppc64le", "ppc64"])
def test_the_ppc64_trampoline_moves_sp_midway(name):
    cpu = MACHINES[name].descriptor
    bctrl_addi_li_sc = 0x4E800421, 0x38210080, 0x380000AC, 0x44000002
    code = b"".join(word.to_bytes(4, cpu.byte_order) for word in bctrl_addi_li_sc)
    nip = 168 + 64 + 32 * 8  # uc_mcontext, its gp_regs, and the 33rd of those
    found = [
        trampoline_rule(place_in(cpu, code, distance)).return_address.offset for distance in (0, 4, 8, 12)
    ]
    assert found == [128 + nip, 128 + nip, nip, nip]


def test_a_thread_inside_sigreturn_has_its_pc_past_the_trampoline():
    cpu, code = MACHINES["x86_64"].descriptor, bytes.fromhex("48c7c00f000000 0f05 90")
    assert trampoline_rule(place_in(cpu, code, 9)) == trampoline_rule(place_in(cpu, code, 0)) is not None
    assert trampoline_rule(place_in(cpu, code, 9, is_activation=False)) is None


def test_the_function_after_a_trampoline_is_not_part_of_it(tmp_path):
    source = """.globl restorer, _start; .type restorer, @function; .type _start, @function
        restorer: mov $15, %rax; syscall; .size restorer, 9
        _start: ret; .size _start, 1\n"""
    run("gcc", "-xassembler", "-nostdlib", "-static", "-o", tmp_path / "program", "-", input=source)
    binary = Binary(Elf.open(str(tmp_path / "program")), lambda _: None, lambda _: None)
    entry = CodePoint(binary.elf.arch, binary, binary.elf.entry, True)
    assert trampoline_rule(entry._replace(pc=entry.pc - 2)) is not None
    assert trampoline_rule(entry) is None


def test_another_system_call_is_no_trampoline():
    cpu, exit_group = MACHINES["x86_64"].descriptor, bytes.fromhex("48c7c0e7000000 0f05 90")
    assert [trampoline_rule(place_in(cpu, exit_group, distance)) for distance in (0, 7, 9)] == [None] * 3


def test_i386_without_the_bytes_of_its_vdso():
    steps = [step for step in run_of("i386") if step.interrupted_stacks]
    space = address_space(mapping._replace(image=None) for mapping in steps[0].mappings)
    with pydwfl.Unwinder() as unwinder:
        for step in steps:
            stack = unwinder.unwind(space, step.registers, step)
            interrupted = next(index for index, caller in enumerate(step.callers, 1) if caller.interrupted)
            assert list(stack.pcs) == step.chain[: len(stack.pcs)]
            if stack.frames[0].module != "[vdso]" or step.is_in_trampoline:
                assert len(stack.pcs) > interrupted


@pytest.mark.parametrize("name", ["x86_64", "i386", "aarch64", "s390x"])
def test_the_interrupted_pc_is_exact(name):
    with pydwfl.Unwinder(inline=False) as unwinder:
        for step in run_of(name):
            if len(step.callers) > 1 and step.callers[1].interrupted:
                _, trampoline, interrupted, *_ = unwinder.unwind(step.space, step.registers, step).frames
                assert (interrupted.pc, interrupted.via) == (step.callers[1].pc, "signal")
                assert trampoline.is_activation and interrupted.is_activation
                assert interrupted.address % 4096 == interrupted.pc % 4096


@pytest.mark.parametrize("has_vdso", [True, False], ids=["with-vdso", "without"])
@pytest.mark.parametrize("case", CORPUS.split())
def test_recordings_from_real_kernels(case, has_vdso, tmp_path):
    folder = shared(f"corpus/{case}")
    truth = json.loads((folder / "truth.json").read_text())
    need_libdw_for(truth["arch"])
    cache = folder / "buildid" if has_vdso and (folder / "buildid").exists() else tmp_path
    in_handler = 0
    with pydwfl.open(
        folder / "perf.data", symfs=folder / "sysroot", buildid_dir=cache, inline=False
    ) as recording:
        for sample in recording:
            ours = [f.function for f in sample.frames if (f.function or "").startswith(("wl_", "main"))]
            signal_steps = [frame.via for frame in sample.frames].count("signal")
            if ours[:1] == ["wl_signal_spin"]:
                in_handler += 1
                assert (ours, signal_steps) == (truth["chains"]["wl_signal_spin"], 1)
            elif ours[:1] == ["wl_clock_loop"]:
                assert signal_steps == 0
    assert in_handler > 5


@pytest.mark.parametrize("is_executable", [False, True])
@pytest.mark.parametrize("is_in_handler", [False, True])
def test_trampoline_on_the_stack(is_in_handler, is_executable):
    """A real frame of s390x, with its trampoline moved to where Linux had it before 5.14."""
    leaving = in_trampoline("s390x")[0]
    entry = next(step for step in run_of("s390x") if step.chain[1:] == leaving.chain)
    step, sp = entry if is_in_handler else leaving, leaving.values["sp"]
    moved, space = sp + 8, address_space(step.mappings)
    if is_executable:
        space.map(sp, sp + 4096, 0, "[stack]")
    registers = pydwfl.Registers("s390x", **step.values | {"r14" if is_in_handler else "pc": moved})

    def unwind(code):
        data = bytearray(step.stack.data)
        data[8:10] = code
        with pydwfl.Unwinder() as unwinder:
            return unwinder.unwind(space, registers, pydwfl.StackCopy(sp, data))

    stack = unwind(leaving.code[CODE_REACH : CODE_REACH + 2])
    assert stack.pcs == [moved if pc == leaving.values["pc"] else pc for pc in step.chain]
    assert stack.end == "complete"
    assert unwind(b"\x07\x07").end == ("no-unwind-info" if is_executable else "unmapped")
