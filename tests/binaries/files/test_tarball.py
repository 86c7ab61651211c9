"""Tarballs in place of folders."""

import bz2
import io
import os
import tarfile

import pytest

from support import program, run
from support.elf_files import ID, OTHER_ID, RECORDED, contents, find, library, problems, put

ENTRY = f".build-id/{ID[:2]}/{ID[2:]}"


def tarball(members):
    """Bytes make a file; a string makes a symbolic link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, value in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, str):
                member.type, member.linkname = tarfile.SYMTYPE, value
                tar.addfile(member)
            else:
                member.size = len(value)
                tar.addfile(member, io.BytesIO(value))
    return packed.getvalue()


@pytest.fixture(scope="module")
def perf_archive(tmp_path_factory):
    """Packed as `perf archive` does it, from a cache that perf filled."""
    folder = tmp_path_factory.mktemp("archive")
    path = put(folder / "libapp.so", library())
    run("perf", "--buildid-dir", folder / "cache", "buildid-cache", "--add", path)
    run("tar", "cjf", folder / "perf.symbols.tar.bz2", "-C", folder / "cache", ENTRY, f"{str(path)[1:]}/{ID}")
    return folder / "perf.symbols.tar.bz2"


@pytest.mark.parametrize("option", ["buildid_dir", "search", "symfs"])
def test_perfs_archive_as_it_is(perf_archive, option):
    assert contents(find(**{option: perf_archive}).binary) == library()


def test_the_archive_within_that_of_all(perf_archive, tmp_path):
    outer = tarball({"perf.data": b"PERFILE2", perf_archive.name: perf_archive.read_bytes()})
    assert contents(find(buildid_dir=put(tmp_path / "all.tar.bz2", bz2.compress(outer))).binary) == library()


@pytest.mark.parametrize("compressor", ["cat", "gzip", "xz", "zstd", "pzstd"])
def test_a_packed_sysroot_with_links(tmp_path, compressor):
    os.link(put(tmp_path / "root/a", library()), tmp_path / "root/libapp.so")
    (tmp_path / "root/opt").mkdir()
    os.symlink("/", tmp_path / "root/opt/app")
    run(
        "tar",
        "cf",
        tmp_path / "root.tar",
        "--sort=name",
        "-I",
        program(compressor),
        "-C",
        tmp_path / "root",
        ".",
    )
    assert contents(find(build_id=None, symfs=tmp_path / "root.tar").binary) == library()


def test_members_neither_read_nor_write_outside(tmp_path):
    secret = put(tmp_path / "secret", library())
    members = {RECORDED[1:]: str(secret), "out": str(tmp_path)}
    members |= dict.fromkeys(["out/written", "../written", f"{tmp_path}/written"], library(OTHER_ID))
    archive = put(tmp_path / "in/a.tar", tarball(members))
    assert find(build_id=None, symfs=archive).binary is None
    assert find(search=archive).binary is None
    assert {path.name for path in tmp_path.rglob("*")} == {"secret", "in", "a.tar"}


def test_a_cut_off_archive_keeps_its_first_members(tmp_path):
    whole = tarball({"first": library(), "second": library(OTHER_ID)})
    archive = put(tmp_path / "a.tar", whole[: len(library()) * 3 // 2])
    assert contents(find(search=archive).binary) == library()
    lookup = find(build_id=OTHER_ID, search=archive)
    assert lookup.binary is None
    assert "the archive: cannot be read" in problems(lookup)[0]


def test_a_member_too_large_for_its_archive_is_not_unpacked(tmp_path):
    member = tarfile.TarInfo("huge")
    member.size = 1 << 40
    lookup = find(search=put(tmp_path / "a.tar.bz2", bz2.compress(member.tobuf() + library())))
    assert "expands to over" in problems(lookup)[0]
