"""The dictionaries of constructed recordings, which need no perf."""

import struct

import pytest

from support.handlers import our_parameters
from support.perf_writer import GUEST_KERNEL, IN_USER, KERNEL, PLAIN_FIELDS, PerfData


def parameters(tmp_path, data, *flags):
    return our_parameters(tmp_path, data.write(tmp_path / "perf.data"), *flags)


@pytest.mark.parametrize(("byte_order", "machine"), [("little", "aarch64"), ("big", "aarch64_be")])
def test_fields_arrive_in_the_hosts_byte_order(tmp_path, byte_order, machine):
    data = PerfData(byte_order=byte_order, machine=machine)
    fields = f"{PLAIN_FIELDS} addr cpu raw weight phys_addr regs_intr"
    data.event("clock", fields, config=1, flags=("exclude_kernel",), interrupt_register_mask=1 | 1 << 32)
    values = {"ip": 0x1010, "time": 5, "addr": 6, "cpu": 3, "weight": 8, "phys_addr": 9}
    data.sample(7, raw=b"abcd", interrupt_registers=[0xA, 0xB], **values)
    (found,) = parameters(tmp_path, data)
    assert found["sample"].items() >= values.items()
    assert (found["raw_buf"], found["iregs"], found["comm"]) == (b"abcd", "   x0:0xa    pc:0xb ", ":7")
    assert struct.unpack_from("=I4xQ24xQ", found["attr"]) == (1, 1, 1 << 5)


def test_a_sample_has_the_mapping_of_its_moment(tmp_path):
    data = PerfData()
    data.event()
    for path, size in ("/no/first", 0x1000), ("/no/second", 0x2000):
        data.mmap(7, 0x4000, size, path, offset=0x3000, build_id="ab" * 20)
        data.sample(7, ip=0x4010, callchain=[IN_USER, 0x4010, 0x9000])
    first, second = parameters(tmp_path, data)
    keys = "dso", "dso_bid", "dso_map_start", "dso_map_end", "map_pgoff"
    assert [first[key] for key in keys] == ["/no/first", "ab" * 20, 0x4000, 0x5000, 0x3000]
    assert (second["dso"], second["dso_map_end"]) == ("/no/second", 0x6000)
    assert "symbol" not in second
    assert second["callchain"] == [{"ip": 0x4010, "dso": "/no/second"}, {"ip": 0x9000}]


def test_a_guests_address_is_not_looked_up_in_the_host(tmp_path):
    data = PerfData()
    data.event(fields=PLAIN_FIELDS)
    data.mmap(7, 0x4000, 0x1000, "/no/qemu")
    data.sample(7, ip=0x4010, mode=GUEST_KERNEL)
    (found,) = parameters(tmp_path, data)
    assert "dso" not in found
    assert found["sample"]["cpumode"] == GUEST_KERNEL


def test_kernel_symbols_have_their_ends_and_bindings(tmp_path):
    base = 0xFFFF_FFFF_8100_0000
    symbols = {0: "T _text", 0x100: "t local", 0x180: "W weak", 0x200: "T global", 0x300: "T _etext"}
    (tmp_path / "kallsyms").write_text("".join(f"{base + at:x} {rest}\n" for at, rest in symbols.items()))
    data = PerfData()
    data.event()
    data.mmap(-1, base, 0x300, "[kernel.kallsyms]_text", offset=base, mode=KERNEL)
    data.sample(7, ip=base + 0x110, mode=KERNEL, callchain=[base + 0x110, base + 0x190, base + 0x210])
    (found,) = parameters(tmp_path, data, "--kallsyms", tmp_path / "kallsyms")
    assert [entry["sym"] for entry in found["callchain"]] == [
        {"start": base + 0x100, "end": base + 0x180, "binding": 0, "name": "local"},
        {"start": base + 0x180, "end": base + 0x200, "binding": 2, "name": "weak"},
        {"start": base + 0x200, "end": base + 0x300, "binding": 1, "name": "global"},
    ]
    assert [entry["sym_off"] for entry in found["callchain"]] == [0x10] * 3


def test_generated_code_is_named_in_chains_and_branches(tmp_path):
    (tmp_path / "perf-7.map").write_text("4000 20 jitted\n")
    data = PerfData()
    data.event(fields=f"{PLAIN_FIELDS} callchain branch_stack")
    data.mmap(7, 0x4000, 0x1000, "//anon")
    data.sample(7, ip=0x4010, callchain=[IN_USER, 0x4010], branches=[(0x4004, 0x9000)])
    (found,) = parameters(tmp_path, data)
    assert found["dso"] == found["brstack"][0]["from_dsoname"] == "/tmp/perf-7.map"
    assert found["callchain"][0]["sym"] == {"start": 0x4000, "end": 0x4020, "binding": 1, "name": "jitted"}
    assert found["brstacksym"] == [
        {"from": "jitted+0x4", "to": "[unknown]", "pred": "P", "in_tx": "-", "abort": "-"}
    ]
