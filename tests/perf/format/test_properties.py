"""Whatever the tests' own writer can make must read back as it was made."""

import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pydwfl.errors import InputError
from pydwfl.perf.format.fields import sample_fields
from pydwfl.perf.format.records import Comm

from support import perf_writer as writer
from support.perf_reader import read
from support.perf_writer import PerfData, Trickle

WORD_FIELDS = ["addr", "stream_id", "weight", "data_src", "transaction", "phys_addr", "cgroup"]
WORD_FIELDS += ["data_page_size", "code_page_size"]
SHARED_FIELDS = {"identifier", "id", "ip", "tid", "time", "addr", "stream_id", "cpu"}

words = st.integers(0, 2**64 - 1)
addresses = st.integers(1, 2**64 - 4096)
forms = st.fixed_dictionaries(
    {
        "pipe": st.booleans(),
        "compressed": st.sampled_from([None, 81, 83]),
        "chunk": st.sampled_from([7, 60_000]),
    }
)


@st.composite
def events(draw, data):
    """One to three events. They may differ in every field that does not move their ids."""
    subsets = st.integers(0, 2**25 - 1).map(
        lambda bits: {name for name, bit in writer.FIELD_BITS.items() if bits >> bit & 1} - {"weight_struct"}
    )
    count, first = draw(st.integers(1, 3)), draw(subsets)
    if count > 1 and "identifier" not in first:
        first.add("id")
    shared = first & ({"identifier", "time"} if "identifier" in first else SHARED_FIELDS)
    free = set(writer.FIELD_BITS) - ({"identifier", "time"} if "identifier" in first else SHARED_FIELDS)
    for index in range(count):
        data.event(
            f"event{index}",
            shared | (draw(subsets) & free) if index else first,
            period=77 + index,
            read_format=draw(st.integers(0, 31)),
            branch_sample_type=draw(st.sampled_from([0, 1 << 17, 1 << 19, 1 << 17 | 1 << 19])),
            user_register_mask=draw(words),
            interrupt_register_mask=draw(st.integers(0, 255)),
        )
    return data.events


@st.composite
def sample_values(draw, event):
    rng = draw(st.randoms(use_true_random=True))

    def some_words(count):
        return [rng.randrange(1, 2**64 - 4096) for _ in range(count)]

    def registers(mask):
        return rng.choice([None, some_words(mask.bit_count())])

    stack = rng.randbytes(rng.choice([0, 8, 100]))
    return dict(zip([*WORD_FIELDS, "period"], some_words(10), strict=True)) | {
        "pid": draw(st.integers(-1, 2**31 - 1)),
        "tid": rng.randrange(2**31),
        "ip": draw(addresses),
        "cpu": rng.randrange(4096),
        "counters": some_words(rng.randint(1, 3)),
        "callchain": [writer.IN_KERNEL, *some_words(2), writer.IN_USER, *some_words(rng.randrange(4))],
        "raw": rng.randbytes(rng.choice([4, 12])),
        "branches": [tuple(some_words(2)) for _ in range(rng.randrange(3))],
        "abi": rng.randint(1, 2),
        "registers": registers(event.user_register_mask),
        "interrupt_registers": registers(event.interrupt_register_mask),
        "stack": stack,
        "stack_size": rng.choice([104, 256] if stack else [0, 64]),
        "aux": rng.randbytes(rng.choice([0, 16])),
    }


@st.composite
def recordings(draw):
    """A recording, and its samples as (event, values) in the order in which they must come out."""
    data = PerfData(
        draw(st.sampled_from(["little", "big"])),
        attr_size=draw(st.sampled_from([104, 128, 200])),
        long_size=draw(st.sampled_from([4, 8])),
    )
    choices, samples = draw(events(data)), []
    data.comm(1, "first", time=0)
    for time in draw(st.lists(st.integers(1, 50), max_size=5)):
        event = draw(st.sampled_from(choices))
        samples.append((event, draw(sample_values(event)) | {"time": time}))
        data.sample(event=event, **samples[-1][1])
    if "time" in choices[0].fields:
        samples.sort(key=lambda sample: sample[1]["time"])
    return data, samples


