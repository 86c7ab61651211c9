"""Address spaces and names through mmap, fork, exec and reused ids, and the filters on samples."""

import io

import pytest

import pydwfl

from support.perf_writer import DWARF_FIELDS, IN_KERNEL, IN_USER, KERNEL, PLAIN_FIELDS, PerfData
from support.recordings import CASES


@pytest.fixture(params=["little", "big"])
def data(request):
    data = PerfData(byte_order=request.param, machine="ppc64")
    data.event("cycles:u", f"identifier {PLAIN_FIELDS}")
    data.comm(10, "parent")
    data.mmap(10, 0x1000, 0x3000, "/nowhere/parent")
    return data


def read(data, **options):
    with pydwfl.open(io.BytesIO(data.to_bytes()), **options) as recording:
        return list(recording)


def places(data):
    return [(sample.comm, sample.frames[0].module) for sample in read(data)]


def test_child_gets_a_snapshot(data):
    data.fork(11, 10)
    data.mmap(10, 0x1000, 0x1000, "/nowhere/later")
    data.sample(11, ip=0x1800)
    data.sample(10, ip=0x1800)
    assert places(data) == [("parent", "/nowhere/parent"), ("parent", "/nowhere/later")]


def test_thread_shares_mappings_but_not_its_name(data):
    data.fork(10, 10, tid=12)
    data.comm(10, "worker", tid=12)
    data.mmap(10, 0x8000, 0x1000, "/nowhere/plugin", tid=12)
    data.exit(10)
    data.sample(10, tid=12, ip=0x1800)
    data.sample(10, ip=0x8000)
    assert places(data) == [("worker", "/nowhere/parent"), ("parent", "/nowhere/plugin")]


def test_exec_starts_afresh(data):
    data.sample(10, ip=0x1800)
    data.comm(10, "other", is_exec=True)
    data.sample(10, ip=0x1800)
    assert places(data) == [("parent", "/nowhere/parent"), ("other", None)]


def test_reused_pid_forgets_its_past(data):
    data.fork(11, 10)
    data.comm(11, "first")
    data.mmap(11, 0x8000, 0x1000, "/nowhere/first")
    data.sample(11, ip=0x8000)
    data.exit(11)
    data.fork(11, 10)
    data.sample(11, ip=0x8000)
    assert places(data) == [("first", "/nowhere/first"), ("parent", None)]


def test_process_that_was_already_running_inherits_nothing(data):
    data.fork(11, 10, synthetic=True)
    data.sample(11, ip=0x1800)
    assert places(data) == [("parent", None)]


def test_data_mapping_replaces_code(data):
    data.mmap(10, 0x2000, 0x1000, "/nowhere/data", executable=False)
    for ip in 0x1800, 0x2800, 0x3800:
        data.sample(10, ip=ip)
    assert [module for _, module in places(data)] == ["/nowhere/parent", None, "/nowhere/parent"]


def test_mapping_counts_from_its_time_not_its_place_in_the_file(data):
    data.sample(10, ip=0x8000, time=9000)
    data.sample(10, ip=0x8000, time=7000)
    data.mmap(10, 0x8000, 0x1000, "/nowhere/plugin", time=8000)
    assert [module for _, module in places(data)] == [None, "/nowhere/plugin"]


def test_threads_with_like_ids_stay_apart(data):
    tids = [20 + 1024 * n for n in range(3)]
    for tid in tids:
        data.comm(tid, f"task{tid}")
    for tid in tids * 2:
        data.sample(tid, ip=1)
    assert [sample.comm for sample in read(data)] == [f"task{tid}" for tid in tids * 2]


