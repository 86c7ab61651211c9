"""`pydwfl archive`: the bundle alone gives the stacks that the recorded machine gives."""

import gzip
import os
import platform
import shutil
import subprocess
import tarfile

import pytest

import pydwfl
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.libdw import version

from support import pydwfl as command_line
from support import run, unwind_json
from support.elf_files import ID, OTHER_ID, debug_only, put, stripped
from support.native_perf import record
from support.perf_writer import KERNEL
from support.spinners import BASE, build, leaves, local_recording, moved_by_a_page, run_in

_LIBRARY = """
#include <time.h>
static inline void tick(void) { struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now); }
void spin(void) { for (int i = 0; i < 1000000; i++) tick(); }
"""
_PROGRAM = "void spin(void); static void outer(void) { spin(); } int main(void) { outer(); }"


def hand_over(recording, *flags, name="bundle.tar.zst"):
    """Packs a recording, then removes the folder that it is in."""
    bundle = recording.parent.parent / name
    command_line("archive", recording, "-o", bundle, *flags)
    shutil.rmtree(recording.parent)
    return bundle


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A bundle and its true samples. The program has only callers, and the library's DWARF lies apart."""
    folder = tmp_path_factory.mktemp("real") / "machine"
    library, app = put(folder / "libspin.so", b""), folder / "app"
    run("gcc", "-xc", "-", "-g", "-O1", "-shared", "-fPIC", "-o", library, input=_LIBRARY)
    run("gcc", "-xc", "-", "-g", f"-L{folder}", "-lspin", f"-Wl,-rpath,{folder}", "-o", app, input=_PROGRAM)
    put(folder / "libspin.so.debug", debug_only(library.read_bytes()))
    put(library, stripped(library.read_bytes()))
    recording = record(folder / "perf.data", app)
    samples = unwind_json(recording, "--lines")
    return hand_over(recording), samples


def test_the_bundle_alone_gives_the_same_stacks(real):
    bundle, samples = real
    chains = [[frame["function"] for frame in sample["frames"]] for sample in samples]
    assert any(chain[2:6] == ["tick", "spin", "outer", "main"] for chain in chains)
    assert unwind_json(bundle, "--lines", "--strict") == samples


def test_every_command_reads_it(real, tmp_path):
    bundle, samples = real
    handler = put(tmp_path / "handler.py", b"def process_event(event): print(event['sample']['pid'])")
    assert len(command_line("script", handler, "-i", bundle).stdout.split()) == len(samples)
    assert "outer" in command_line("report", bundle).stdout
    assert "outer" in command_line("unwind", bundle, bundle, "--jobs", 2, "--format", "folded").stdout
    with pydwfl.open(bundle) as recording:
        assert len(list(recording)) == len(samples)
    assert all(use.found_at.startswith(f"{bundle}:") for use in recording.summary.files)
    command_line("archive", bundle, "-o", tmp_path / "again.tar")
    assert unwind_json(tmp_path / "again.tar", "--lines") == samples


def test_perf_and_pydwfl_read_it_unpacked(real, tmp_path):
    bundle, samples = real
    run("tar", "-xf", bundle, "-C", tmp_path)
    script = "script", "-i", tmp_path / "perf.data", "--no-inline"
    assert " outer+" in run("perf", *script, "--symfs", tmp_path / "symfs")
    for cache in tmp_path, bundle:
        assert unwind_json(tmp_path / "perf.data", "--buildid-dir", cache, "--lines") == samples


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "machine").mkdir()
    return tmp_path / "machine"


def test_perf_takes_it_as_its_cache(machine, tmp_path):
    source = "static void spin(void) { for (volatile int i = 0; i < 30000000; i++); } int main() { spin(); }"
    run("gcc", "-xc", "-", "-o", machine / "app", input=source)
    run("tar", "-xf", hand_over(record(machine / "perf.data", machine / "app")), "-C", tmp_path)
    assert " spin+" in run("perf", "--buildid-dir", tmp_path, "script", "-i", tmp_path / "perf.data")


