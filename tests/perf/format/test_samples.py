"""What samples and bookkeeping records mean, and the order in which they come."""

import io
from contextlib import closing

import pytest

from pydwfl.perf.format import records
from pydwfl.perf.format.fields import sample_fields
from pydwfl.perf.format.stream import RecordStream

from support import perf_writer as writer
from support.perf_reader import read, take_ready
from support.perf_writer import DEFERRED, IN_KERNEL, IN_USER, KERNEL, PerfData, Trickle

SIMPLEPERF = {129: b"simpleperf_version\0one\0"}


@pytest.fixture(params=["little", "big"])
def data(request):
    return PerfData(request.param)


def reread(data, **form):
    return read(io.BytesIO(data.to_bytes(**form)))


def test_bookkeeping_records_are_decoded(data):
    data.event()
    data.mmap(5, 0x1000, 0x2000, "/bin/\udcff", 0x3000, tid=6, build_id="ab" * 16)
    data.mmap(-1, 0x8000, 16, "[kernel.kallsyms]_text", 0x8000, mode=KERNEL, old=True)
    data.mmap(5, 0x4000, 16, "[heap]", executable=False)
    data.mmap(5, 0x4000, 16, "/in/a/guest", mode=writer.GUEST_USER)
    data.comm(5, "name", is_exec=True, tid=6)
    data.fork(7, 5, parent_tid=6, synthetic=True, tid=8)
    data.exit(7, tid=8)
    data.lost(3)
    data.lost(4, samples_only=True)
    data.kernel_symbol(0x9000, 32, "bpf_prog_x", unregistered=True)
    assert reread(data).records == [
        records.Mmap(5, 6, 0x1000, 0x2000, 0x3000, "/bin/\udcff", "ab" * 16, True, False),
        records.Mmap(-1, -1, 0x8000, 16, 0x8000, "[kernel.kallsyms]_text", None, True, True),
        records.Mmap(5, 5, 0x4000, 16, 0, "[heap]", None, False, False),
        records.Comm(5, 6, b"name", True),
        records.Fork(7, 5, 8, 6, True),
        records.Exit(7, 8),
        records.Lost(3, False),
        records.Lost(4, True),
        records.Ksymbol(0x9000, 32, "bpf_prog_x", True),
    ]
    assert records.decode(data.records[0][:40], data.byte_order) is None


def test_a_mapping_from_another_cpu_comes_before_the_sample_that_needs_it(data):
    data.event()
    data.sample(time=20)
    data.finish_round()
    data.mmap(1, 0, 1, "/late", time=10)
    data.mmap(1, 0, 1, "/there-from-the-start", time=0)
    found = reread(data).records
    assert [record.path for record in found[:2]] == ["/there-from-the-start", "/late"]


def test_records_without_times_keep_their_place_among_the_samples(data):
    data.event(flags=())
    data.sample(time=20)
    data.sample(time=10)
    data.comm(1, "renamed")
    data.sample(time=30)
    assert [getattr(record, "time", None) for record in reread(data).records] == [10, 20, None, 30]


def test_a_record_that_is_rounds_late_is_still_kept(data):
    data.event()
    for time in (10, 20, 30, 5):
        data.sample(time=time)
        data.finish_round()
    assert sorted(s.time for s in read(Trickle(data.to_bytes(pipe=True), 8)).samples) == [5, 10, 20, 30]


def test_a_pipe_gives_samples_before_it_ends(data):
    data.event()
    for _ in range(100):
        data.sample()
        data.finish_round()
    whole = data.to_bytes(pipe=True)
    with closing(RecordStream(Trickle(whole, 64))) as stream:
        assert stream.advance()
        assert 1 <= len(list(take_ready(stream))) <= 2
        assert (stream.size, stream.position < len(whole) / 4) == (None, True)


def test_a_chain_without_markers_belongs_to_the_samples_mode(data):
    data.event()
    data.sample(callchain=[1, 2], mode=KERNEL)
    data.sample(callchain=[3, 4])
    assert [(s.kernel_chain, s.user_chain) for s in reread(data).samples] == [([1, 2], []), ([], [3, 4])]


