"""Cores written by the kernel, by gdb and by qemu-user."""

import os
import shutil
import signal
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pydwfl
from pydwfl import libdw
from pydwfl.elf.file import PF_X, Elf

from support import pydwfl as command_line
from support import run
from support.cores import NT_AUXV, NT_FILE, kernel_core, qemu_core, replace_notes
from support.machines import MACHINES
from support.targets import CRASHED_CHAINS, PARKED_CHAINS, build, eu_stack, functions, own_chains, started

REBUILT = "-O0"


def stacks_in(path, **options):
    with pydwfl.open_core(path, **options) as core:
        return core.stacks()


def first(stacks):
    return next(iter(stacks.values()))


@pytest.fixture(scope="module")
def native_core(tmp_path_factory):
    return kernel_core(build("threads", tmp_path_factory.mktemp("core") / "threads"))


@pytest.mark.parametrize("machine", ["x86_64", "i386"])
def test_a_kernel_core_matches_the_source_and_eu_stack(tmp_path, machine):
    path = kernel_core(build("threads", tmp_path / "threads", machine=machine))
    with pydwfl.open_core(path) as core:
        stacks = core.stacks()
        assert (core.arch, core.signal, core.missing_bytes) == (machine, signal.SIGSEGV, 0)
        assert core.thread_names()[core.pid] == "threads"
    assert first(stacks).frames[0].function == "crash"
    assert own_chains(stacks) == CRASHED_CHAINS
    assert {stack.end for stack in stacks.values()} == {"complete"}
    if machine == "x86_64":  # eu-stack loses its way in a 32-bit process
        assert {tid: stack.pcs for tid, stack in stacks.items()} == eu_stack("--core", path)
    with pytest.raises(pydwfl.Error, match="closed"):
        core.stacks()


def test_a_gcore_matches_the_running_process(threads, tmp_path):
    with started(threads) as child:
        expected = eu_stack("-p", child.pid)
        child.settle()
        run("gcore", "-o", tmp_path / "core", child.pid)
    stacks = stacks_in(tmp_path / f"core.{child.pid}")
    assert own_chains(stacks) == PARKED_CHAINS
    assert {tid: stack.pcs for tid, stack in stacks.items()} == expected


@pytest.mark.parametrize("machine", ["aarch64", "arm", "ppc64le", "ppc64", "s390x", "mips64el"])
def test_a_foreign_core_gives_the_chains_of_the_source(tmp_path, machine):
    path = qemu_core(tmp_path, machine, "-fasynchronous-unwind-tables")
    stacks = stacks_in(path, symfs=MACHINES[machine].sysroot)
    *plain, in_handler = own_chains(stacks)
    assert plain == CRASHED_CHAINS[:-1]
    assert first(stacks).end == "complete"
    # Some versions of qemu lay out POWER's signal frame unlike the kernel.
    assert in_handler == CRASHED_CHAINS[-1] or (
        machine.startswith("ppc") and in_handler == ["park", "on_signal"]
    )


@pytest.mark.parametrize(
    "machine", ["aarch64_be", "armeb", "ppc", "mips", "mipsel", "mips64", "mipsn32", "mipsn32el"]
)
def test_a_foreign_core_without_a_c_library_gives_the_chain_of_the_source(tmp_path, machine):
    stack = first(stacks_in(qemu_core(tmp_path, machine, source="bare_crash")))
    assert (functions(stack), stack.end) == (["crash", "approach", "main", "_start"], "complete")


@pytest.mark.parametrize("linking", ["-static", "-static-pie", "-no-pie", "-pie"])
def test_a_qemu_core_finds_its_program_and_notices_when_it_is_rebuilt(tmp_path, linking):
    path = qemu_core(tmp_path, "aarch64", linking)
    libraries = MACHINES["aarch64"].sysroot
    assert own_chains(stacks_in(path, symfs=libraries))[0] == CRASHED_CHAINS[0]
    original = shutil.move(tmp_path / "threads", tmp_path / "original")
    assert own_chains(stacks_in(path, symfs=libraries, executable=original))[0] == CRASHED_CHAINS[0]
    build("threads", tmp_path / "threads", linking, REBUILT, machine="aarch64")
    stack = first(stacks_in(path, symfs=libraries))
    assert (stack.end, functions(stack)) == ("mismatched-binary", [None])
    (tmp_path / "threads").unlink()
    stack = first(stacks_in(path, symfs=libraries))
    assert (stack.end, stack.frames[0].module) == ("missing-binary", str(tmp_path / "threads"))


@pytest.mark.parametrize(("machine", "order"), [("mipsel", "<"), ("mips", ">")])
@pytest.mark.parametrize("word", "IQ")
def test_a_32_bit_core_may_list_its_files_in_words_of_either_size(tmp_path, machine, order, word):
    path = qemu_core(tmp_path, machine, source="bare_crash", any_libdw=True)
    listed = (tmp_path / "bare_crash").rename(tmp_path / "listed")
    code = next(segment for segment in Elf.open(str(listed)).loads if segment.flags & PF_X)
    place = code.address & -4096, code.address + code.memory_size + 4095 & -4096, code.offset // 4096
    replace_notes(path, {NT_FILE: struct.pack(f"{order}5{word}", 1, 4096, *place) + bytes(listed) + b"\0"})
    frame = first(stacks_in(path)).frames[0]
    assert (frame.function, frame.module) == ("crash", str(listed))


