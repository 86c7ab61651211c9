"""When a file of this host's may stand in for one that was recorded without a build id."""

import os
import platform
import shutil
import time

import pytest
from elftools.elf.elffile import ELFFile

import pydwfl
from pydwfl.binaries.files.vdso import own_vdso
from pydwfl.elf.file import Elf

from support import program
from support.perf_writer import PLAIN_FIELDS, PerfData

HOSTNAME, RELEASE = 3, 4


@pytest.fixture
def system_file():
    return os.path.realpath(program("ls"))


def outcome(tmp_path, path, hostname, listed=(), **options):
    data = PerfData(machine=platform.machine())
    data.features[HOSTNAME] = data.string(hostname)
    data.event("cycles", PLAIN_FIELDS)
    for other in listed:
        data.build_id(other, "ab" * 20)
    data.mmap(1, 1 << 32, 1 << 24, str(path))
    data.sample(1, ip=1 << 32)
    with pydwfl.open(data.write(tmp_path / "perf.data"), **options) as recording:
        list(recording)
    [file] = recording.summary.files
    return file.status, any("unchecked" in text for text in recording.summary.advice)


def test_same_host(tmp_path, system_file):
    assert outcome(tmp_path, system_file, platform.node()) == ("found", False)


def test_file_that_is_newer_than_the_recording(tmp_path, system_file):
    copy = shutil.copy(system_file, tmp_path / "rebuilt")
    os.utime(copy, (time.time() + 60,) * 2)
    assert outcome(tmp_path, copy, platform.node()) == ("mismatched", False)
    assert outcome(tmp_path, copy, platform.node(), symfs="/") == ("found", False)


def test_other_host_gets_a_warning(tmp_path, system_file):
    assert outcome(tmp_path, system_file, "elsewhere") == ("found", True)


def test_other_host_with_other_builds(tmp_path, system_file):
    assert outcome(tmp_path, system_file, "elsewhere", listed=[program("cat")]) == ("mismatched", False)


def node_of(path):
    return os.stat(path).st_dev, os.stat(path).st_ino


def nameless_recording():
    data = PerfData(machine=platform.machine(), features={HOSTNAME: b""})
    data.event("cycles", PLAIN_FIELDS)
    return data


def build_ids_of_leaves(data, tmp_path):
    """None for a frame whose file was not used."""
    with pydwfl.open(data.write(tmp_path / "perf.data")) as recording:
        leaves = [sample.frames[0] for sample in recording]
    return [None if leaf.address is None else leaf.build_id for leaf in leaves], recording.summary


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_containers_file_is_not_taken_for_the_hosts(tmp_path, system_file, is_listed):
    data, (device, inode), own_id = nameless_recording(), node_of(system_file), Elf.open(system_file).build_id
    if is_listed:
        data.build_id(system_file, own_id)
    for pid in (1, 2):
        data.mmap(pid, 1 << 32, 1 << 24, system_file, node=(device, inode + pid - 1))
        data.sample(pid, ip=1 << 32)
    ids, summary = build_ids_of_leaves(data, tmp_path)
    assert ids == [own_id, None]
    assert {file.status for file in summary.files} == {"found", "mismatched"}
    assert any("--buildid-mmap" in text for text in summary.advice)


@pytest.mark.parametrize("is_this_host", [False, True])
def test_inodes_stand_in_for_a_lost_host_name(tmp_path, system_file, is_this_host):
    data, (device, inode), vdso = nameless_recording(), node_of(system_file), own_vdso()
    data.mmap(1, 1 << 32, 1 << 24, system_file, node=(device, inode + (not is_this_host)))
    for pid, start in ((1, 1 << 40), (2, 1 << 30)):  # the second is a 32-bit task's, which is another
        data.mmap(pid, start, len(vdso.data), "[vdso]")
        data.sample(pid, ip=start)
    assert build_ids_of_leaves(data, tmp_path)[0] == [vdso.build_id if is_this_host else None, None]


@pytest.mark.parametrize("hostname", [platform.node(), "board"])
@pytest.mark.parametrize("release", [platform.release(), "2.6.39"])
def test_our_vdso_serves_only_our_kernel(tmp_path, hostname, release):
    data, vdso = nameless_recording(), own_vdso()
    data.features |= {HOSTNAME: data.string(hostname), RELEASE: data.string(release)}
    data.mmap(1, 1 << 40, len(vdso.data), "[vdso]")
    data.sample(1, ip=1 << 40)
    is_ours = (hostname, release) == (platform.node(), platform.release())
    assert build_ids_of_leaves(data, tmp_path)[0] == [vdso.build_id if is_ours else None]


@pytest.mark.parametrize(("more_code", "status"), [(0, "found"), (1 << 16, "mismatched")])
def test_unknown_hosts_file_must_be_of_the_size_of_ours(tmp_path, system_file, more_code, status):
    with open(system_file, "rb") as file:
        code = next(load for load in ELFFile(file).iter_segments("PT_LOAD") if load["p_flags"] & 1)
    if code["p_offset"] == 0:
        pytest.skip("this host's programs have no separate code segment")
    data = nameless_recording()
    data.mmap(1, 1 << 32, code["p_filesz"] + more_code, system_file, code["p_offset"], node=(1, 1))
    data.sample(1, ip=1 << 32)
    summary = build_ids_of_leaves(data, tmp_path)[1]
    assert [file.status for file in summary.files] == [status]
    assert any("unchecked" in text for text in summary.advice) == (status == "found")
