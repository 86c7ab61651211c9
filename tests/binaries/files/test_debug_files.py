"""Finding what was stripped from a binary."""

import os
import shutil

import pytest

from pydwfl.binaries.files.finder import Finder
from pydwfl.elf.file import Elf

from support import run
from support.elf_files import (
    ID,
    OTHER_ID,
    RECORDED,
    by_id,
    contents,
    debug_only,
    find,
    library,
    objcopied,
    put,
    stripped,
)
from support.names import SOURCES, instruction_addresses, locate


def install_linked(root, image, debug_path):
    """A stripped library at the recorded path, with a .gnu_debuglink to its debug file."""
    debug = put(debug_path, debug_only(image))
    put(f"{root}{RECORDED}", objcopied(stripped(image), f"--add-gnu-debuglink={debug}"))


@pytest.mark.parametrize(
    "place",
    [
        by_id("root/usr/lib/debug", ID, ".debug"),
        by_id("cache", ID, "/debug"),
        "tree/any/name",
        f"root{RECORDED}.debug",
    ],
    ids=str,
)
def test_by_build_id(tmp_path, place):
    put(f"{tmp_path}/root{RECORDED}", stripped(library()))
    put(tmp_path / "tree/libapp.so.debug", debug_only(library(OTHER_ID)))
    (tmp_path / "cache").mkdir()
    put(tmp_path / place, debug_only(library()))
    binary = find(symfs=tmp_path / "root", buildid_dir=tmp_path / "cache", search=[tmp_path / "tree"]).binary
    assert contents(binary.debug_file) == debug_only(library())
    assert binary.holder_of(".debug_info") is binary.debug_file
    assert binary.holder_of(".eh_frame") is binary


@pytest.mark.parametrize("build_id", [ID, None])
@pytest.mark.parametrize(
    "folder", ["root/opt/app", "root/opt/app/.debug", "root/usr/lib/debug/opt/app", "tree"]
)
def test_by_debug_link(tmp_path, folder, build_id):
    (tmp_path / "tree").mkdir()
    debug = tmp_path / folder / "app.dbg"
    install_linked(tmp_path / "root", library(build_id), debug)
    options = {"symfs": tmp_path / "root", "search": [tmp_path / "tree"]}
    assert contents(find(build_id=build_id, **options).binary.debug_file) == debug_only(library(build_id))

    put(debug, debug_only(library(build_id and OTHER_ID, "-O0")))
    assert find(build_id=build_id, **options).binary.debug_file is None


def test_a_debug_link_to_a_fifo_is_not_followed(tmp_path):
    debug = tmp_path / "opt/app/app.dbg"
    install_linked(tmp_path, library(), debug)
    debug.unlink()
    os.mkfifo(debug)
    assert find(symfs=tmp_path).binary.debug_file is None


def test_the_unstripped_twin_of_a_cached_file(tmp_path):
    put(by_id(tmp_path / "cache", ID, "/elf"), stripped(library()))
    binary = find(put(tmp_path / "libapp.so", library()), buildid_dir=tmp_path / "cache").binary
    assert (contents(binary), contents(binary.debug_file)) == (stripped(library()), library())


def test_dwarf_is_preferred_to_symbols_alone(tmp_path):
    put(tmp_path / "libapp.so", stripped(library()))
    put(tmp_path / "m", objcopied(library(), "--strip-debug"))
    assert find(search=[tmp_path]).binary.debug_file.elf.name == str(tmp_path / "m")
    put(tmp_path / "z", debug_only(library()))
    assert find(search=[tmp_path]).binary.debug_file.elf.name == str(tmp_path / "z")


@pytest.mark.parametrize("name", ["/usr/lib/debug/.dwz/app", "../../usr/lib/debug/.dwz/app"])
def test_a_dwz_file(tmp_path, name):
    files = put(f"{tmp_path}{RECORDED}", library()), put(tmp_path / "other", library(OTHER_ID, factor=7))
    common = put(tmp_path / "usr/lib/debug/.dwz/app", b"")
    run("dwz", "-m", common, "-M", name, *files)
    assert contents(find(symfs=tmp_path).binary.dwz_file) == common.read_bytes()

    moved = common.rename(tmp_path / "moved")
    put(common, library(OTHER_ID))
    assert find(symfs=tmp_path).binary.dwz_file is None
    assert contents(find(search=[tmp_path]).binary.dwz_file) == moved.read_bytes()


@pytest.mark.parametrize("compiler", ["g++", "g++ -flto"])
def test_a_supplementary_file_is_used_only_if_its_checksum_matches(tmp_path, compiler):
    def inlined(path):
        binary = Finder().open_file(str(tmp_path / path))
        return [location.inlined for location in locate(binary, addresses, lines=True)]

    run(
        *compiler.split(),
        "-O2",
        "-gdwarf-5",
        SOURCES / "main.cpp",
        SOURCES / "tally.cpp",
        "-o",
        tmp_path / "whole",
    )
    addresses = instruction_addresses(tmp_path / "whole")
    copies = [shutil.copy(tmp_path / "whole", tmp_path / name) for name in ("one", "other")]
    run("dwz", "-5", "-m", tmp_path / "common", *copies)
    assert ".debug_sup" in run("readelf", "-SW", copies[0])
    assert inlined("one") == inlined("whole")

    common = Elf.open(str(tmp_path / "common"))
    image, section = bytearray(common.data[:]), common.section(".debug_sup")
    image[section.offset + section.size - 1] ^= 1
    (tmp_path / "common").unlink()
    (tmp_path / "common").write_bytes(image)
    assert inlined("one") != inlined("whole")
