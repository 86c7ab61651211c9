"""Inline frames and lines, against llvm-symbolizer, in each form that DWARF takes."""

import os
import random
import shutil
from functools import cache

import pytest

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import Elf
from pydwfl.libdw.library import version

from support import program, run, unwind_json
from support.names import SOURCES, chain_of, instruction_addresses, llvm_chains, locate, open_binary
from support.native_perf import recorder

COMPILERS = ["g++", "clang++"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def build(compiler, *flags):
        folder = tmp_path_factory.mktemp("tally")
        options = "-O2", "-g", *flags
        run(compiler, *options, "-c", SOURCES / "main.cpp", SOURCES / "tally.cpp", cwd=folder)
        run(compiler, *options, "main.o", "tally.o", "-o", "tally", cwd=folder)
        return folder / "tally"

    return build


def assert_agrees(binary, reference):
    addresses = instruction_addresses(reference)
    expected = llvm_chains(reference, addresses)
    assert sum(len(chain) > 2 for chain in expected) > len(addresses) / 3
    found = map(chain_of, locate(binary, addresses, lines=True))
    wrong = [row for row in zip(map(hex, addresses), found, expected, strict=True) if row[1] != row[2]]
    assert len(wrong) <= 0.005 * len(addresses), wrong[:3]


def inlined_functions(binary, path, **options):
    locations = locate(binary, instruction_addresses(path), **options)
    return {call.function for location in locations for call in location.inlined}


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "flags", ["-gdwarf-4", "-gdwarf-5", "-gdwarf-4 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf"]
)
def test_agrees_with_llvm(build, compiler, flags):
    path = build(compiler, *flags.split())
    assert_agrees(open_binary(path), path)


@pytest.mark.parametrize("command", ["g++ -flto", "clang++ -flto -fuse-ld=lld"])
def test_link_time_optimisation(build, command):
    program("ld.lld")
    path = build(*command.split())
    assert_agrees(open_binary(path), path)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("compression", ["none", "zlib-gabi", "zlib-gnu", "zstd"])
def test_separate_debug_file(build, tmp_path, compiler, compression):
    path = build(compiler, "-gdwarf-5")
    run("objcopy", "--only-keep-debug", f"--compress-debug-sections={compression}", path, tmp_path / "debug")
    run("strip", path, "-o", tmp_path / "stripped")
    assert_agrees(open_binary(tmp_path / "stripped", debug=tmp_path / "debug"), path)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_sampled_addresses_of_a_real_recording(build, tmp_path, compiler):
    path, data = build(compiler, "-gdwarf-5"), tmp_path / "perf.data"
    run(recorder(), "record", "-N", "-e", "cpu-clock:u", "--call-graph", "dwarf,2048", "-o", data, path, 1000)
    chains, chain = {}, []
    for sample in unwind_json(data, "--lines"):
        for frame in sample["frames"]:
            chain.append((frame["symbol"] if frame["inlined"] else None, frame["file"], frame["line"]))
            if not frame["inlined"]:
                if frame["module"] == str(path):
                    chains[frame["address"]] = chain
                chain = []
    assert len(chains) > 20
    agreeing = sum(a == b for a, b in zip(chains.values(), llvm_chains(path, chains), strict=True))
    assert agreeing >= 0.995 * len(chains)


def share_through_dwz(path, folder):
    for name in "one", "other":
        shutil.copy(path, folder / name)
    run("dwz", "-m", folder / "common", folder / "one", folder / "other")
    return folder / "one", folder / "common"


@pytest.mark.parametrize("command", ["g++ -gdwarf-4", "g++ -gdwarf-5", "clang++ -gdwarf-4"])
def test_dwz_file(build, tmp_path, command):
    path = build(*command.split())
    shrunk, common = share_through_dwz(path, tmp_path)
    assert_agrees(open_binary(shrunk, dwz=common), path)
    assert inlined_functions(open_binary(shrunk, dwz=common), path) == inlined_functions(
        open_binary(path), path
    )


def test_a_dwz_file_that_was_not_vouched_for_is_not_read(build, tmp_path):
    path = build("g++", "-gdwarf-5")
    shrunk, _ = share_through_dwz(path, tmp_path)
    name = "tally::Histogram<unsigned int>::add(unsigned int)"
    assert name in inlined_functions(open_binary(path), path)
    assert name not in inlined_functions(open_binary(shrunk), path)