def test_a_libdw_that_is_too_old_for_the_core_is_named(tmp_path):
    path = qemu_core(tmp_path, "mipsn32el", source="bare_crash", any_libdw=True)
    said = command_line("stack", "--core", path)
    assert " crash+0x" in said.stdout
    assert ("needs libdw 0.192 or newer" in said.stderr) == (libdw.version() < (0, 192))


@pytest.mark.parametrize(
    ("linking", "launcher", "dropped"),
    [
        ("-pie", ["/lib64/ld-linux-x86-64.so.2"], [NT_FILE]),  # which leaves AT_BASE 0
        ("-no-pie", ["/lib64/ld-linux-x86-64.so.2"], [NT_FILE]),
        ("-pie", [], [NT_FILE, NT_AUXV]),
        ("-static", [], [NT_FILE, NT_AUXV]),
    ],
)
def test_files_are_found_with_neither_nt_file_nor_at_base(tmp_path_factory, linking, launcher, dropped):
    path = kernel_core(build("threads", tmp_path_factory.mktemp("c") / "threads", linking), *launcher)
    expected = {tid: (stack.pcs, functions(stack), "complete") for tid, stack in stacks_in(path).items()}
    replace_notes(path, dict.fromkeys(dropped))
    stacks = stacks_in(path)
    assert own_chains(stacks) == CRASHED_CHAINS
    assert {tid: (stack.pcs, functions(stack), stack.end) for tid, stack in stacks.items()} == expected


def test_a_rebuilt_program_is_not_used_and_the_original_can_be_named(tmp_path):
    path = kernel_core(build("threads", tmp_path / "threads"))
    original = shutil.move(tmp_path / "threads", tmp_path / "original")
    build("threads", tmp_path / "threads", REBUILT)
    for options in {}, {"executable": tmp_path / "threads"}:
        stack = first(stacks_in(path, **options))
        assert (stack.end, functions(stack)) == ("mismatched-binary", [None])
    assert "mismatched-binary: the file at hand is not the" in command_line("stack", "--core", path).stdout
    assert " crash+0x" in command_line("stack", "--core", path, "--exe", original).stdout

    in_sysroot = tmp_path / "sysroot" / tmp_path.relative_to("/")
    in_sysroot.mkdir(parents=True)
    shutil.move(original, in_sysroot / "threads")
    assert own_chains(stacks_in(path, symfs=tmp_path / "sysroot")) == CRASHED_CHAINS


def test_a_cut_off_core_gives_the_start_of_each_stack(native_core, tmp_path):
    whole = stacks_in(native_core)
    cut = shutil.copy(native_core, tmp_path)
    size = os.path.getsize(cut)
    for length in size - 200_000, size // 2, size // 10:
        os.truncate(cut, length)
        stacks = stacks_in(cut)
        assert first(stacks).end == "truncated"
        for tid, stack in stacks.items():
            assert stack.pcs == whole[tid].pcs[: None if stack.end == "complete" else len(stack.pcs)]
    assert f"lacks its last {size - length} bytes" in command_line("stack", "--core", cut).stderr


def test_what_is_no_core_is_refused(native_core, threads, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "core.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(100))
    with native_core.open("rb") as file:
        header = file.read(1 << 16)
    (tmp_path / "headers").write_bytes(header[: 64 + 56 * int.from_bytes(header[56:58], "little")])
    complaints = {
        "empty": "not an ELF core",
        "core.zst": "decompress",
        "headers": "cut off",
        "nothing": "nothing",
    }
    for name, complaint in (complaints | {threads: "not a core file"}).items():
        with pytest.raises(pydwfl.Error, match=complaint):
            pydwfl.open_core(tmp_path / name)


def test_a_named_program_must_be_one_for_the_core(native_core, tmp_path):
    foreign = build("threads", tmp_path / "threads", machine="aarch64")
    for executable, complaint in (foreign, "not a program for x86_64"), (__file__, "not an ELF file"):
        with pytest.raises(pydwfl.Error, match=complaint):
            pydwfl.open_core(native_core, executable=executable)


@pytest.mark.parametrize("writer", ["kernel", "qemu"])
def test_damaged_headers_and_notes_give_stacks_or_an_error(native_core, tmp_path, writer):
    path = shutil.copy(native_core, tmp_path) if writer == "kernel" else qemu_core(tmp_path, "arm")
    with open(path, "r+b", buffering=0) as file:
        original = file.read(6000)

        @settings(max_examples=25)
        @given(
            st.dictionaries(st.integers(0, len(original) - 1), st.integers(0, 255), min_size=5, max_size=60)
        )
        def check(changes):
            os.pwrite(file.fileno(), bytes(changes.get(at, byte) for at, byte in enumerate(original)), 0)
            try:
                stacks = stacks_in(path, inline=False)
            except pydwfl.Error:
                return
            assert all(len(stack.frames) == len(stack.pcs) for stack in stacks.values())

        check()
