"""A recording's frames are named from the very file that ran, or not at all."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import pydwfl

from support import program, run
from support import pydwfl as command_line
from support.elf_files import ID, OTHER_ID, by_id, debug_only, put, stripped
from support.spinners import (
    BASE,
    PAGE,
    build,
    code_of,
    identity,
    leaves,
    local_recording,
    moved_by_a_page,
    run_in,
)


def patched_pair(tmp_path, kind):
    """A build before and after its code moved in the file, and the bias at which it runs."""
    if kind == "library":
        return build("work"), moved_by_a_page(build("work")), BASE
    source = 'void work(void) { __asm__(".fill 6000, 1, 0x90"); } int main() { work(); }'
    flags = "-xc", "-", "-no-pie", "-nostartfiles", f"-Wl,-e,main,--build-id=0x{ID}"
    run("x86_64-linux-gnu-gcc", *flags, "-Wl,--no-as-needed", "-o", tmp_path / "program", input=source)
    before = (tmp_path / "program").read_bytes()
    run("patchelf", "--set-rpath", "/long" * 1000, tmp_path / "program")
    return before, (tmp_path / "program").read_bytes(), 0


@pytest.mark.parametrize("kind", ["program", "library"])
def test_each_mapping_gets_the_copy_that_fits_it(tmp_path, kind):
    *copies, bias = patched_pair(tmp_path, kind)
    data = local_recording()
    for pid, image in enumerate(copies * 2, 1):
        run_in(data, pid, "/gone/app", image, bias, build_id=ID)
    recording = data.write(tmp_path / "perf.data")
    put(by_id(tmp_path / "cache", ID, "/elf"), copies[0])
    put(tmp_path / "tree/patched", copies[1])

    assert leaves(recording, buildid_dir=tmp_path / "cache", search=tmp_path / "tree")[0] == ["work"] * 4
    for only, expected in ("cache", ["work", None] * 2), ("tree", [None, "work"] * 2):
        names, summary = leaves(recording, search=tmp_path / only)
        assert names == expected
        assert sorted(file.status for file in summary.files) == ["found", "mismatched"]


def test_a_program_may_map_part_of_its_code_again(tmp_path):
    before, after, _ = patched_pair(tmp_path, "program")
    data, (address, size, offset) = local_recording(), code_of(after)
    data.mmap(1, address, size, "/gone/app", offset, build_id=ID)
    data.mmap(1, BASE, PAGE, "/gone/app", offset, build_id=ID)
    data.sample(1, ip=BASE + 64)
    recording = data.write(tmp_path / "perf.data")
    for image, expected in (after, "work"), (before, None):
        assert leaves(recording, search=put(tmp_path / "tree/app", image).parent)[0] == [expected]


def test_the_mapping_chooses_among_files_of_one_name(tmp_path):
    data = local_recording()
    run_in(data, 1, "/gone/app", moved_by_a_page(build("ran", None)), node=(1, 1))
    put(tmp_path / "tree/a/app", build("other", None))
    put(tmp_path / "tree/b/app", moved_by_a_page(build("ran", None)))
    assert leaves(data.write(tmp_path / "perf.data"), search=tmp_path / "tree")[0] == ["ran"]


@pytest.fixture
def app(tmp_path):
    path = put(tmp_path / "app", build("second"))
    if subprocess.run([program("lsattr"), "-v", path], capture_output=True).returncode:
        pytest.skip("this file system has no inode generations")
    return path


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("runs_again", [False, True])
def test_a_rebuilt_program_that_has_the_same_inode(app, tmp_path, is_listed, runs_again):
    data, now = local_recording(), identity(app)
    data.features[21] = data.words([1, 10**9])  # the times of the first and the last sample
    if is_listed:
        data.build_id(str(app), ID)  # perf reads it as it finishes
    run_in(data, 1, app, build("first"), **now | {"generation": now["generation"] ^ 1})
    if runs_again:
        run_in(data, 2, app, build("second"), **now)
    recording = data.write(tmp_path / "perf.data")
    os.utime(recording, (time.time() + 1,) * 2)
    names, summary = leaves(recording)
    assert names == [None, "second"][: 1 + runs_again]
    assert "mismatched" in {file.status for file in summary.files}


def test_a_build_that_was_installed_again_after_the_recording(app, tmp_path):
    data, now = local_recording(), identity(app)
    data.features[21] = data.words([1, 10**9])
    data.build_id(str(app), ID)
    run_in(data, 1, app, build("second"), **now | {"generation": now["generation"] ^ 1})
    recording = data.write(tmp_path / "perf.data")
    os.utime(recording, (time.time() - 5,) * 2)
    assert leaves(recording)[0] == ["second"]


def test_a_mapping_that_perf_listed_itself_has_no_generation(app, tmp_path):
    data = local_recording()
    run_in(data, 1, app, build("second"), **identity(app) | {"generation": 0})
    run_in(data, 2, app, build("second"), **identity(app))
    names, summary = leaves(data.write(tmp_path / "perf.data"))
    assert names == ["second"] * 2
    assert not any("Several files" in text for text in summary.advice)


def long_recording(tmp_path, app, image, **keywords):
    """Far more than one batch or one pipe holds, with new addresses to the end."""
    data = local_recording()
    run_in(data, 1, app, image, **keywords)
    for n in range(60_000):
        data.sample(1, ip=BASE + 0x1000 + n // 12)
    return data.write(tmp_path / "perf.data")


def unwind_during(change, *arguments):
    command = [sys.executable, "-m", "pydwfl", "unwind", "--strict", "-q", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        first = os.read(child.stdout.fileno(), 1000).decode()
        change()
        rest, messages = child.communicate()
    return child.returncode, first + rest, messages


@pytest.mark.parametrize("build_id", [ID, None])
@pytest.mark.parametrize("change", ["other build", "truncated", "debug file"])
def test_a_binary_that_is_overwritten_during_a_run(tmp_path, build_id, change):
    image = build("ran", build_id, "-fvisibility=hidden")
    victim = app = put(tmp_path / "app", image)
    contents = b"" if change == "truncated" else build("lie", build_id and OTHER_ID, "-fvisibility=hidden")
    if change == "debug file":
        victim, contents = put(tmp_path / "app.debug", debug_only(image)), debug_only(contents)
        put(app, stripped(image))
        run("x86_64-linux-gnu-objcopy", f"--add-gnu-debuglink={victim}", app)
    os.utime(victim, (0, 0))
    recording = long_recording(tmp_path, app, image, build_id=build_id)
    status, output, messages = unwind_during(lambda: put(victim, contents), recording)
    assert status == 3
    assert f"{victim} was overwritten" in messages
    assert " ran" in output
    assert " lie" not in output


def test_a_binary_that_is_replaced_during_a_run_is_read_as_it_was(tmp_path):
    app, new = put(tmp_path / "app", build("ran")), put(tmp_path / "new", build("lie", OTHER_ID))
    status, output, _ = unwind_during(lambda: new.replace(app), long_recording(tmp_path, app, build("ran")))
    assert (status, output.count(" ran")) == (0, 60_001)


def test_a_binary_that_is_overwritten_before_it_is_first_needed(tmp_path):
    data, app = local_recording(), put(tmp_path / "root/app", build("ran", None))
    run_in(data, 1, "/app", build("ran", None))
    with pydwfl.open(data.write(tmp_path / "perf.data"), symfs=tmp_path / "root") as recording:
        os.utime(put(app, build("lie", None)), ns=(time.time_ns(),) * 2)
        assert next(recording).frames[0].function is None


@pytest.mark.parametrize("size", [0, 5000, 1_500_000, None])
def test_a_recording_that_is_cut_or_overwritten_during_a_run(tmp_path, size):
    recording = long_recording(tmp_path, put(tmp_path / "app", build("ran")), build("ran"))
    whole = command_line("unwind", recording).stdout
    contents = recording.read_bytes()

    def change():
        os.truncate(recording, size) if size is not None else put(recording, contents[8:] + contents)

    status, output, messages = unwind_during(change, recording)
    assert status == 1
    assert "shrank or was overwritten" in messages
    assert whole.startswith(output)


def test_a_recording_may_grow_during_a_run(tmp_path):
    recording = long_recording(tmp_path, put(tmp_path / "app", build("ran")), build("ran"))
    assert unwind_during(lambda: os.truncate(recording, 1 << 24), recording)[0] == 0


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]])
def test_other_bus_errors_are_not_hidden(tmp_path, flags):
    script = (
        "import mmap, os, resource, sys; from pydwfl.elf.file import Elf;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); elf = Elf.open(sys.executable);"
        "own = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0); os.truncate(sys.argv[1], 0); own[0]"
    )
    path = shutil.copy(__file__, tmp_path)
    done = subprocess.run([sys.executable, *flags, "-c", script, path], capture_output=True, text=True)
    assert done.returncode == -signal.SIGBUS
    assert ("Bus error" in done.stderr) == bool(flags)


def test_truncation_is_survived_after_faulthandler_has_taken_our_handler_with_it(tmp_path):
    script = (
        "import faulthandler, os, sys; from pydwfl.elf.file import Elf;"
        "faulthandler.enable(); Elf.open(sys.executable); faulthandler.disable();"
        "elf = Elf.open(sys.argv[1]); os.truncate(sys.argv[1], 0); print(elf.data[:4], elf.was_overwritten)"
    )
    assert run(sys.executable, "-c", script, put(tmp_path / "app", build("ran"))) == f"{bytes(4)} True\n"


def test_a_cache_that_does_not_exist_is_empty_and_reported(tmp_path):
    recording = long_recording(tmp_path, put(tmp_path / "app", build("ran")), build("ran"))
    done = command_line("unwind", recording, "--format", "folded", "--buildid-dir", tmp_path / "typo")
    assert "ran" in done.stdout
    assert f"--buildid-dir {tmp_path}/typo does not exist" in done.stderr
