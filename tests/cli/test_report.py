"""`pydwfl report` beside perf report and pprof, and its flags."""

import json
import os
import re

import pytest

from support import ROOT, pydwfl, run
from support.native_perf import record
from support.perf_writer import CHAIN_FIELDS, IN_USER, PerfData
from support.recordings import CASES, DEMO


def report(*arguments):
    return json.loads(pydwfl("report", "--json", *arguments).stdout)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Two runs of one program, which is recursive."""
    folder = tmp_path_factory.mktemp("report")
    run("gcc", "-O1", "-g", ROOT / "tests/programs/branches.c", "-o", folder / "branches")
    return [record(folder / f"{side}.data", folder / "branches", side) for side in ("left", "right")]


@pytest.mark.parametrize(("sort", "perfs_sort"), [("function", "sym"), ("module", "dso")])
def test_weights_equal_perf_reports(recordings, sort, perfs_sort):
    path = recordings[0]
    flags = ["--stdio", "--children", "--no-inline", "-g", "none", "--show-total-period", "-t", "|", "-q"]
    text = run(
        "perf",
        "report",
        "-i",
        path,
        "--sort",
        perfs_sort,
        *flags,
        env=os.environ | {"HOME": str(path.parent)},
    )
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if line]
    perfs = {row[3].removeprefix("[.] "): (int(row[2]), float(row[0].rstrip("%"))) for row in rows}
    ours = report(path, "--no-inline", "--sort", sort)
    own = {os.path.basename(row["name"]): row for row in ours["rows"] if row["module"].endswith("/branches")}
    own.pop("_start", None)  # the loader has one too
    assert own.keys() >= (
        {"main", "descend", "left", "right", "spin"} if sort == "function" else {"branches"}
    )
    for name, row in own.items():
        # perf prints a total only as a share, to two places: far less than one sample here.
        assert perfs[name] == (row["self"], pytest.approx(100 * row["total"] / ours["period"], abs=0.006))


def test_changes_agree_with_pprofs_diff_base(recordings, tmp_path):
    profiles = [tmp_path / "base.pb.gz", tmp_path / "new.pb.gz"]
    for recording, profile in zip(recordings, profiles, strict=True):
        pydwfl("unwind", recording, "-o", profile)
    text = run("go", "tool", "pprof", "-top", "-unit=ns", "-nodefraction=0", "-diff_base", *profiles)
    found = re.findall(r"^ *(-?\d+)(?:ns)? +\S+% +\S+% +(-?\d+)(?:ns)? +\S+%  (\w+)$", text, re.MULTILINE)
    pprofs = {name: (int(own), int(total)) for own, total, name in found}
    rows = report(recordings[1], "--base", recordings[0])["rows"]
    ours = {row["name"]: (row["self"] - row["base_self"], row["total"] - row["base_total"]) for row in rows}
    for name in ("main", "descend", "left", "right", "spin"):
        assert ours[name] == pprofs.get(name, (0, 0))
    assert ours["left"][1] < 0 < ours["right"][1]


def test_a_base_has_other_ids_so_its_threads_are_chosen_by_name():
    case = CASES["x86_64-and-i386"]
    chosen = case.samples[-1]
    found = report(*case.arguments, "--base", case.perf_data, "--tid", chosen["tid"])
    assert found["base_samples"] == sum(s["comm"] == chosen["comm"] for s in case.samples) < len(case.samples)


def test_json_has_every_row_by_falling_own_weight():
    found = report(*DEMO.arguments, "--sort", "line")
    own = [row["self"] for row in found["rows"]]
    assert (found["event"], found["samples"], found["period"]) == ("cpu-clock:u", 189, sum(own))
    assert own == sorted(own, reverse=True) and len(own) > 20
    assert report(*DEMO.arguments, "--sort", "line", "--limit", 3)["rows"] == found["rows"][:3]


def test_json_is_on_time_whichever_event_was_sampled_first(tmp_path):
    data = PerfData()
    fields = f"identifier {CHAIN_FIELDS}"
    clock = data.event("cpu-clock", fields, period=7)
    faults = data.event("page-faults", fields, config=2, period=1)
    for event in (faults, clock):
        data.sample(event=event, callchain=[IN_USER, 0x10])
    path = data.write(tmp_path / "perf.data")
    assert [report(path, path)[key] for key in ("event", "samples", "period")] == ["cpu-clock", 2, 14]
    assert report(path, "--event", "page-faults")["period"] == 1


def test_only_the_table_gives_a_python_function_the_interpreters_time(tmp_path):
    data = PerfData()
    data.event("cpu-clock", CHAIN_FIELDS, period=7)
    data.mmap(1, 0x1000, 0x1000, "/missing/python3.13")
    data.mmap(1, 0x5000, 0x1000, "//anon")
    data.sample(callchain=[IN_USER, 0x1010, 0x5010])
    path = data.write(tmp_path / "perf.data")
    (tmp_path / "perf-1.map").write_text("5000 20 py::spin:a.py\n")

    def hottest(*flags):
        table = pydwfl("report", path, "--limit", "1", *flags).stdout
        return re.search(r"100.00% +100.00% +7 ns +(\S+)", table)[1]

    assert hottest() == "py::spin:a.py"
    assert hottest("--interpreter-frames") == report(path)["rows"][0]["name"] == "[python3.13]"


def test_callers():
    (row,) = report(*DEMO.arguments, "--callers", "render_image")["rows"]
    assert [(link["name"], link["total"]) for link in row["callers"]] == [("main", row["total"])]
    assert [link["name"] for link in row["callees"]] == ["render_row"]


def test_text_fits_the_columns():
    lines = pydwfl(
        "report", *DEMO.arguments, "--limit", 2, env=os.environ | {"COLUMNS": "44"}
    ).stdout.splitlines()
    assert max(map(len, lines)) <= 44
    assert "dot" in lines[3] and lines[5].startswith("and 11 more")


def test_a_selection_without_samples_gives_no_rows():
    assert report(*DEMO.arguments, "--comm", "nobody")["rows"] == []


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("report", "--callers", "shadee"), 1, "did you mean shade"),
        (("report", "--callers", "dot", "--sort", "line"), 2, "cannot go with --sort line"),
        (("report", "--limit", "-1"), 2, "--limit"),
        (("report", "--base", "absent.data"), 1, "absent.data"),
        (("report", "--base", CASES["x86_64"].perf_data), 1, "has no samples of cpu-clock:u"),
        (("unwind", "--base", DEMO.perf_data, "--format", "folded"), 2, "--base colours a flame graph"),
    ],
)
def test_refusals(words, status, message):
    assert message in pydwfl(*words, *DEMO.arguments, status=status).stderr


def test_the_base_is_never_overwritten(tmp_path):
    base = tmp_path / "base.html"
    base.write_bytes(DEMO.perf_data.read_bytes())
    for command in ("report", "unwind"):
        assert "is an input" in pydwfl(command, *DEMO.arguments, "--base", base, "-o", base, status=1).stderr
