"""Scripts see what real perf shows them, and perf's own scripts run unchanged."""

import json
import re
from collections import Counter

import pytest

from support import ROOT, pydwfl, run, shared
from support.handlers import our_parameters, perfs_own, perfs_parameters, script, under_perf
from support.native_perf import record
from support.recordings import CASES, CHAINS, SIGNAL

DWARF = ("--call-graph", "dwarf")
# These differ from one version of perf to the next.
UNSTEADY = ("attr", "datasrc", "datasrc_decode", "sym_srcline")


@pytest.fixture(scope="module")
def spinner(tmp_path_factory):
    path = tmp_path_factory.mktemp("spinner") / "spinner"
    run("gcc", "-O2", "-g", "-no-pie", ROOT / "tests/programs/inlined_spin.c", "-o", path)
    return path


def without(value, keys):
    if isinstance(value, dict):
        return {key: without(item, keys) for key, item in value.items() if key not in keys}
    return [without(item, keys) for item in value] if isinstance(value, list) else value


def with_keys_of(perfs, ours):
    """We give the keys of every version of perf."""
    shared_keys = {key: ours[key] for key in perfs}
    return shared_keys | {"sample": {key: ours["sample"][key] for key in perfs["sample"]}}


@pytest.mark.parametrize(
    ("event", "flags"),
    [
        ("cpu-clock:u", DWARF),
        ("cpu-clock:u", ("-g", "--sample-cpu", "--data", "--weight", "--intr-regs")),
        ("cpu-clock:u", ()),
        ("{cpu-clock:u,task-clock:u}:S", ()),
    ],
    ids=["dwarf", "frame-pointers-and-extras", "no-chain", "leader-sampling"],
)
def test_dictionaries_equal_perfs(tmp_path, spinner, event, flags):
    data = record(tmp_path / "perf.data", spinner, flags=flags, event=event)
    pairs = list(zip(perfs_parameters(tmp_path, data), our_parameters(tmp_path, data), strict=True))
    in_leaf = [(perfs, ours) for perfs, ours in pairs if perfs.get("symbol") == "leaf"]
    assert len(in_leaf) > 10
    for perfs, ours in in_leaf:
        assert without(with_keys_of(perfs, ours), UNSTEADY) == without(perfs, UNSTEADY)
        assert ours["attr"][8:64] == perfs["attr"][8:64]
        for their_entry, entry in zip(perfs["callchain"], ours["callchain"], strict=True):
            if entry.get("dso") == str(spinner) and entry["sym"]["name"] != "_start":
                assert entry == their_entry


@pytest.mark.parametrize("name", ["perf.data.weight_struct", "perf.data.branch_stack_hw_index"])
def test_memory_accesses_and_branches_equal_perfs(tmp_path, name):
    data = shared(f"public/{name}")
    pairs = list(zip(perfs_parameters(tmp_path, data, "perf-7"), our_parameters(tmp_path, data), strict=True))
    assert pairs
    for perfs, ours in pairs:
        for key in ("sample", "brstack", "ev_name", "comm", "raw_buf"):
            assert ours[key] == perfs[key]


def test_stackcollapse_prints_what_it_does_under_perf(tmp_path, spinner):
    data, handler = record(tmp_path / "perf.data", spinner), perfs_own("stackcollapse.py")

    def through_main(output):
        return [line for line in output.splitlines() if ";main;" in line]

    ours = through_main(pydwfl("script", handler, "-i", data, "--", "--include-tid").stdout)
    assert ours == through_main(under_perf(handler, data, "--include-tid"))
    assert any(re.search(r";main;middle;leaf;spin \d+$", line) for line in ours)


