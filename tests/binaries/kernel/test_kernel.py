"""Names for kernel addresses."""

import bz2
import gzip
import lzma
import os
import re
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pydwfl import Error
from pydwfl.binaries.files.finder import Finder
from pydwfl.binaries.kernel import running
from pydwfl.binaries.kernel.kallsyms import Kallsyms
from pydwfl.binaries.kernel.symbols import KernelSymbols
from pydwfl.binaries.symbols.namer import Namer

from support import run, shared
from support.elf_files import ID, OTHER_ID, by_id, library, put

TEXT = 0xFFFFFFFF81000000
SIZE = 0x3000
MODULE = 0xFFFFFFFFC0100000
SLIDE = 0x1400000
IMAGE = "[kernel.kallsyms]"
KALLSYMS = b"""\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000100 T __x64_sys_read
ffffffff81000100 t __do_sys_read
ffffffff81000120 t $x
ffffffff81000200 W schedule
ffffffff81003000 T _etext
ffffffff81004000 D jiffies
ffffffffc0100080 t nft_do_chain\t[nf_tables]
ffffffffc0100000 t nft_first\t[nf_tables]
ffffffffc0101800 t nft_last\t[nf_tables]
ffffffffc0200000 t ext4_read\t[ext4]
"""


def kernel(*, slide=0, size=SIZE, build_id=ID, finder=None, namer=None, **options):
    symbols = KernelSymbols(finder or Finder(), namer or Namer(), **options)
    symbols.map(TEXT + slide, TEXT + slide + size, TEXT + slide, f"{IMAGE}_text", build_id)
    return symbols


def names(symbols, *addresses):
    return [
        place.function and f"{place.function}+{place.offset:#x}" for place in symbols.locate(list(addresses))
    ]


@pytest.fixture
def copy(tmp_path):
    return put(tmp_path / "kallsyms", KALLSYMS)


def test_a_real_kernel_is_named_as_its_own_perf_did():
    case = shared("corpus/aarch64")
    frames = re.findall(r"(\w+) (\S+) \(\[kernel.kallsyms]\)", (case / "perf-script.txt").read_text())
    symbols = KernelSymbols(Finder(), Namer(), kallsyms=case / "kallsyms.zst")
    assert len(frames) == 17
    assert names(symbols, *(int(address, 16) for address, _ in frames)) == [name for _, name in frames]


@pytest.mark.parametrize("slide", [0, SLIDE])
def test_functions_and_the_gaps_between_them(copy, slide):
    symbols = kernel(kallsyms=copy, slide=slide)
    found = names(symbols, *(TEXT + slide + distance for distance in (0x130, 0x2FFF, SIZE, 0x4000, -1)))
    assert found == ["__do_sys_read+0x30", "schedule+0x2dff", None, None, None]
    (place,) = symbols.locate([TEXT + slide + 0x200])
    assert (place.module, place.build_id, place.kernel, symbols.findings.notes()) == (IMAGE, ID, True, [])


@pytest.mark.parametrize(
    "transform",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda text: text.replace(b"\n", b"\r\n").decode().encode("utf-16"),
        lambda text: text.replace(b"\n", b"\r").partition(b"\r")[2].decode().encode("utf-8-sig"),
        lambda text: b"board# cat /proc/kallsyms\n\n" + text.replace(b" ", b" \t").replace(b"\n", b" \n0x"),
    ],
)
def test_the_forms_that_a_copy_arrives_in(tmp_path, transform):
    symbols = kernel(kallsyms=put(tmp_path / "copy", transform(KALLSYMS)), slide=SLIDE)
    assert names(symbols, TEXT + SLIDE + 0x204) == ["schedule+0x4"]


def test_a_copy_from_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, KALLSYMS)
    os.close(writing)
    assert names(kernel(kallsyms=f"/dev/fd/{reading}"), TEXT + 0x200) == ["schedule+0x0"]
    os.close(reading)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (re.sub(rb"(?m)^\w+", b"0" * 16, KALLSYMS), "every address is zero"),
        (KALLSYMS.replace(b"81003000", b"81003400"), "not the recorded kernel's"),
        (b"Dear diary,\n", "not a copy of /proc/kallsyms"),
        (b"", "not a copy of /proc/kallsyms"),
        (b"\x7fELF", "pass it as --vmlinux"),
        (gzip.compress(KALLSYMS)[:-20], "cannot be read"),
    ],
    ids=range(6),
)
def test_a_useless_copy_is_explained_once_it_is_needed(tmp_path, text, note):
    symbols = kernel(kallsyms=put(tmp_path / "copy", text))
    assert symbols.findings.notes() == []
    assert names(symbols, TEXT + 0x200) == [None]
    assert note in symbols.findings.notes()[0]
    assert "--kallsyms" in symbols.findings.notes()[-1]