@pytest.fixture
def moved(build, tmp_path):
    """A split build whose .dwo files can be found only beside it."""
    path = build("g++", "-gsplit-dwarf", "-fdebug-prefix-map=/=/moved/")
    shutil.copytree(path.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / path.name


def test_split_files_beside_a_moved_binary_hold_no_descriptors(moved):
    addresses, namer = instruction_addresses(moved), Namer()
    before = len(os.listdir("/proc/self/fd"))
    assert any(location.inlined for location in namer.locate(open_binary(moved), "tally", addresses))
    assert len(os.listdir("/proc/self/fd")) <= before


def test_split_files_are_found_beside_the_original_of_a_cached_copy(moved, tmp_path_factory):
    cached = shutil.copy(moved, tmp_path_factory.mktemp("cache") / "elf")
    locations = Namer().locate(open_binary(cached), str(moved), instruction_addresses(moved))
    assert any(location.inlined for location in locations)


@pytest.mark.parametrize("fifos", [["main.dwo", "tally.dwo"], ["main.dwo", "tally.dwo", "tally.dwp"]])
def test_a_fifo_in_place_of_a_split_file_costs_only_inline_frames(moved, tmp_path, fifos):
    for name in fifos:
        (tmp_path / name).unlink(missing_ok=True)
        os.mkfifo(tmp_path / name)
    locations = locate(open_binary(moved), instruction_addresses(moved), lines=True)
    assert not any(location.inlined for location in locations)
    assert f"/moved{SOURCES}/tally.cpp" in {location.file for location in locations}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_fifo_named_as_the_package_is_not_opened(moved, tmp_path, is_absolute):
    os.mkfifo(tmp_path / "fifo")
    name = os.fsencode(tmp_path / "fifo") if is_absolute else b"fifo"
    (tmp_path / "section").write_bytes(b"\6\0\0" + name + b"\0\0")  # version 6, not itself a package, no id
    run("objcopy", f"--add-section=.debug_dwp={tmp_path / 'section'}", moved)
    locations = locate(open_binary(moved), instruction_addresses(moved), lines=True)
    assert f"/moved{SOURCES}/tally.cpp" in {location.file for location in locations}
    assert any(location.inlined for location in locations) == (version() < (0, 196))  # which reads the name


@pytest.mark.skipif(version() < (0, 191), reason="libdw reads DWARF packages from 0.191")
@pytest.mark.parametrize(("compiler", "dwarf"), [("g++", "-gdwarf-4"), ("clang++", "-gdwarf-5")])
def test_dwarf_package(tmp_path, compiler, dwarf):
    sources = SOURCES / "main.cpp", SOURCES / "tally.cpp"
    run(compiler, "-O2", dwarf, "-gsplit-dwarf", *sources, "-o", "tally", cwd=tmp_path)
    parts = list(tmp_path.glob("*.dwo"))
    run("llvm-dwp", *parts, "-o", tmp_path / "tally.dwp")
    for part in parts:
        part.unlink()
    assert_agrees(open_binary(tmp_path / "tally"), tmp_path / "tally")


@pytest.mark.parametrize("dwarf", ["-gdwarf-4", "-gdwarf-5"])
def test_discarded_code_lends_nothing_to_the_code_at_its_addresses(tmp_path, dwarf):
    """The linker leaves the description of `unused` at address 0, from where it reaches over `main`."""
    source = "\n".join(
        [
            "volatile int sink; static inline void bump(void) { sink++; }",
            "int main(void) { return sink * 3 + sink; }",
            "void unused(void) {",
            *["bump();"] * 1000,
            "}",
        ]
    )
    options = "-O1", dwarf, "-ffunction-sections", "-Wl,--gc-sections", "-fPIE", "-pie"
    run("gcc", *options, "-xc", "-", "-o", tmp_path / "main", input=source)
    locations = locate(open_binary(tmp_path / "main"), instruction_addresses(tmp_path / "main"), lines=True)
    found = {(location.function == "main", location.line, location.inlined) for location in locations}
    assert found == {(False, None, ()), (True, 2, ())}


@pytest.mark.parametrize(
    "command",
    [
        "gcc -gdwarf-2",
        "gcc -gdwarf-3",
        "gcc -gdwarf-5 -gno-as-loc-support",
        "clang -gdwarf-5 -gdwarf64",
        "s390x-linux-gnu-gcc -gdwarf-5",  # big-endian
        "aarch64-linux-gnu-gcc -gdwarf-4",  # addresses advance in instructions
        "riscv64-linux-gnu-gcc -gdwarf-5",  # and here by fixed fields, which the linker adjusts
    ],
)
def test_each_form_of_line_table(tmp_path, command):
    run(*command.split(), "-O2", "-w", SOURCES.parent / "stepped.c", "-o", tmp_path / "stepped")
    binary, text = open_binary(tmp_path / "stepped"), Elf.open(str(tmp_path / "stepped")).section(".text")
    addresses = range(text.address, text.address + text.size)
    found = [f"{at.file}:{at.line or 0}" for at in locate(binary, addresses, lines=True, inline=False)]
    shown = run("llvm-addr2line", "--no-inlines", "-e", tmp_path / "stepped", *map(hex, addresses))
    expected = [row.split()[0] if "/" in row else "None:0" for row in shown.splitlines()]
    assert found == expected
    assert len(set(found)) > 20


def test_another_cpu(build):
    path = build("arm-linux-gnueabihf-g++")
    text = Elf.open(str(path)).section(".text")
    addresses = range(text.address, text.address + text.size, 2)
    found = map(chain_of, locate(open_binary(path), addresses, lines=True))
    agreeing = sum(a == b for a, b in zip(found, llvm_chains(path, addresses), strict=True))
    assert agreeing >= 0.995 * len(addresses)


@pytest.mark.parametrize("flags", ["-gdwarf-5", "-flto", "-gdwarf-5 -gsplit-dwarf"])
def test_functions_without_a_linkage_name_are_qualified(build, flags):
    path = build("g++", *flags.split())
    assert inlined_functions(open_binary(path), path) >= {
        "tally::(anonymous namespace)::Mixer::stir",
        "tally::scramble::{lambda}::operator()",
    }


def test_each_option_adds_only_its_own_fields(build):
    path = build("g++", "-gdwarf-5")
    binary, addresses = open_binary(path), instruction_addresses(path)
    both = locate(binary, addresses, lines=True)
    bare = [location._replace(file=None, line=None, inlined=()) for location in both]
    assert locate(binary, addresses, inline=False) == bare
    assert locate(binary, addresses) == [
        plain._replace(inlined=tuple(call._replace(file=None, line=None) for call in full.inlined))
        for plain, full in zip(bare, both, strict=True)
    ]
    innermost = [chain_of(location)[0] for location in both]
    assert locate(binary, addresses, inline=False, lines=True) == [
        plain._replace(file=file, line=line) for plain, (_, file, line) in zip(bare, innermost, strict=True)
    ]


def test_dwarf_is_not_sought_without_inline_frames_and_lines(build, monkeypatch):
    path = build("g++", "-gdwarf-5")
    monkeypatch.delattr(Binary, "holder_of")
    assert "main" in {
        location.function for location in locate(open_binary(path), instruction_addresses(path), inline=False)
    }


@pytest.mark.parametrize("compiler", COMPILERS)
def test_corruption_costs_only_names(build, tmp_path, compiler):
    path = build(compiler, "-gdwarf-5")
    addresses, image = instruction_addresses(path)[::8], path.read_bytes()
    intact = locate(open_binary(path), addresses, lines=True)
    prefixes = ".debug_", ".symtab", ".strtab", ".dyn", ".rela", ".plt"
    sections = [s for s in Elf.open(str(path)).sections if s.name.startswith(prefixes) and s.size]
    chance, changed = random.Random(1), 0
    for section in sections * 4:
        damaged = bytearray(image)
        for _ in range(chance.choice([1, 20, 400])):
            damaged[section.offset + chance.randrange(section.size)] = chance.randrange(256)
        binary = Binary(Elf.from_bytes(damaged, "damaged"), lambda _: None, lambda _: None)
        locations = locate(binary, addresses, lines=True)
        assert [location.address for location in locations] == addresses
        changed += locations != intact
    assert changed > 10
