"""Code that is not where its file is: copied onto anonymous pages, inside a zip, or in a memfd."""

import struct
import zipfile
from io import BytesIO

import pytest

import pydwfl

from support import pydwfl as command_line
from support import run
from support.cores import kernel_core
from support.elf_files import ID, OTHER_ID, library, put
from support.native_perf import record
from support.perf_writer import DWARF_FIELDS, PerfData
from support.spinners import BASE, PAGE, code_of, leaves, local_recording, run_in
from support.spinners import build as spinner
from support.targets import build, functions, started

HUGE_PAGE = 2 << 20
WAYS = ["program", "library", "memfd", "zip"]


def apk(members):
    """The bytes of a zip whose members are stored at page boundaries, and where each starts."""
    file, starts = BytesIO(), []
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("classes.dex", b"dex" * 100, zipfile.ZIP_DEFLATED)
        for name, contents in members.items():
            member, padding = zipfile.ZipInfo(name), -(file.tell() + 34 + len(name)) % PAGE
            member.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
            archive.writestr(member, contents)
            starts.append(file.tell() - len(contents))
    return file.getvalue(), starts


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    build("moved", folder / "libmoved.so", "-DLIBRARY", "-shared", "-fPIC", "-Wl,-e,library_outer")
    linking = "-Wl,--no-as-needed", f"-L{folder}", "-lmoved", f"-Wl,-rpath,{folder}"
    return build("moved", folder / "moved", *linking)


@pytest.fixture(params=WAYS)
def chain(request, built, monkeypatch):
    """Chooses the way, and gives the callers of the action."""
    how, file = request.param, built.with_name("libmoved.so")
    if how == "zip":
        contents, [how] = apk({"lib/libmoved.so": file.read_bytes()})
        file = put(built.with_name("base.apk"), contents)
    monkeypatch.setenv("HOW", str(how))
    monkeypatch.setenv("FILE", str(file))
    owner = "program" if how == "program" else "library"
    return [f"{owner}_inner", f"{owner}_outer", "main"]


def callers(stack, action):
    names = functions(stack)
    assert stack.end == "complete"
    return names[names.index(action) + 1 :][:3]


def test_in_a_recording(built, chain, tmp_path):
    with pydwfl.open(record(tmp_path / "perf.data", built, "spin"), search=built.parent) as recording:
        samples = [sample for sample in recording if functions(sample)[:1] == ["spin"]]
    assert {tuple(callers(sample, "spin")) for sample in samples} == {tuple(chain)}


def test_in_a_live_process(built, chain):
    with started(built, "wait") as child, pydwfl.attach(child.pid) as process:
        assert callers(process.stacks()[child.pid], "wait_for_line") == chain


def test_in_a_core(built, chain):
    path = kernel_core(built)
    with pydwfl.open_core(path, search=built.parent) as core:
        [stack] = core.stacks().values()
    path.unlink()
    assert callers(stack, "crash") == chain


def test_the_summary_says_how_to_supply_a_memfd(tmp_path):
    data = PerfData()
    data.event("cycles", DWARF_FIELDS, user_register_mask=0x180)
    address, size, offset = code_of(spinner("work"))
    data.mmap(1, BASE + address, size, "/memfd:plugin (deleted)", offset)
    data.sample(1, ip=BASE + address, registers=[0x7000, BASE + address], stack=bytes(64))
    names, summary = leaves(data.write(tmp_path / "perf.data"))
    assert names == [None]
    assert any("memfd's name" in text for text in summary.advice)
    put(tmp_path / "tree/plugin", spinner("work"))
    assert leaves(tmp_path / "perf.data", search=tmp_path / "tree")[0] == ["work"]


def large_library():
    """Its one function fills over two huge pages."""
    source = f'void work(void) {{ __asm__(".fill {2 * HUGE_PAGE + PAGE}, 1, 0x90"); }}'
    return library(ID, "-Wl,-z,separate-code", source=source)


@pytest.mark.parametrize(("size", "expected"), [(HUGE_PAGE, "work"), (PAGE, None)])
def test_memory_where_a_plugin_was_is_no_copy_unless_it_is_huge_pages(tmp_path, size, expected):
    data, image = local_recording(), large_library()
    run_in(data, 1, put(tmp_path / "plugin.so", image), image)
    for _ in "mmap", "mprotect":
        data.mmap(1, BASE + HUGE_PAGE, size, "//anon")
    data.sample(1, ip=BASE + HUGE_PAGE)
    assert leaves(data.write(tmp_path / "perf.data"))[0] == ["work", expected]


@pytest.mark.parametrize("copy", ["//anon", "/anon_hugepage (deleted)", "/dev/hugepages/text (deleted)"])
def test_huge_pages_in_a_process_that_was_already_running(tmp_path, copy):
    data, image = local_recording(), large_library()
    path, (address, _, offset) = str(put(tmp_path / "lib.so", image)), code_of(image)
    data.mmap(1, BASE + address, HUGE_PAGE - address, path, offset)
    data.mmap(1, BASE + HUGE_PAGE, HUGE_PAGE, copy)
    data.mmap(2, BASE + HUGE_PAGE, HUGE_PAGE, "//anon")
    data.mmap(2, BASE + 2 * HUGE_PAGE, 2 * PAGE, path, offset + 2 * HUGE_PAGE - address)
    for pid in 1, 2:
        data.sample(pid, ip=BASE + HUGE_PAGE)
    assert leaves(data.write(tmp_path / "perf.data"))[0] == ["work", "work"]


@pytest.mark.parametrize("source", ["path", "search", "symfs", "bundle"])
@pytest.mark.parametrize("by_name", [False, True])
def test_two_libraries_in_one_zip(tmp_path, by_name, source):
    images = {"lib/a.so": spinner("first"), "lib/b.so": spinner("second", OTHER_ID)}
    (contents, starts), data = apk(images), local_recording()
    file = put(tmp_path / "root/base.apk", contents)
    path = str(file) if source in ("path", "bundle") else "/base.apk"
    for pid, ((name, image), start) in enumerate(zip(images.items(), starts, strict=True)):
        run_in(
            data, pid + 1, f"{path}!/{name}" if by_name else path, image, file_start=0 if by_name else start
        )
    recording, options = data.write(tmp_path / "perf.data"), {}
    if source == "bundle":
        command_line("archive", recording)
        recording, _ = tmp_path / "perf.data.tar.zst", file.unlink()
    elif source != "path":
        run("tar", "-cf", tmp_path / "root.tar", "-C", file.parent, ".")
        options = {source: tmp_path / "root.tar"}
    names, summary = leaves(recording, **options)
    assert names == ["first", "second"]
    assert [use.path for use in summary.files] == [f"{path}!/{name}" for name in images]


@pytest.mark.parametrize("damage", ["cut", "other member", "no such member"])
def test_a_zip_that_lacks_the_library(tmp_path, damage):
    (contents, [start]), data = apk({"lib/a.so": spinner("first")}), local_recording()
    file = put(tmp_path / "base.apk", contents[:-30] if damage == "cut" else contents)
    path = f"{file}!/lib/b.so" if damage == "no such member" else file
    run_in(data, 1, path, spinner("first"), file_start=-PAGE + 64 if damage == "other member" else start)
    names, summary = leaves(data.write(tmp_path / "perf.data"))
    assert (names, [use.status for use in summary.files]) == ([None], ["missing"])