@given(
    st.lists(
        st.sampled_from(
            [b"ffffffff81000000", b"0x", b" ", b" T ", b"\n", b"\x85", b"\x1c", b"\xc2\xa0", b"f", b"\0"]
        )
    )
)
@example([b"ffffffff81000000", b" T ", b"\xc2\xa0"])
def test_any_text_is_read_or_refused(pieces):
    symbol = Kallsyms(b"ffffffff80ffffff T first\n" + b"".join(pieces), "text").function_at(TEXT)
    assert symbol.name


@pytest.mark.parametrize("option", ["kallsyms", "vmlinux"])
def test_a_bad_path_fails_at_once(tmp_path, option):
    with pytest.raises(Error, match=r"nowhere: [Nn]o such file"):
        kernel(**{option: tmp_path / "nowhere"})


def test_the_cached_list_of_another_boot(tmp_path):
    put(by_id(tmp_path, ID, "/kallsyms"), KALLSYMS)
    symbols = kernel(finder=Finder(buildid_dir=tmp_path), slide=SLIDE)
    assert names(symbols, TEXT + SLIDE + 0x200) == ["schedule+0x0"]


@pytest.mark.parametrize("path", ["[nf_tables]", "/lib/modules/6.1.0/nf-tables.ko.xz"])
def test_a_module(copy, path):
    symbols = kernel(recorded_kallsyms=copy)
    symbols.map(MODULE, MODULE + 0x8000, 0, path, None)
    assert names(symbols, MODULE + 0x90, MODULE + 0x1810, MODULE + 0x7000) == [
        "nft_do_chain+0x10",
        "nft_last+0x10",
        None,
    ]
    assert symbols.locate([MODULE])[0].module == path


@pytest.mark.parametrize(("name", "moved"), [("[nf_tables]", 0x1000), ("[nf_tables]", -0x1000), ("[xfs]", 0)])
def test_a_module_that_lay_elsewhere_gets_no_names(copy, name, moved):
    symbols = kernel(kallsyms=copy, slide=SLIDE)
    symbols.map(MODULE + moved, MODULE + moved + 0x8000, 0, name, None)
    assert names(symbols, MODULE + 0x1810) == [None]
    assert name in symbols.findings.notes()[0]


@pytest.mark.parametrize(("first", "name"), [(".text", "nft_second+0x4"), (".plt", None)])
def test_a_modules_own_file_if_its_text_comes_first(tmp_path, first, name):
    source = """
        .section .plt, "ax"; .zero 16
        .text; .zero 32; .type nft_second, @function; nft_second: .zero 8; .size nft_second, 8; .zero 8
        .section .init.text, "ax"; .type init, @function; init: .zero 64; .size init, 64
    """
    run("x86_64-linux-gnu-as", "-o", tmp_path / "a.o", input=source)
    script = put(tmp_path / "lds", f"SECTIONS {{ {first} 0 : {{ *({first}) }} }}".encode())
    run(
        "x86_64-linux-gnu-ld",
        "-r",
        f"--build-id=0x{OTHER_ID}",
        "-T",
        script,
        "-o",
        "a.ko",
        "a.o",
        cwd=tmp_path,
    )
    symbols = kernel()
    symbols.map(MODULE, MODULE + 0x8000, 0, str(tmp_path / "a.ko"), OTHER_ID)
    assert names(symbols, MODULE + 4, MODULE + 36, MODULE + 40) == [None, name, None]


def test_a_copy_that_was_cut_off(tmp_path):
    symbols = kernel(kallsyms=put(tmp_path / "copy", KALLSYMS.partition(b"ffffffff81003000")[0]))
    assert names(symbols, TEXT + 0x130, TEXT + 0x2000) == ["__do_sys_read+0x30", None]
    assert "cut off" in symbols.findings.notes()[0]


