"""libdw's own reporting of processes and cores, attaching to them, and the search for their files."""

import ctypes
import os
import shutil
import socket
import subprocess
import sys

import pytest

import pydwfl
from pydwfl.libdw import Dwfl

from support import ROOT, program, run
from support.cores import NT_FILE, kernel_core, qemu_core, replace_notes
from support.elf_files import build_id_of
from support.targets import CRASHED_CHAINS, PARKED_CHAINS, build, started, wait_until

EXAMPLE = ROOT / "examples/eu_stack.py"
PTRACE_ATTACH = 16


@pytest.fixture(scope="module")
def threads(tmp_path_factory):
    return build("threads", tmp_path_factory.mktemp("threads") / "threads")


@pytest.fixture(scope="module")
def core(threads):
    return kernel_core(threads)


def printed(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def chains(dwfl):
    """Each thread's frames in threads.c, named inside the callback as elfutils' backtrace.c does."""
    own, found = {name for chain in PARKED_CHAINS + CRASHED_CHAINS for name in chain}, []

    def on_frame(frame):
        address = frame.pc - (not frame.is_activation)
        if (module := dwfl.addrmodule(address)) and (name := module.addrname(address)) in own:
            found[-1].append(name)

    for tid in dwfl.getthreads():
        found.append([])
        dwfl.getthread_frames(tid, on_frame=on_frame)
    return sorted(found)


def test_the_example_prints_a_process_as_eu_stack_does(threads):
    with started(threads) as child:
        ours = printed(sys.executable, EXAMPLE, "-p", str(child.pid))
        child.settle()
        assert ours == printed(program("eu-stack"), "-s", "-p", str(child.pid))
    assert (ours.count("TID"), ours.count(" descend\n")) == (5, 20)
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_a_walk_does_not_end_well_if_its_process_is_killed(threads):
    def kill(_frame):
        child.kill()
        wait_until(lambda: not os.path.exists(f"/proc/{child.pid}/exe"))

    with started(threads) as child, Dwfl() as dwfl:
        dwfl.linux_proc_report(child.pid)
        dwfl.linux_proc_attach(child.pid)
        assert "could not be read" in dwfl.getthread_frames(child.pid, on_frame=kill).error


def test_the_example_demangles(tmp_path):
    source = "namespace n { template <class T> void stop(T *p) { *p = 0; } } int main() { n::stop<int>(0); }"
    (tmp_path / "a.cpp").write_text(source)
    run(program("g++"), "-g", tmp_path / "a.cpp", "-o", tmp_path / "a")
    run(program("gdb"), "-batch", "-ex", "run", "-ex", f"gcore {tmp_path}/core", tmp_path / "a")
    ours = printed(sys.executable, EXAMPLE, "--core", tmp_path / "core")
    assert ours == printed(program("eu-stack"), "-s", "--core", tmp_path / "core")
    assert " void n::stop<int>(int*)\n" in ours


@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "s390x"])
def test_the_example_prints_a_core_as_eu_stack_does(core, tmp_path, machine):
    arguments = ["--core", core]
    if machine != "x86_64":
        arguments = ["--core", qemu_core(tmp_path, machine), "-e", tmp_path / "threads"]
    ours = printed(sys.executable, EXAMPLE, *arguments)
    assert ours == printed(program("eu-stack"), "-s", *arguments)
    assert " crash\n" in ours
    assert "threads.c:76" in ours


def test_a_deleted_program_is_read_from_memory_and_the_process_runs_on(dwfl, threads, tmp_path):
    with started(shutil.copy(threads, tmp_path)) as child:
        os.unlink(tmp_path / "threads")
        dwfl.linux_proc_report(child.pid)
        modules = {module.path: module for module in dwfl.getmodules()}
        assert modules[f"{tmp_path}/threads (deleted)"].build_id in run("readelf", "-n", threads)
        assert "__vdso_time" in {name for name, *_ in modules[f"[vdso: {child.pid}]"].getsymtab()}
        dwfl.linux_proc_attach(child.pid)
        assert [dwfl.getthread_frames(tid).error for tid in dwfl.getthreads()] == [None] * 5
        with pytest.raises(ZeroDivisionError):
            dwfl.getthread_frames(child.pid, on_frame=lambda _: 1 / 0)
        assert "no such thread" in dwfl.getthread_frames(os.getpid()).error
        child.settle()
        assert set(child.status("TracerPid")) == {"0"}
    assert "no such thread" in dwfl.getthread_frames(child.pid).error