def test_what_each_kind_of_sample_yields():
    data = PerfData()
    data.event("cycles", DWARF_FIELDS, user_register_mask=0x180)
    data.mmap(1, 0x1000, 0x1000, "/nowhere/program")
    kernel = [0xFFFF_FFFF_8100_0010, 0xFFFF_FFFF_8100_0020]
    data.sample(0, ip=kernel[0], mode=KERNEL, callchain=[IN_KERNEL, *kernel])
    data.sample(1, ip=0x1010, callchain=[IN_USER, 0x1010, 0x1020])
    data.sample(1, ip=0x1010)
    data.sample(1, ip=kernel[0], mode=KERNEL, registers=[0x7000, 0x1030], stack=bytes(8))
    samples = read(data)
    assert [(s.end, [(f.pc, f.kernel, f.is_activation, f.via) for f in s.frames]) for s in samples] == [
        ("no-user-stack", [(kernel[0], True, True, "recorded"), (kernel[1], True, False, "recorded")]),
        ("recorded", [(0x1010, False, True, "recorded"), (0x1020, False, False, "recorded")]),
        ("no-user-stack", [(0x1010, False, True, "registers")]),
        ("missing-binary", [(kernel[0], True, True, "registers"), (0x1030, False, True, "registers")]),
    ]
    assert [sample.comm for sample in samples[:2]] == ["swapper", None]


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({}, [1, 2, 3, 4]),
        ({"pid": 10}, [1, 2, 4]),
        ({"pid": "10,11", "tid": [11, 12]}, [2, 3]),
        ({"comm": "worker,child"}, [2, 3]),
        ({"event": "cycles"}, [1, 2, 3]),
        ({"event": "sched"}, []),
        ({"event": ["sched:sched_switch"]}, [4]),
        ({"time": "2,3.0"}, [2, 3]),
        ({"time": "2.000000001,"}, [3, 4]),
        ({"time": ",1 4,"}, [1, 4]),
        ({"time": (None, 2_000_000_000)}, [1, 2]),
    ],
)
def test_filters(data, filters, kept):
    switches = data.event("sched:sched_switch", f"identifier {PLAIN_FIELDS}")
    data.comm(10, "worker", tid=12)
    data.comm(11, "child")
    for second, (pid, tid, event) in enumerate(
        [(10, 10, None), (10, 12, None), (11, 11, None), (10, 10, switches)]
    ):
        data.sample(pid, tid=tid, event=event, time=(second + 1) * 10**9)
    assert [sample.time // 10**9 for sample in read(data, **filters)] == kept


@pytest.mark.parametrize("filters", [{"pid": "ten"}, {"time": "3,2"}, {"time": "10%/1"}, {"time": ""}])
def test_bad_filter(data, filters):
    with pytest.raises(pydwfl.Error, match=next(iter(filters))):
        read(data, **filters)


def test_kernel_frame_interrupted_at_its_first_byte(tmp_path):
    text = 0xFFFF_FFFF_8100_0000
    names = "_text", "ends_in_a_call", "interrupted", "handler", "_etext"
    (tmp_path / "kallsyms").write_text(
        "".join(f"{text + 16 * n:x} T {name}\n" for n, name in enumerate(names))
    )
    data = PerfData()
    data.event("cycles")
    data.mmap(-1, text, 64, "[kernel.kallsyms]_text", text, mode=KERNEL)
    data.sample(0, mode=KERNEL, callchain=[IN_KERNEL, text + 52, text + 32, text + 28])
    [sample] = read(data, kallsyms=tmp_path / "kallsyms")
    assert [(frame.function, frame.offset, frame.is_activation) for frame in sample.frames] == [
        ("handler", 4, True),
        ("interrupted", 0, True),
        ("ends_in_a_call", 11, False),
    ]


@pytest.mark.parametrize(
    "filters", [{"time": 5}, {"time": (1.5, 2.5)}, {"time": (1, 2, 3)}, {"comm": b"parent"}, {"event": [1]}]
)
def test_filters_of_the_wrong_type(data, filters):
    with pytest.raises(pydwfl.Error, match=next(iter(filters))):
        read(data, **filters)


def test_cpu_is_chosen_anew_once_a_file_shows_it():
    data, case = PerfData(machine=None), CASES["riscv64"]
    data.event("cycles", PLAIN_FIELDS)
    data.sample(10, ip=0x1800)
    data.mmap(10, 0x1000, 0x1000, "/opt/riscv64")
    data.sample(10, ip=0x1800)
    assert [sample.arch for sample in read(data, symfs=case.sysroot)] == [None, "riscv64"]


@pytest.mark.parametrize(("name", "pc_index"), [("i386", 8), ("arm", 15)])
def test_cpus_with_one_register_mask_are_told_apart_by_the_pc(name, pc_index):
    data = PerfData(machine=None)
    data.event("cycles", DWARF_FIELDS, user_register_mask=0xFFFF)
    data.mmap(10, 0x1000, 0x1000, "/nowhere/program")
    data.sample(10, abi=1, registers=[0x1800 if index == pc_index else 7 for index in range(16)])
    assert [(sample.arch, sample.frames[0].pc) for sample in read(data)] == [(name, 0x1800)]