def test_bpf_programs_come_and_go(copy):
    symbols, start = kernel(kallsyms=copy), MODULE - 0x10000
    symbols.add_symbol(start, 0x40, "bpf_prog_1_filter")
    assert names(symbols, start + 8, start + 0x40) == ["bpf_prog_1_filter+0x8", None]
    symbols.add_symbol(start, 0x40, "bpf_prog_2_probe")
    assert names(symbols, start + 8) == ["bpf_prog_2_probe+0x8"]


def test_a_bpf_program_does_not_hide_the_module_around_it(copy):
    symbols = kernel(kallsyms=copy, slide=SLIDE)
    symbols.map(MODULE, MODULE + 0x8000, 0, "[nf_tables]", None)
    symbols.add_symbol(MODULE + 0x1000, 0x40, "bpf_prog_1_filter")
    assert symbols.locate([MODULE + 0x1810])[0].module == "[nf_tables]"


_VMLINUX = """asm(".globl _text; _text: nop");
static inline __attribute__((always_inline)) void relax(void) { asm("nop"); }
void schedule(void) { relax(); }
"""


@pytest.fixture
def vmlinux(tmp_path):
    """Its path, and the distance of schedule() from _text."""
    path = put(tmp_path / "boot/vmlinux", library(ID, f"-Wl,-Ttext={TEXT:#x}", source=_VMLINUX))
    return path, int(re.search(r"(\w+) T schedule", run("nm", path))[1], 16) - TEXT


@pytest.mark.parametrize("is_given", [True, False])
def test_a_vmlinux_gives_lines_and_inline_frames(vmlinux, is_given):
    path, distance = vmlinux
    source = {"vmlinux": path} if is_given else {"finder": Finder(search=[path.parent])}
    (place,) = kernel(slide=SLIDE, namer=Namer(lines=True), **source).locate([TEXT + SLIDE + distance])
    assert (place.function, place.line, place.address, place.kernel) == ("schedule", 3, TEXT + distance, True)
    assert [(call.function, call.line) for call in place.inlined] == [("relax", 2)]


def test_another_kernels_vmlinux_is_refused(vmlinux):
    symbols = kernel(vmlinux=vmlinux[0], build_id=OTHER_ID)
    assert names(symbols, TEXT + vmlinux[1]) == [None]
    assert f"its build id is {ID}, not {OTHER_ID}" in symbols.findings.notes()[0]


@pytest.mark.parametrize(
    ("recorded", "is_used"),
    [
        ({"build_id": ID, "slide": SLIDE}, True),
        ({"build_id": OTHER_ID, "is_running": lambda: True}, False),
        ({"build_id": None, "is_running": lambda: True}, True),
        ({"build_id": None, "is_running": lambda: True, "slide": SLIDE}, False),
        ({"build_id": None}, False),
    ],
)
def test_the_hosts_list_serves_only_its_own_kernel(copy, monkeypatch, recorded, is_used):
    monkeypatch.setattr(running, "KALLSYMS", str(copy))
    monkeypatch.setattr(running, "build_id", lambda: ID)
    address = TEXT + recorded.get("slide", 0) + 0x200
    assert names(kernel(**recorded), address) == ["schedule+0x0" if is_used else None]


def test_this_kernel_by_the_id_that_perf_gives_it(tmp_path):
    listed = re.findall(r"(\w+) T (_stext|schedule)$", Path("/proc/kallsyms").read_text(), re.MULTILINE)
    address = {name: int(digits, 16) for digits, name in listed}
    if not address["_stext"]:
        pytest.skip("this kernel hides its addresses")
    symbols = KernelSymbols(Finder(buildid_dir=tmp_path), Namer())
    build_id = run("perf", "buildid-list", "--kernel").strip()
    symbols.map(address["_stext"], 1 << 64, address["_stext"], f"{IMAGE}_stext", build_id)
    assert names(symbols, address["schedule"] + 1) == ["schedule+0x1"]


def test_a_small_list_reserves_little_memory(copy):
    """Or a run would fail under `ulimit -v`."""
    tracemalloc.start()
    try:
        assert names(kernel(kallsyms=copy), TEXT + 0x200) == ["schedule+0x0"]
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