def test_a_thread_that_the_caller_stopped_is_walked_and_no_other(dwfl, threads):
    with started(threads) as child:
        dwfl.linux_proc_report(child.pid)
        dwfl.linux_proc_attach(child.pid, assume_ptrace_stopped=True)
        for _ in range(2):  # libdw would abort the second time
            assert "not in a ptrace stop" in dwfl.getthread_frames(child.pid).error
        assert ctypes.CDLL(None).ptrace(PTRACE_ATTACH, child.pid, None, None) == 0
        os.waitpid(child.pid, 0)
        assert [chain for chain in chains(dwfl) if chain] == PARKED_CHAINS[:1]
        module = next(module for module in dwfl.getmodules() if module.path == str(threads))
        start, size = next(place for name, *place in module.getsymtab() if name == "main")
        assert f"{start - module.bias:016x} {size:016x} T main" in run("nm", "-S", threads)


def test_another_report_of_a_process_replaces_only_its_modules(dwfl, threads, odd):
    added = dwfl.report_elf(odd.path)
    with started(threads) as child, started(threads) as other:
        dwfl.linux_proc_report(child.pid)
        before = dwfl.getmodules()
        dwfl.linux_proc_report(child.pid)
        assert sorted(map(id, dwfl.getmodules())) == sorted(map(id, before))
        dwfl.linux_proc_report(other.pid)
        dwfl.linux_proc_attach(other.pid)
        assert chains(dwfl) == sorted(PARKED_CHAINS)
    assert added.addrname(*odd.pcs("plain")) == "plain"
    with pytest.raises(pydwfl.Error, match="no longer a module"):
        next(module for module in before if "vdso" in module.path).addrname(0)


@pytest.mark.parametrize(("kilobytes", "has_room"), [(64, False), (128, False), (256, True)])
def test_lines_on_a_small_stack(threads, kilobytes, has_room):
    """In a new process, since a thread may be given the larger stack of one that has ended."""
    script = f"""
import threading, pydwfl, pydwfl.libdw
def look_up():
    module, space = pydwfl.libdw.Dwfl().report_elf({str(threads)!r}), pydwfl.AddressSpace()
    [address] = [address for name, address, _ in module.getsymtab() if name == "crash"]
    space.map(0, module.end, 0, module.path)
    print(pydwfl.Unwinder(lines=True).symbolize(space, [address])[0][0].line)
    try:
        print(module.getsrc(address)[1])
    except pydwfl.Error as error:
        print(error)
threading.stack_size({kilobytes} << 10)
threading.Thread(target=look_up).start()
"""
    library, thin_layer = run(sys.executable, "-c", script).splitlines()
    assert library == "57"
    assert thin_layer == "57" if has_room else "threading.stack_size" in thin_layer


def test_calls_out_of_place_are_refused(dwfl, core, threads):
    for call, complaint in [
        (lambda: dwfl.linux_proc_report(2**31 - 1), "No such process"),
        (lambda: dwfl.linux_proc_attach(2**31 - 1), "No such process"),
        (lambda: dwfl.linux_proc_attach(os.getpid()), "own process"),
        (dwfl.core_file_attach, "core_file_report before"),
        (dwfl.getthreads, "attach"),
        (lambda: dwfl.core_file_report(threads), "not a core"),
        (lambda: [dwfl.core_file_report(core) for _ in range(2)], "first report"),
        (lambda: [dwfl.core_file_attach() for _ in range(2)], "already attached"),
        (lambda: Dwfl(find_elf="path"), "must be a function"),
    ]:
        with pytest.raises(pydwfl.Error, match=complaint):
            call()
    assert chains(dwfl) == sorted(CRASHED_CHAINS)


def test_a_cut_off_core_is_not_taken_for_a_whole_one(dwfl, core, tmp_path):
    cut = shutil.copy(core, tmp_path)
    os.truncate(cut, os.path.getsize(cut) - 200_000)
    dwfl.core_file_report(cut)
    assert "could not be read" in dwfl.getthread_frames(dwfl.core_file_attach()).error


@pytest.mark.parametrize("listed_in", ["NT_FILE", "link map", "argument"])
def test_a_fifo_in_place_of_a_module_is_refused(dwfl, tmp_path, listed_in):
    library = build("plugin", tmp_path / "plugin.so", "-shared", "-fPIC", "-DNAME=inside")
    executable = build("threads", tmp_path / "threads", "-Wl,--no-as-needed", library)
    core = kernel_core(executable)
    fifo = library if listed_in == "link map" else executable
    if listed_in != "NT_FILE":
        replace_notes(core, {NT_FILE: None})
    fifo.unlink()
    os.mkfifo(fifo)
    with pytest.raises(pydwfl.Error, match=f"{fifo.name}.*not a regular file"):
        dwfl.core_file_report(core, fifo if listed_in == "argument" else None)