@pytest.mark.parametrize("mode", [writer.HYPERVISOR, writer.GUEST_KERNEL, writer.GUEST_USER])
def test_a_guests_addresses_are_not_the_hosts(data, mode):
    data.event()
    data.sample(
        mode=mode, ip=1, callchain=[1, writer.IN_GUEST_KERNEL, 2, writer.IN_GUEST_USER, 3, IN_USER, 4]
    )
    [sample] = reread(data).samples
    assert (sample.in_guest, sample.ip, sample.kernel_chain, sample.user_chain) == (True, None, [], [4])


def test_an_lbr_call_stack_replaces_the_frame_pointer_chain(data):
    branches = [(0x20, 0x10), (0x30, 0x18)]
    kind = writer.BRANCH_CALL_STACK | writer.BRANCH_HW_INDEX
    data.event(fields=f"{writer.CHAIN_FIELDS} branch_stack", branch_sample_type=kind)
    data.sample(ip=0x11, callchain=[IN_USER, 0x11, 0xBAD], branches=branches)
    data.sample(ip=0xF0, mode=KERNEL, callchain=[IN_KERNEL, 0xF0], branches=branches)
    assert [(s.kernel_chain, s.user_chain, s.user_chain_is_exact) for s in reread(data).samples] == [
        ([], [0x11, 0x20, 0x30], True),
        ([0xF0], [0x10, 0x20, 0x30], True),
    ]


@pytest.mark.parametrize("chunk", [8, 100_000])
def test_deferred_chains_join_their_samples_in_time_order(data, chunk):
    data.event(flags=("sample_id_all", "defer_callchain"))
    for tid in (1, 2, 1, 3):
        data.sample(tid=tid, mode=KERNEL, callchain=[IN_KERNEL, 0xF0, DEFERRED, 77])
        data.finish_round()
    data.deferred_chain(1, 77, [0x20, 0x21], tid=2)
    data.finish_round()
    data.deferred_chain(1, 77, [0x10, 0x11], tid=1)
    samples = read(Trickle(data.to_bytes(pipe=True), chunk)).samples
    assert [(s.tid, s.kernel_chain, s.user_chain) for s in samples] == [
        (1, [0xF0], [0x10, 0x11]),
        (2, [0xF0], [0x20, 0x21]),
        (1, [0xF0], [0x10, 0x11]),
        (3, [0xF0], []),
    ]


def test_an_off_cpu_sample_is_that_of_the_task_which_slept(data):
    data.event("offcpu-time", "ip tid time period raw", config=10)
    raw = data.pack("ii", 5, 6) + data.words([999, 3, IN_USER, 0x10, 0x20, 0])
    data.sample(0, mode=KERNEL, ip=0xF0, raw=raw)
    [s] = reread(data).samples
    assert (s.pid, s.tid, s.period, s.ip, s.in_kernel, s.user_chain) == (5, 6, 999, 0x10, False, [0x10, 0x20])


def test_a_group_sample_is_one_sample_of_its_leader(data):
    for name in ("leader", "member"):
        data.event(name, f"{writer.PLAIN_FIELDS} id read", read_format=8 | 4)
    data.sample(counters=[5, 6])
    assert [sample.event.name for sample in reread(data).samples] == ["leader"]


def test_simpleperfs_dialect(data):
    data.event(fields=f"{writer.DWARF_FIELDS} id")
    other = data.event("other", f"{writer.DWARF_FIELDS} id", ids=[])
    data.mmap(1, 0, 1, "/initial", time=0)
    data.features = SIMPLEPERF | {134: data.records.pop()}
    data.records.append(data.pack("IHH", 32775, 1, 0) + bytes(65536 - 8))
    data.add(32774, data.words([1, 1, 555]))
    other.ids = [555]
    data.sample(event=other, callchain=[IN_USER, 1, 2], stack_size=16)
    other.ids = []
    found = reread(data)
    initial, sample = found.records
    assert (initial.path, found.damage, found.stream.form) == ("/initial", [], "file, simpleperf")
    assert (sample.event.name, sample.user_chain_is_exact, len(sample.stack)) == ("other", True, 16)


def test_a_weight_in_three_parts(data):
    data.event(fields="weight_struct data_src")
    data.sample(weight_struct=3 << 48 | 2 << 32 | 1, data_src=9)
    [sample] = reread(data).samples
    assert sample_fields(sample.raw, sample.event, data.byte_order) == {
        "weight_struct": (1, 2, 3),
        "data_src": 9,
    }
