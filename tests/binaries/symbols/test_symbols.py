"""Which symbol names an address, in files whose layout is known from their source."""

import lzma
import random
import re
import struct

import pytest

from support import run
from support.names import SOURCES, locate, name_at, open_binary, symbol_values

TARGETS = ["x86_64-linux-gnu", "i686-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu", "s390x-linux-gnu"]
# Each name holds for the 8 bytes from its offset.
EVERY_SYMBOL = [
    *["outer"] * 2,
    *["inner"] * 2,
    *["outer"] * 2,
    *[None] * 2,
    *["bare_label"] * 2,
    *["best_alias"] * 2,
    *["now"] * 2,
    *["last_label"] * 2,
    None,
]
EXPORTS = [*["outer"] * 6, *[None] * 4, *["best_alias"] * 2, *["now"] * 2, *[None] * 3]


def link(folder, target, *flags, assembler_flags=()):
    (folder / "versions").write_text("OLD {}; NEW {} OLD;")
    run(f"{target}-as", "--keep-locals", *assembler_flags, SOURCES / "symbols.s", "-o", folder / "code.o")
    options = "-shared", "--discard-none", "--version-script=versions", *flags
    run(f"{target}-ld", *options, "code.o", "-o", "code.so", cwd=folder)
    return folder / "code.so", symbol_values(folder / "code.so")["outer"]


def names_from(binary, start):
    addresses = range(start + 4, start + 8 * len(EVERY_SYMBOL), 8)
    return [location.function for location in locate(binary, addresses, inline=False)]


@pytest.mark.parametrize("target", TARGETS)
def test_nesting_gaps_labels_and_aliases(tmp_path, target):
    path, start = link(tmp_path, target)
    binary = open_binary(path)
    assert names_from(binary, start) == EVERY_SYMBOL
    assert binary.symbols.at(start - 1) is None
    assert binary.symbols.at(start + 31) == ("inner", start + 16, 16)


def test_a_32_bit_big_endian_file(tmp_path):
    path, start = link(tmp_path, "powerpc64-linux-gnu", "-melf32ppclinux", assembler_flags=["-a32"])
    assert names_from(open_binary(path), start) == EVERY_SYMBOL


def test_a_location_keeps_the_symbol_and_its_offsets(tmp_path):
    path, start = link(tmp_path, TARGETS[0], "-Ttext=0x40000")
    (header,) = re.findall(r"\.text +PROGBITS +\w+ (\w+)", run("readelf", "-SW", path))
    (location,) = locate(open_binary(path), [start + 99])
    assert (location.function, location.symbol, location.offset) == ("now", "now@@NEW", 3)
    assert (location.address, location.file_offset) == (0x40000 + 99, int(header, 16) + 99)


def test_a_stripped_file_takes_its_debug_files_symbols(tmp_path):
    path, start = link(tmp_path, TARGETS[0])
    run("objcopy", "--only-keep-debug", path, tmp_path / "debug")
    run("strip", path)
    assert names_from(open_binary(path), start) == EXPORTS
    assert names_from(open_binary(path, debug=tmp_path / "debug"), start) == EVERY_SYMBOL


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "i686-linux-gnu", "s390x-linux-gnu"])
@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_exports_are_found_without_section_headers(tmp_path, target, hash_style):
    path, start = link(tmp_path, target, f"--hash-style={hash_style}")
    image = bytearray(path.read_bytes())
    e_shoff = slice(40, 48) if image[4] == 2 else slice(32, 36)
    image[e_shoff] = bytes(len(image[e_shoff]))
    path.write_bytes(image)
    assert names_from(open_binary(path), start) == EXPORTS


@pytest.mark.parametrize(("damage", "expected"), [(b"", EVERY_SYMBOL), (b"junk", EXPORTS)])
def test_mini_debug_info_is_merged_with_the_exports(tmp_path, damage, expected):
    path, start = link(tmp_path, TARGETS[0])
    mini = tmp_path / "mini"
    run("objcopy", "--only-keep-debug", path, mini)
    run("objcopy", "--strip-all", "--keep-symbol=inner", "--keep-symbol=last_label", mini)
    mini.write_bytes(damage + lzma.compress(mini.read_bytes()))
    run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini}", path)
    assert names_from(open_binary(path), start) == expected


@pytest.mark.parametrize(
    "compiler", ["arm-linux-gnueabihf-gcc -mthumb", "powerpc64-linux-gnu-gcc", "mips64el-linux-gnuabi64-gcc"]
)
@pytest.mark.parametrize("stripped", [False, True])
def test_functions_start_where_their_code_does(tmp_path, compiler, stripped):
    """A Thumb symbol's value is odd, and an ELFv1 symbol points at a descriptor."""
    path, (name, *flags) = tmp_path / "code.so", compiler.split()
    source = "int one(int x) { return x + 1; } int two(int x) { return x * 77; }"
    run(name, *flags, "-O1", "-shared", "-fPIC", "-xc", "-", "-o", path, input=source)
    listing = run(name.replace("gcc", "objdump"), "-d", path)
    starts = re.findall(r"^([0-9a-f]+) <\.?(one|two)>:", listing, re.MULTILINE)
    assert len(starts) == 2
    if stripped:
        run(name.replace("gcc", "strip"), path)
    for start, function in starts:
        assert open_binary(path).symbols.at(int(start, 16))[:2] == (function, int(start, 16))


def test_many_symbols_in_any_order(tmp_path):
    chance = random.Random(1)
    offsets = chance.sample(range(0, 1 << 22, 16), 5000)
    lines = [f".type f{n}, %function; .size f{n}, 8; .set f{n}, base + {n}" for n in offsets]
    source = "\n".join([".text; .type base, %object; base: .skip 1 << 22", *lines, ""])
    run("gcc", "-shared", "-nostdlib", "-xassembler", "-", "-o", tmp_path / "many.so", input=source)
    binary, base = open_binary(tmp_path / "many.so"), symbol_values(tmp_path / "many.so")["base"]
    assert [s.name for s in binary.symbols.find([base + n + 7 for n in offsets])] == [
        f"f{n}" for n in offsets
    ]
    assert not any(binary.symbols.find([base + n + 8 for n in offsets]))


@pytest.mark.parametrize("field", ["offset", "size", "link"])
@pytest.mark.parametrize("table", [".symtab", ".strtab"])
def test_a_table_that_leads_outside_the_file(tmp_path, table, field):
    path, start = link(tmp_path, TARGETS[0])
    number = [section.name for section in open_binary(path).elf.sections].index(table)
    image = bytearray(path.read_bytes())
    (headers,) = struct.unpack_from("<Q", image, 40)
    struct.pack_into(
        "<I", image, headers + 64 * number + {"offset": 28, "size": 36, "link": 40}[field], 1 << 31
    )
    path.write_bytes(image)
    assert name_at(open_binary(path), start + 2) == "outer"