def test_a_private_cpp_function_keeps_its_scope(tmp_path):
    source = "namespace { void spin() { for (volatile int i = 0; i < 50000000; i = i + 1); } }"
    run("g++", "-g", "-xc++", "-", "-o", tmp_path / "private", input=source + "int main() { spin(); }")
    found = our_parameters(tmp_path, record(tmp_path / "perf.data", tmp_path / "private"))
    names = [entry["sym"]["name"] for p in found for entry in p["callchain"] if "sym" in entry]
    assert any(name.startswith("(anonymous namespace)::spin") for name in names)


@pytest.mark.parametrize("name", ["aarch64", "s390x"])
def test_stackcollapse_on_a_foreign_recording(name):
    case = CASES[name]
    flags = "--no-inline", "--", "--no-comm"
    output = pydwfl("script", perfs_own("stackcollapse.py"), "-i", *case.arguments, *flags).stdout
    stacks = {tuple(line.split()[0].split(";")[::-1]): int(line.split()[1]) for line in output.splitlines()}
    assert sum(stacks.values()) == len(case.samples)
    # Without the kernel's and the vDSO's names, their frames are unknown.
    assert {tuple(name for name in stack if name != "[unknown]") for stack in stacks} - {()} <= {
        tuple(name for name in chain if name != SIGNAL) for chain in CHAINS
    }
    assert max(map(len, stacks)) > 4


def test_flamegraph_on_a_foreign_recording(tmp_path):
    case, template = CASES["aarch64"], script(tmp_path, "/** @flamegraph_json **/", "template.html")
    flags = "--", "--template", template, "-o", "graph.html"
    pydwfl("script", perfs_own("flamegraph.py"), "-i", *case.arguments, *flags, cwd=tmp_path)
    totals = Counter()
    pending = [json.loads((tmp_path / "graph.html").read_text())]
    while pending:
        node = pending.pop()
        totals[node["n"]] += node["v"]
        pending += node["c"]
    assert totals.total() == len(case.samples)
    assert {chain[-1] for chain in CHAINS} & totals.keys()


LIBRARY_USE = """
import os, sys
sys.path.append(os.environ["PERF_EXEC_PATH"] + "/scripts/python/Perf-Trace-Util/lib/Perf/Trace")
from perf_trace_context import *
from Core import *
from Util import *
from EventClass import *

def show(*values):
    print(">", *values)

define_flag_field("e", "f", "|")
define_symbolic_field("e", "s")
for value, name in enumerate(["none", "a", "b", "ab"]):
    define_flag_value("e", "f", value, name)
    define_symbolic_value("e", "s", value, name)
for n in (0, 1, 3, 6, 25, 64):
    show(flag_str("e", "f", n), symbol_str("e", "s", n), trace_flag_str(n), taskState(n), strerror(-n))
stats, time = autodict(), nsecs(12, 3400)
for n in (5, 1, 9):
    add_stats(stats, "key", n)
header = EventHeaders(1, 2, 3400, 4, "comm", [])
show(stats["key"], nsecs_secs(time), nsecs_nsecs(time), nsecs_str(time), avg(7, 2), FUTEX_CMD_MASK)
show(header.ts(), header.ts_format(), sorted(vars(header).items()), defaultdict, errno.EIO)
for size in (0, 144, 176):
    event = create_event("name", "comm", "dso", "symbol", bytes(range(size)))
    show(type(event).__name__, sorted(vars(event).items()), PerfEvent.event_num, PebsEvent.pebs_num)
    print(">", end="")
    event.show()

def process_event(p):
    if p.get("symbol") == "leaf":
        show(perf_sample_srcline(perf_script_context), perf_sample_srccode(perf_script_context)[2])
"""


def test_the_modules_answer_as_perfs_do(tmp_path, spinner):
    data, handler = record(tmp_path / "perf.data", spinner, flags=()), script(tmp_path, LIBRARY_USE)
    ours = pydwfl("script", handler, "-i", data).stdout.splitlines()
    assert ours == [line for line in under_perf(handler, data).splitlines() if line.startswith(">")]
    assert any("total += i;" in line for line in ours)