@pytest.fixture(scope="module")
def moved(threads, tmp_path_factory):
    """The core of a stripped program, which has since moved, and the program and its debug file."""
    folder = tmp_path_factory.mktemp("moved")
    run("objcopy", "--only-keep-debug", threads, folder / "symbols")
    run("objcopy", "-S", f"--add-gnu-debuglink={folder}/symbols", threads, folder / "threads")
    core = kernel_core(folder / "threads")
    return core, (folder / "threads").rename(folder / "moved"), (folder / "symbols").rename(folder / "kept")


def test_hooks_find_files_and_nothing_is_downloaded(moved, monkeypatch):
    core, executable, debug_file = moved
    asked = []

    def find_debuginfo(name, link, build_id):
        asked.append((name, link, build_id))
        return debug_file  # which is passed over for the other modules

    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        for hook, given, expected in [
            (None, None, [[]] * 5),
            (lambda *_: executable, None, sorted(CRASHED_CHAINS)),
            (None, executable, sorted(CRASHED_CHAINS)),
        ]:
            with Dwfl(find_elf=hook, find_debuginfo=find_debuginfo) as dwfl:
                dwfl.core_file_report(core, given)
                walk = dwfl.getthread_frames(dwfl.core_file_attach(), max_frames=1000)
                assert chains(dwfl) == expected
                assert walk.error is None or (hook, given) == (None, None)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    build_id = build_id_of(executable)
    assert (str(executable.with_name("threads")), "symbols", build_id) in asked


@pytest.mark.parametrize("hook", ["find_elf", "find_debuginfo"])
@pytest.mark.parametrize(
    ("misuse", "raised"),
    [
        (lambda dwfl: dwfl.close(), pydwfl.Error),
        (lambda dwfl: dwfl.getmodules(), pydwfl.Error),
        (lambda _: 3, pydwfl.Error),
        (lambda _: 1 / 0, ZeroDivisionError),
    ],
)
def test_an_exception_in_a_hook_comes_out_of_the_call(moved, capfd, hook, misuse, raised):
    core, executable, _ = moved
    with Dwfl(**{"find_elf": lambda *_: executable, hook: lambda *_: misuse(dwfl)}) as dwfl:
        dwfl.core_file_report(core)
        dwfl.core_file_attach()
        with pytest.raises(raised):
            chains(dwfl)
    assert capfd.readouterr().err == ""


def line_of_main(path):
    with Dwfl() as dwfl:
        module = dwfl.report_elf(path, 0x10000)
        return module.getsrc(next(address for name, address, _ in module.getsymtab() if name == "main"))


@pytest.mark.parametrize("kind", ["debuglink", "dwz", "dwo"])
def test_a_fifo_in_place_of_a_debug_file_is_passed_over(tmp_path, kind):
    path = build("threads", tmp_path / "threads", "-gdwarf-4", *["-gsplit-dwarf"] * (kind == "dwo"))
    expected, other = line_of_main(path), tmp_path / "other"
    assert expected[0].endswith("threads.c")
    if kind == "debuglink":
        run("objcopy", "--only-keep-debug", path, other)
        run("objcopy", "-g", f"--add-gnu-debuglink={other}", path)
    elif kind == "dwz":
        run("dwz", "-m", other, path, shutil.copy(path, tmp_path / "twin"))
    else:
        other = next(tmp_path.glob("*.dwo"))
    assert line_of_main(path) == expected
    other.unlink()
    os.mkfifo(other)
    found = line_of_main(path)
    assert found is None if kind == "debuglink" else found[1:] == expected[1:]


@pytest.mark.parametrize("cut", ["threads", "symbols"])
def test_a_file_cut_short_between_look_ups_is_not_read(dwfl, threads, tmp_path, cut):
    run("objcopy", "--only-keep-debug", threads, tmp_path / "symbols")
    run("objcopy", "-S", f"--add-gnu-debuglink={tmp_path}/symbols", threads, tmp_path / "threads")
    module = dwfl.report_elf(tmp_path / "threads")
    main = next(address for name, address, _ in module.getsymtab() if name == "main")
    os.truncate(tmp_path / cut, 0)
    for look_up in module.addrname, module.getsrc:
        with pytest.raises(pydwfl.Error, match="overwritten"):
            look_up(main)


def test_a_module_that_libdw_misses_in_a_core_can_be_added(dwfl, tmp_path):
    dwfl.core_file_report(qemu_core(tmp_path, "arm", "-static", "-g"), tmp_path / "threads")
    tid = dwfl.core_file_attach()
    assert "no module is reported" in dwfl.getthread_frames(tid).error
    module = dwfl.report_elf(tmp_path / "threads")
    assert [module.addrname(frame.pc - 1) for frame in dwfl.getthread_frames(tid).frames[1:2]] == ["main"]
