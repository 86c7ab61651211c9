"""A deferred chain's cookie holds until its task returns to user mode."""

import pytest

from support.perf_reader import read
from support.perf_writer import DEFERRED, IN_KERNEL, KERNEL, PerfData, Trickle


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("chunk", [8, 100_000])
def test_samples_after_the_chain_share_it(byte_order, chunk):
    data = PerfData(byte_order)
    data.event(flags=("sample_id_all", "defer_callchain"))

    def sample(tid, cookie):
        data.sample(tid=tid, mode=KERNEL, callchain=[IN_KERNEL, 0xF0, DEFERRED, cookie])
        data.finish_round()
        data.finish_round()

    sample(1, 7)
    data.deferred_chain(1, 7, [0x10])
    data.deferred_chain(1, 7, [0x10])  # as a second event reports it
    data.deferred_chain(1, 8, [0x20], tid=2)
    data.exit(1, tid=3)
    for tid, cookie in (1, 7), (2, 8), (1, 7), (1, 9):
        sample(tid, cookie)
    data.deferred_chain(1, 9, [0x30])
    sample(1, 9)
    sample(1, 11)  # its chain was lost, and the last one must not stand in
    data.exit(1, tid=2)
    sample(2, 8)
    samples = read(Trickle(data.to_bytes(pipe=True), chunk)).samples
    assert [s.user_chain for s in samples] == [[0x10], [0x10], [0x20], [0x10], [0x30], [0x30], [], []]