def check_sample(sample, event, values):
    def recorded(field, value, absent=None):
        return value if field in event.fields else absent

    registers = recorded("regs_user", values["registers"])
    assert sample.event.name == event.name
    assert (sample.pid, sample.tid) == recorded("tid", (values["pid"], values["tid"]), (-1, -1))
    assert (sample.ip, sample.time) == (recorded("ip", values["ip"]), recorded("time", values["time"]))
    assert sample.cpu == recorded("cpu", values["cpu"], -1)
    assert sample.period == recorded("period", values["period"], event.period)
    assert sample.kernel_chain == recorded("callchain", values["callchain"][1:3], [])
    assert sample.user_chain == recorded("callchain", values["callchain"][4:], [])
    assert (sample.abi, sample.registers) == ((0, []) if registers is None else (values["abi"], registers))
    assert sample.stack == recorded("stack_user", values["stack"], b"")


def check_fields(fields, event, values):
    assert set(fields) == {*event.fields, *(["pid"] if "tid" in event.fields else [])}
    for name in set(event.fields) & {*WORD_FIELDS, "ip", "tid", "cpu", "period", "callchain", "raw", "aux"}:
        assert fields[name] == values[name]
    if "read" in fields:
        counters = values["counters"] if event.read_format & 8 else values["counters"][:1]
        times = [11 if event.read_format & 1 else None, 12 if event.read_format & 2 else None]
        assert [fields["read"].time_enabled, fields["read"].time_running] == times
        assert fields["read"].counters == [
            (value, index if event.read_format & 4 else None, 14 if event.read_format & 16 else None)
            for index, value in enumerate(counters)
        ]
    if "branch_stack" in fields:
        assert fields["branch_stack"] == [
            (*pair, False, True, False, False, 5) for pair in values["branches"]
        ]
    for name, key in (("regs_user", "registers"), ("regs_intr", "interrupt_registers")):
        if name in fields:
            assert list(fields[name].values.values()) == (values[key] or [])


@settings(max_examples=200)
@given(recordings(), forms, st.sampled_from([None, 1, 13, 4096]))
def test_any_layout_byte_order_and_chunking_reads_back(tmp_path_factory, recording, form, trickle):
    data, expected = recording
    path = tmp_path_factory.getbasetemp() / "property.data"
    found = read(Trickle(data.to_bytes(**form), trickle) if trickle else data.write(path, **form))
    assert found.damage == []
    assert found.records[0] == Comm(1, 1, b"first", False)
    assert (found.stream.machine, found.stream.byte_order) == ("x86_64", data.byte_order)
    for sample, (event, values) in zip(found.samples, expected, strict=True):
        check_sample(sample, event, values)
        check_fields(sample_fields(sample.raw, sample.event, data.byte_order), event, values)


@given(st.lists(st.lists(st.integers(0, 3), max_size=12), max_size=6), st.randoms(), forms)
def test_cpu_buffers_merge_into_time_order(rounds, rng, form):
    """Each round perf empties every CPU's buffer, but may miss what arrives while it does so."""
    data = PerfData()
    data.event()
    buffers, time = [[] for _ in range(4)], 0
    for arrivals in [*rounds, []]:
        overdue = [len(buffer) for buffer in buffers]
        for cpu in arrivals:
            time += 1
            buffers[cpu].append(time)
        for buffer, least in zip(buffers, overdue, strict=True):
            for _ in range(rng.randint(least, len(buffer))):
                data.sample(time=buffer.pop(0))
        data.finish_round()
    found = read(Trickle(data.to_bytes(**form), 40))
    assert [sample.time for sample in found.samples] == list(range(1, time + 1))


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize(
    "form",
    [{}, {"killed": True}, {"pipe": True}, {"compressed": 81}, {"pipe": True, "compressed": 83, "chunk": 50}],
    ids=str,
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_at_any_byte_gives_an_error_or_the_samples_before_it(byte_order, form, pack):
    data = PerfData(byte_order)
    data.event(fields=writer.DWARF_FIELDS, user_register_mask=3)
    data.mmap(1, 0x1000, 0x1000, "/bin/true")
    expected = [(time, [time, 2], bytes([time]) * 16) for time in range(1, 5)]
    for time, registers, stack in expected:
        data.sample(time=time, registers=registers, stack=stack)
        data.finish_round()
    whole, counts = pack(data.to_bytes(**form)), []
    for size in range(len(whole) + 1):
        try:
            found = read(io.BytesIO(whole[:size]))
        except InputError:
            assert not counts, "only a cut in the header may cost everything"
            continue
        counts.append(len(found.samples))
        assert [(s.time, s.registers, s.stack) for s in found.samples] == expected[: counts[-1]]
        # A plain pipe that is cut between two records looks whole.
        silent = size == len(whole) and not form.get("killed")
        assert len(found.damage) in ({0} if silent else {0, 1} if form.get("pipe") and pack is bytes else {1})
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2, 3, 4}
