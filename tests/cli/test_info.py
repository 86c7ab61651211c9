"""`pydwfl info`."""

import json
from collections import Counter

from support import pydwfl
from support.perf_writer import PLAIN_FIELDS, PerfData
from support.recordings import CASES


def info(*arguments):
    return json.loads(pydwfl("info", "--json", *arguments).stdout)


def test_mixed_recording():
    case = CASES["aarch64-and-arm"]
    facts = info(*case.arguments)
    assert (facts["machine"], facts["arches"]) == ("aarch64", ["aarch64", "arm"])
    assert facts["ends"] == {"complete": len(case.samples)}
    assert facts["time"] == [case.samples[0]["time"], case.samples[-1]["time"]]
    by_name = Counter()
    for process in facts["processes"]:
        by_name[process["comm"]] += process["samples"]
    assert by_name == Counter(sample["comm"] for sample in case.samples)
    found = {file["path"]: file["found_at"] for file in facts["files"] if file["status"] == "found"}
    assert found == {path: f"{case.sysroot}{path}" for path in ("/opt/aarch64", "/opt/arm")}
    assert f"{len(case.samples)} complete" in pydwfl("info", *case.arguments).stdout


def test_files_that_no_stack_reached_are_listed_too(tmp_path):
    data = PerfData()
    data.event("cycles", PLAIN_FIELDS)
    for number, path in enumerate(["/nowhere/hit", "/nowhere/idle", "//anon"], 1):
        data.mmap(1, number << 12, 1 << 12, path, build_id=f"{number:02}" * 20 if number < 3 else None)
    data.sample(1, ip=1 << 12)
    files = info(data.write(tmp_path / "perf.data"))["files"]
    assert [(file["path"], file["build_id"], file["status"], file["reached"]) for file in files] == [
        ("/nowhere/hit", "01" * 20, "missing", True),
        ("/nowhere/idle", "02" * 20, "missing", False),
    ]


def test_file_that_no_stack_reached_is_listed_without_places(tmp_path):
    data = PerfData()
    data.event("cycles")
    data.mmap(1, 0x1000, 0x1000, "/nowhere/idle")
    lines = pydwfl("info", data.write(tmp_path / "perf.data")).stdout.splitlines()
    assert "  missing     /nowhere/idle (no build id recorded)" in lines


def test_records_that_are_passed_over_are_counted(tmp_path):
    data = PerfData()
    data.event("cs", config=3)
    data.comm(1, "used")
    for time in 1, 2, 3:
        data.add(14, data.pack("iiQ", 1, 1, time))
    data.add(71, data.words([8, 0, 0, 0, 0]), payload=bytes(8))
    data.add(63)
    path = data.write(tmp_path / "perf.data")
    assert info(path)["passed_over"] == {"SWITCH": 3, "AUXTRACE": 1, "type 63": 1}
    assert info(path, "--off-cpu")["passed_over"] == {"AUXTRACE": 1, "type 63": 1}
    text = pydwfl("info", path).stdout
    assert "Records passed over\n       3 SWITCH\n" in text
    assert "This is a hardware trace" in text
