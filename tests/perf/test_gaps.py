"""The summary and `info` say what a file lacks and what that costs, and their remedies work."""

import json
import re

import pytest

from pydwfl import libdw

from support import pydwfl, run
from support.names import symbol_values
from support.perf_writer import PLAIN_FIELDS, PerfData

SOURCE = """
volatile int sink;
static inline __attribute__((always_inline)) void inlined(void) { sink++; }
static __attribute__((noinline)) void hot(void) { inlined(); }
static __attribute__((noinline)) void cold(void) { sink--; }
void exported(void) { hot(); cold(); sink++; }
"""
BASE = 0x10_0000


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(folder, *flags, repeats=1):
    """Of ten samples, six are in `hot`, two in `cold` and two in `exported`."""
    (folder / "code.c").write_text(SOURCE)
    run("gcc", "-O1", "-fPIC", *flags, "-c", "code.c")
    run("gcc", "-shared", "-Wl,--build-id", "code.o", "-o", "code.so")
    data, values = PerfData(), symbol_values("code.so")
    data.event("cycles", PLAIN_FIELDS, user_stack_size=0)
    data.mmap(1, BASE, 1 << 20, str(folder / "code.so"))
    for function in (["hot"] * 6 + ["cold", "exported"] * 2) * repeats:
        data.sample(1, ip=BASE + values[function])
    data.write(folder / "perf.data")
    return values


def gaps():
    return json.loads(pydwfl("info", "--json").stdout)["gaps"]


@pytest.mark.parametrize("repeats", [1, 500])
def test_stripped_functions_are_apart_and_the_remedy_names_them(tmp_path, repeats):
    values = record(tmp_path, "-g", repeats=repeats)
    (tmp_path / "build").mkdir()
    (tmp_path / "code.so").rename("build/code.so")
    run("objcopy", "--strip-all", "build/code.so", "code.so")

    done = pydwfl("unwind", "--format=folded")
    leaves = set(re.findall(r";([^;]+) \d+$", done.stdout, re.MULTILINE))
    assert leaves == {"exported", *(f"[code.so+{values[name]:#x}]" for name in ("hot", "cold"))}
    assert f"No symbols in {tmp_path}/code.so (80% of frames" in done.stderr
    assert f"No lines or inline frames in {tmp_path}/code.so (20% of frames" in done.stderr
    assert "--search" in done.stderr
    assert "No symbols in" in pydwfl("info").stdout
    assert "No lines" not in pydwfl("unwind", "--no-inline").stderr

    done = pydwfl("unwind", "--format=folded", "--search=build")
    assert ";hot;inlined " in done.stdout
    assert not re.search("No (symbols|lines)", done.stderr)


def test_a_build_without_dwarf(tmp_path):
    record(tmp_path)
    (gap,) = gaps()
    assert (gap["lacks"], gap["remedy"], gap["frames"]) == ("lines or inline frames", "build with -g", 1)
    record(tmp_path, "-g")
    assert gaps() == []


def test_split_files(tmp_path):
    record(tmp_path, "-gdwarf-4", "-gsplit-dwarf")
    assert gaps() == []
    run("llvm-dwp", "code.dwo", "-o", "package")
    (tmp_path / "code.dwo").unlink()
    (gap,) = gaps()
    assert (gap["lacks"], ".dwo" in gap["remedy"]) == ("inline frames", True)
    (tmp_path / "package").rename("code.so.dwp")
    too_old = [".dwp needs libdw 0.191" in gap["remedy"] for gap in gaps()]
    assert too_old == ([True] if libdw.version() < (0, 191) else [])


def test_a_missing_dwz_file(tmp_path):
    record(tmp_path, "-g")
    run("cp", "code.so", "other.so")
    run("dwz", "-m", tmp_path / "common", "code.so", "other.so")
    assert gaps() == []
    (tmp_path / "common").unlink()
    assert [gap["lacks"] for gap in gaps()] == ["names of inline frames"]


def test_start_up_code_asks_for_no_rebuild(tmp_path):
    run("gcc", "-g", "-pie", "-fPIE", "-xc", "-", "-o", "app", input="int main(void) { return 0; }")
    data = PerfData()
    data.event("cycles", PLAIN_FIELDS, user_stack_size=0)
    data.mmap(1, BASE, 1 << 20, str(tmp_path / "app"))
    data.sample(1, ip=BASE + symbol_values("app")["_start"])
    data.write(tmp_path / "perf.data")
    assert "_start" in pydwfl("unwind").stdout
    assert gaps() == []