@pytest.mark.parametrize("form", ["dwo", "dwo, debug file", "dwp"])
def test_split_dwarf_is_packed_and_the_advice_leads_to_it(machine, tmp_path, form):
    if form == "dwp" and version() < (0, 191):
        pytest.skip("libdw reads DWARF packages from 0.191")
    (machine / "objects").mkdir()
    flags = "-O1", "-gdwarf-4", "-gsplit-dwarf", "-o", "objects/spin.o"
    run("gcc", "-xc", "-", "-c", *flags, input=_LIBRARY + _PROGRAM, cwd=machine)
    run("gcc", "objects/spin.o", "-o", "app", cwd=machine)
    if form == "dwp":
        run("llvm-dwp", "objects/spin.dwo", "-o", "app.dwp", cwd=machine)
        (machine / "objects/spin.dwo").unlink()
    elif form != "dwo":
        put(machine / "app.debug", debug_only((machine / "app").read_bytes()))
        put(machine / "app", stripped((machine / "app").read_bytes())).chmod(0o755)
    samples = unwind_json(record(machine / "perf.data", machine / "app"))
    assert any(frame["function"] == "tick" for sample in samples for frame in sample["frames"])
    tree = shutil.copytree(machine, tmp_path / "build tree")
    bundle = hand_over(machine / "perf.data")
    assert "--search a folder with its .dwo files" in command_line("info", bundle).stdout
    run("tar", "-xf", bundle, "--one-top-level=unpacked", cwd=tmp_path)
    for folder in tree, tmp_path / "unpacked":
        assert unwind_json(bundle, "--search", folder) == samples


def test_files_that_no_id_leads_to(machine):
    data, patched = local_recording(), moved_by_a_page(build("plain"))
    hidden = build("hidden", None, "-fvisibility=hidden")
    run_in(data, 1, put(machine / "plain", build("plain")), build("plain"), build_id=ID)
    run_in(data, 2, put(machine / "patched", patched), patched, build_id=ID)
    run_in(data, 3, put(machine / os.fsdecode(b"odd\n\xff"), build("odd", OTHER_ID)), hidden)
    run_in(data, 4, put(machine / "hidden", stripped(hidden)), hidden)
    debug_file = put(machine / "symbols", debug_only(hidden))
    run("x86_64-linux-gnu-objcopy", f"--add-gnu-debuglink={debug_file}", machine / "hidden")
    data.mmap(5, BASE, 4096, "//anon")
    data.sample(5, ip=BASE)
    put(machine / "perf-5.map", b"%x 10 generated\n" % BASE)
    bundle = hand_over(data.write(machine / "perf.data"))
    assert leaves(bundle)[0] == ["plain", "plain", "odd", "hidden", "generated"]


def test_a_file_that_was_refused_is_not_taken_later(machine, tmp_path):
    data, app = local_recording(), put(tmp_path / "app", build("rebuilt", None))
    run_in(data, 1, app, build("ran", None))
    os.utime(data.write(machine / "perf.data"), (0, 1))
    bundle = hand_over(machine / "perf.data")
    assert leaves(bundle)[0] == [None]
    assert leaves(bundle, search=put(tmp_path / "tree/app", build("ran", None)).parent)[0] == ["ran"]


def test_the_vdso_of_a_recording_that_has_no_id_for_it(machine, monkeypatch):
    data, vdso = local_recording(), own_vdso()
    data.machine, data.features[4] = platform.machine(), data.string(platform.release())
    data.mmap(1, 1 << 40, len(vdso.data), "[vdso]")
    data.sample(1, ip=1 << 40)
    bundle = hand_over(data.write(machine / "perf.data"))
    for module in "perf.host", "binaries.files.finder":  # as under another kernel
        monkeypatch.setattr(f"pydwfl.{module}.own_vdso", lambda: None)
    [use] = leaves(bundle)[1].files
    assert (use.status, use.build_id) == ("found", vdso.build_id)


@pytest.mark.parametrize("build_id", [ID, None])
def test_kernel_symbols(machine, build_id):
    data, text = local_recording(), 0xFFFF_FFFF_8100_0000
    data.mmap(-1, text, 0x2000, "[kernel.kallsyms]_text", text, mode=KERNEL, build_id=build_id)
    data.mmap(-1, text + 0x10000, 0x4000, "[nic]", mode=KERNEL)
    for ip in text + 0x110, text + 0x12010:
        data.sample(1, ip=ip, mode=KERNEL)
    rows = (0, "T _text"), (0x100, "T schedule"), (0x2000, "T _etext"), (0x12000, "t poll\t[nic]")
    kallsyms = put(machine / "list", "".join(f"{text + at:x} {rest}\n" for at, rest in rows).encode())
    bundle = hand_over(data.write(machine / "perf.data"), "--kallsyms", kallsyms)
    assert leaves(bundle)[0] == ["schedule", "poll"]


@pytest.fixture
def small(machine):
    data = local_recording()
    run_in(data, 1, put(machine / "app", build("ran")), build("ran"))
    return data


