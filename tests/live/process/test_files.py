"""The files that a running process mapped are the ones that are read, wherever they have gone."""

import os
import shutil
import subprocess

import pytest

import pydwfl

from support import program
from support import pydwfl as command_line
from support.targets import PARKED_CHAINS, build, functions, own_chains, started


def plugin(path, name, *flags):
    """Replaces the file at `path`, as a linker or a package manager does."""
    os.replace(build("plugin", path.with_suffix(".new"), "-shared", "-fPIC", f"-DNAME={name}", *flags), path)
    return path


def in_new_mount_namespace():
    command = [program("unshare"), *([] if os.geteuid() == 0 else ["--map-root-user"]), "--mount"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs permission to make namespaces")
    return command


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_library_that_is_closed_rebuilt_and_opened_again_is_noticed(restless, tmp_path, build_id):
    between = plugin(tmp_path / "between.so", "in_between")
    with started(restless, "obey") as child, pydwfl.attach(child.pid) as process:
        for name in "first", "second":
            child.obey(plugin(tmp_path / "plugin.so", name, f"-Wl,--build-id={build_id}"))
            assert name in functions(process.stacks()[child.pid])
            child.obey(between)
            assert "in_between" in functions(process.stacks()[child.pid])


def test_a_replaced_program_is_read_as_it_was(threads, restless, tmp_path):
    path = shutil.copy(threads, tmp_path / "program")
    with started(path) as child:
        os.replace(shutil.copy(restless, tmp_path / "new"), path)
        with pydwfl.attach(child.pid) as process:
            assert own_chains(process.stacks()) == PARKED_CHAINS


@pytest.mark.parametrize("may_open_map_files", [True, False])
def test_a_replaced_library_is_unwound_as_it_was(restless, tmp_path, monkeypatch, may_open_map_files):
    def refuse(path):
        raise PermissionError

    if not may_open_map_files:
        monkeypatch.setattr("pydwfl.live.process.maps._read_file", refuse)
    with started(restless, "obey") as child:
        child.obey(plugin(tmp_path / "plugin.so", "original"))
        plugin(tmp_path / "plugin.so", "impostor")
        with pydwfl.attach(child.pid) as process:
            stack = process.stacks()[child.pid]
    names = functions(stack)
    assert names[names.index("read_line") :][:4] == ["read_line", "original", "enter", "obey"]
    assert stack.end == "complete"


def test_files_are_read_in_the_mount_namespace_of_the_target(threads, restless, tmp_path):
    shutil.copy(restless, tmp_path / "program")
    script = 'mount -t tmpfs none "$1" && cp "$2" "$1/program" && exec "$1/program"'
    command = *in_new_mount_namespace(), "sh", "-c", script, "sh", tmp_path, threads
    with started(*command) as child, pydwfl.attach(child.pid) as process:
        assert own_chains(process.stacks()) == PARKED_CHAINS


def test_paths_are_those_that_a_chrooted_target_knows(tmp_path):
    build("threads", tmp_path / "program", "-static")
    command = *in_new_mount_namespace(), "unshare", f"--root={tmp_path}", "/program"
    with started(*command) as child, pydwfl.attach(child.pid) as process:
        stacks = process.stacks()
    assert own_chains(stacks) == PARKED_CHAINS
    assert {frame.module for frame in stacks[child.pid].frames} == {"/program"}


def test_an_odd_path_is_followed_and_printed_harmlessly(threads, tmp_path):
    path = shutil.copy(threads, tmp_path / os.fsdecode(b"new\nline \x1b[2J \xff"))
    with started(path) as child:
        output = command_line("stack", child.pid).stdout
    assert output.count("  complete\n") == 5
    assert "\x1b" not in output
    assert "new\nline" not in output
