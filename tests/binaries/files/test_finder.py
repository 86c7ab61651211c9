"""Finding a mapped file in folders."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pydwfl import Error
from pydwfl.arch import every
from pydwfl.binaries.files.finder import FileRequest, Finder

from support import run
from support.elf_files import (
    ID,
    OTHER_ID,
    RECORDED,
    X86_64,
    build_id_of,
    by_id,
    contents,
    debug_only,
    find,
    library,
    link,
    problems,
    put,
)


def test_a_file_at_the_recorded_path(tmp_path):
    path = put(tmp_path / "libapp.so", library())
    assert contents(find(path).binary) == contents(find(path, None).binary) == library()


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda: library(OTHER_ID), f"build id {OTHER_ID}"),
        (lambda: library(None), "no build id"),
        (lambda: library(compiler="aarch64-linux-gnu-gcc"), "built for aarch64"),
        (lambda: library(ID, "-mx32"), "built for x32"),
    ],
)
def test_another_file_at_the_path_is_a_mismatch(tmp_path, build, problem):
    lookup = find(put(tmp_path / "libapp.so", build()))
    assert (lookup.binary, lookup.mismatched, problems(lookup)) == (None, True, [problem])


def test_any_cpu_will_do_when_the_recorded_one_is_unknown(tmp_path):
    path = put(tmp_path / "libapp.so", library(compiler="aarch64-linux-gnu-gcc"))
    assert Finder().find(FileRequest(str(path), ID), []).binary.elf.arch.name == "aarch64"


def test_a_missing_file_is_no_mismatch_and_the_places_are_listed(tmp_path):
    lookup = find(symfs=tmp_path)
    assert (lookup.binary, lookup.mismatched) == (None, False)
    assert (f"{tmp_path}{RECORDED}", None) in lookup.tried


@pytest.mark.parametrize("build_id", [ID, None])
def test_a_debug_file_is_not_the_binary(tmp_path, build_id):
    whole = put(tmp_path / "whole", library())
    run("eu-strip", "-f", tmp_path / "by-elfutils", whole)
    for path in tmp_path / "by-elfutils", put(tmp_path / "by-binutils", debug_only(library())):
        lookup = find(path, build_id)
        assert (lookup.binary, problems(lookup)) == (None, ["only debug information, without the code"])


def test_the_cache_that_perf_fills_comes_before_the_path(tmp_path):
    path = put(tmp_path / "libapp.so", library())
    run("perf", "--buildid-dir", tmp_path / "cache", "buildid-cache", "--add", path)
    path.unlink()
    put(path, library(OTHER_ID))
    assert contents(find(path, buildid_dir=tmp_path / "cache").binary) == library()


def test_the_old_cache_layout_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put(f"{tmp_path}/.debug{RECORDED}/{ID}", library())
    link(by_id(tmp_path / ".debug", ID), f"../..{RECORDED}/{ID}")
    assert contents(find().binary) == library()


def test_a_cache_under_symfs(tmp_path):
    put(by_id(tmp_path / ".debug", ID, "/elf"), library())
    assert contents(find(symfs=tmp_path).binary) == library()


@pytest.mark.parametrize(
    ("real", "recorded"),
    [
        ("12" * 8, "12" * 8 + "00" * 12),
        ("34" * 16, "34" * 16 + "00" * 4),
        ("56" * 32, "56" * 20),
        (ID, ID.upper()),
    ],
)
def test_ids_as_perf_records_them(tmp_path, real, recorded):
    put(by_id(tmp_path / "cache", real[:40], "/elf"), library(real))
    put(tmp_path / "tree/renamed", library(real))
    assert contents(find(build_id=recorded, buildid_dir=tmp_path / "cache").binary) == library(real)
    assert contents(find(build_id=recorded, search=[tmp_path / "tree"]).binary) == library(real)


def test_an_id_of_zeros_is_no_id(tmp_path):
    assert find(put(tmp_path / "libapp.so", library()), "00" * 20).binary


def test_under_symfs_the_hosts_file_needs_the_build_id(tmp_path):
    path = put(tmp_path / "libapp.so", library())
    (root := tmp_path / "root").mkdir()
    assert find(path, symfs=root).binary
    assert find(path, None, symfs=root).binary is None


@pytest.mark.parametrize("target", ["/real", "../../../../../real", "/opt/../real/."])
def test_links_under_symfs_start_from_it(tmp_path, target):
    put(tmp_path / "real/libapp.so", library())
    link(tmp_path / "opt/app", target)
    assert contents(find(symfs=tmp_path).binary) == library()


@pytest.fixture(scope="module")
def root_beside_a_secret(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    put(folder / "secret", library())
    for name, target in {
        "up": "..",
        "absolute": folder,
        "loop": "loop",
        "sub/secret": folder / "secret",
    }.items():
        link(folder / "root" / name, target)
    return folder / "root"


@given(
    st.lists(st.sampled_from(["", ".", "..", "up", "absolute", "loop", "sub", "\0", "x" * 5000]), max_size=5)
)
def test_no_path_leads_out_of_symfs(root_beside_a_secret, parts):
    for build_id in None, ID, "../../../secret":
        assert find("/".join([*parts, "secret"]), build_id, symfs=root_beside_a_secret).binary is None


def test_the_root_of_a_process(tmp_path):
    path = put(tmp_path / "libapp.so", library())
    root = f"/proc/{os.getpid()}/root"
    assert find(path, None, symfs=root).binary.elf.name == f"{root}{path}"


def test_what_is_no_regular_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in tmp_path / "fifo", tmp_path, "/dev/null":
        assert problems(find(path)) == ["not a regular file"]
    assert find(search=[tmp_path]).binary is None


@pytest.mark.parametrize(("recorded", "present"), [("/lib/a.so", "/usr/lib/a.so"), ("/usr/bin/a", "/bin/a")])
def test_usr_merge(tmp_path, recorded, present):
    put(f"{tmp_path}{present}", library())
    assert find(recorded, None, symfs=tmp_path).binary


def test_a_deleted_files_successor_is_used_only_with_proof_or_from_symfs(tmp_path):
    deleted = f"{put(tmp_path / 'libapp.so', library())} (deleted)"
    assert find(deleted).binary
    assert find(deleted, None).binary is None
    assert find(deleted, None, symfs="/proc/self/root").binary is None
    assert find("/libapp.so (deleted)", None, symfs=tmp_path).by_name


def test_search_by_id_whatever_the_name(tmp_path):
    put(tmp_path / "old/libapp.so", library(OTHER_ID))
    put(tmp_path / "a/debug", debug_only(library()))
    put(tmp_path / "b/c/renamed", library())
    link(tmp_path / "b/loop", "..")
    lookup = find(search=[tmp_path])
    assert (contents(lookup.binary), lookup.by_name) == (library(), False)


def test_search_by_name_and_cpu(tmp_path):
    put(tmp_path / "arm/libapp.so", library(OTHER_ID, compiler="aarch64-linux-gnu-gcc"))
    put(tmp_path / "build/libapp.so", library())
    put(tmp_path / "install/libapp.so", library())
    lookup = find(build_id=None, search=[tmp_path])
    assert (contents(lookup.binary), lookup.by_name) == (library(), True)


@pytest.mark.parametrize("ids", [(ID, OTHER_ID), (None, None)])
def test_search_does_not_choose_between_namesakes(tmp_path, ids):
    put(tmp_path / "debug/libapp.so", library(ids[0]))
    put(tmp_path / "release/libapp.so", library(ids[1], factor=7))
    lookup = find(build_id=None, search=[tmp_path])
    assert lookup.binary is None
    assert ["one of several" in problem for problem in problems(lookup)] == [True, True]
    assert contents(find("/debug/libapp.so", None, search=[tmp_path]).binary) == library(ids[0])


def test_without_an_id_search_comes_before_the_hosts_file(tmp_path):
    hosts = put(tmp_path / "host/libapp.so", library(OTHER_ID))
    put(tmp_path / "board/libapp.so", library())
    assert contents(find(hosts, None, search=[tmp_path / "board"]).binary) == library()


def test_one_binary_whatever_the_path(tmp_path):
    finder = Finder()
    copies = [put(tmp_path / name, library()) for name in "ab"]
    link(tmp_path / "link", put(tmp_path / "anonymous", library(None)))
    with_id = [FileRequest(str(copies[0]), ID), FileRequest(str(copies[1])), FileRequest("/gone", ID)]
    without = [FileRequest(str(tmp_path / "link")), FileRequest(str(tmp_path / "anonymous"))]
    for group in with_id, without:
        (binary,) = {finder.find(wanted, X86_64).binary for wanted in group}
        assert binary


@pytest.mark.parametrize("in_place", [False, True])
def test_forgetting_notices_a_changed_file_and_keeps_the_others(tmp_path, in_place):
    finder = Finder()
    kept, changed = (FileRequest(str(put(tmp_path / name, library(None)))) for name in "ab")
    os.utime(changed.path, (0, 0))
    before = [finder.find(wanted, X86_64).binary for wanted in (kept, changed)]
    if not in_place:
        os.unlink(changed.path)
    put(changed.path, library(None, factor=7))
    finder.forget_lookups()
    assert finder.find(kept, X86_64).binary is before[0]
    assert finder.find(changed, X86_64).binary is not before[1]
    assert contents(finder.find(changed, X86_64).binary) == library(None, factor=7)


def test_a_file_overwritten_in_place_no_longer_answers_for_its_id(tmp_path):
    finder, wanted = Finder(), FileRequest(str(put(tmp_path / "a", library())), ID)
    os.utime(wanted.path, (0, 0))
    assert finder.find(wanted, X86_64).binary
    put(wanted.path, library(OTHER_ID))
    finder.forget_lookups()
    assert finder.find(wanted, X86_64).mismatched


def test_this_process_lends_its_vdso_only_by_id(tmp_path):
    (line,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith("[vdso]")]
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    with open("/proc/self/mem", "rb") as memory:
        image = os.pread(memory.fileno(), end - start, start)
    own_id = build_id_of(put(tmp_path / "vdso", image))
    finder = Finder(buildid_dir=tmp_path)
    assert contents(finder.find(FileRequest("[vdso]", own_id), every()).binary) == image
    assert finder.find(FileRequest("[vdso]", ID), every()).binary is None
    assert finder.find(FileRequest("[vdso]"), every()).binary is None


def test_a_vdso_from_the_cache_but_never_by_name(tmp_path):
    put(by_id(tmp_path, ID, "/vdso"), library())
    put(tmp_path / "[vdso]", library())
    assert find("[vdso]", buildid_dir=tmp_path).binary
    assert find("[vdso]", None, symfs=tmp_path, search=[tmp_path]).binary is None


def test_an_image_is_checked_like_a_file():
    assert contents(Finder().find(FileRequest("[vdso]", None, library()), X86_64).binary) == library()
    assert Finder().find(FileRequest("[vdso]", OTHER_ID, library()), X86_64).mismatched


@pytest.mark.parametrize("option", ["symfs", "buildid_dir", "search"])
def test_an_option_that_names_no_folder(tmp_path, option):
    flag = "--" + option.replace("_", "-")
    with pytest.raises(Error, match=f"{flag} .*nowhere: No such file"):
        Finder(**{option: tmp_path / "nowhere"})
    with pytest.raises(Error, match=f"{flag} .*text: neither a folder nor a tar archive"):
        Finder(**{option: put(tmp_path / "text", b"hello")})


_OPEN_MANY = """
import sys
from pydwfl.arch import every
from pydwfl.binaries.files.finder import Finder, FileRequest
finder = Finder(search=[sys.argv[1]])
binaries = {finder.find(FileRequest("/gone", f"{n + 1:040x}"), every()).binary for n in range(3000)}
print(sum(bool(b.eh_frame and b.holder_of(".debug_info")) for b in binaries))
"""


def test_thousands_of_files_need_no_descriptors(tmp_path):
    for number in range(3000):
        put(tmp_path / str(number), library().replace(bytes.fromhex(ID), (number + 1).to_bytes(20)))
    printed = subprocess.check_output(
        [sys.executable, "-c", _OPEN_MANY, tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert int(printed) == 3000


def test_the_common_path_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; before = set(sys.modules);"
        "from pydwfl.binaries.files.finder import Finder, FileRequest; from pydwfl.arch import every;"
        "Finder().find(FileRequest(sys.argv[1]), every()).binary.debug_file;"
        "print(*set(sys.modules) - before)"
    )
    imported = run(sys.executable, "-c", script, put(tmp_path / "a", library())).split()
    assert "pydwfl.binaries.files.finder" in imported
    assert not {"tarfile", "tempfile", "urllib.request", "hashlib", "elftools"} & set(imported)