@pytest.mark.parametrize(
    ("suffix", "mode"), [("tar", ""), ("tgz", "gz"), ("tar.bz2", "bz2"), ("tar.xz", "xz")]
)
def test_the_suffix_chooses_the_compression(small, machine, suffix, mode):
    bundle = hand_over(small.write(machine / "perf.data"), name=f"bundle.{suffix}")
    with tarfile.open(bundle, f"r:{mode}") as tar:
        assert tar.extractfile("perf.data").read() == small.to_bytes()
        assert tar.extractfile(f"{str(machine)[1:]}/app/{ID}/elf").read() == build("ran")
    assert leaves(bundle)[0] == ["ran"]


def test_a_compressed_pipe(small, machine, tmp_path):
    piped = gzip.compress(small.to_bytes(pipe=True))
    command_line("archive", "-", input=piped, text=False, cwd=tmp_path)
    shutil.rmtree(machine)
    assert leaves(tmp_path / "perf.data.tar.zst")[0] == ["ran"]


def test_a_directory_of_perf_record_threads(small, machine):
    for number in range(2):
        put(machine / f"data.{number}", small.record_bytes())
    small.records, small.features[24] = [], small.words([1])
    small.comm(1, "app")
    small.write(machine / "data")
    assert leaves(hand_over(machine / "data"))[0] == ["ran", "ran"]


def test_recorded_paths_stay_inside_the_tarball(machine, tmp_path):
    data = local_recording()
    put(machine / "app", build("ran"))
    for pid, path in enumerate(["/../../up", "/perf.data", "/.build-id/ab"], 1):
        put(machine / f"{pid}", build("ran", f"{pid:040x}"))
        run_in(data, pid, path, build("ran"), build_id=f"{pid:040x}")
    bundle = hand_over(data.write(machine / "perf.data"), "--search", machine, name="bundle.tar")
    with tarfile.open(bundle) as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")
    assert leaves(tmp_path / "unpacked/perf.data", buildid_dir=tmp_path / "unpacked")[0] == ["ran"] * 3


def test_a_missing_file_is_reported_and_can_be_given_later(small, machine, tmp_path):
    (machine / "app").unlink()
    recording, bundle = small.write(machine / "perf.data"), tmp_path / "bundle.tar.zst"
    assert "missing: " in command_line("archive", recording, "-o", bundle, "--strict", status=3).stderr
    assert leaves(bundle, search=put(tmp_path / "tree/app", build("ran")).parent)[0] == ["ran"]


def test_inputs_are_not_overwritten(small, machine):
    recording = small.write(machine / "perf.data")
    for output in recording, machine / "app":
        assert "is an input" in command_line("archive", recording, "-o", output, status=1).stderr
    assert leaves(recording)[0] == ["ran"]


def test_damaged_bundles_are_refused(small, machine, tmp_path):
    whole = hand_over(small.write(machine / "perf.data")).read_bytes()
    for contents in whole[:-2], whole[:-1] + bytes([whole[-1] ^ 1]), whole[: len(whole) // 2]:
        with pytest.raises(pydwfl.Error, match="copy it again"):
            pydwfl.open(put(tmp_path / "damaged", contents))
    small.write(put(machine / "perf.data", b""))
    for manifest, message in (b"[", "damaged"), (b'{"files": [1]}', "damaged"), (b'{"format": 2}', "upgrade"):
        put(machine / "pydwfl.json", manifest)
        subprocess.run(["tar", "-cf", tmp_path / "made.tar", "-C", machine, "."], check=True)
        with pytest.raises(pydwfl.Error, match=message):
            pydwfl.open(tmp_path / "made.tar")


def test_a_tarball_without_a_recording(machine, tmp_path):
    run("tar", "-czf", tmp_path / "files.tgz", "-C", put(machine / "app", build("ran")).parent, ".")
    assert "--buildid-dir" in command_line("unwind", tmp_path / "files.tgz", status=1).stderr


@pytest.mark.parametrize("name", ["perf-1.map", "perf-77.map"])
def test_jit_files_in_a_symfs_tarball(machine, tmp_path, name):
    data = local_recording()
    data.mmap(1, BASE, 4096, "//anon")
    data.sample(1, ip=BASE)
    put(machine / "tmp" / name, b"%x b py::hot:app.py\n" % BASE)
    run("tar", "-czf", tmp_path / "root.tgz", "-C", machine, ".")
    assert leaves(data.write(tmp_path / "perf.data"), symfs=tmp_path / "root.tgz")[0] == ["py::hot:app.py"]
