"""Kernel frames over time, and what perf says of its own losses."""

import io

import pytest

import pydwfl

from support.perf_writer import IN_KERNEL, KERNEL, USER, PerfData

TEXT, BPF = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000


@pytest.fixture
def data():
    data = PerfData()
    data.event("cycles")
    data.mmap(-1, TEXT, 0x50, "[kernel.kallsyms]_text", TEXT, mode=KERNEL)
    return data


def kallsyms(folder, entry="asm_common_interrupt"):
    names = "_text", "ends_in_a_call", "next_function", "do_exit", entry, "_etext"
    lines = [f"{TEXT + 16 * n:x} T {name}\n" for n, name in enumerate(names)]
    (folder / "kallsyms").write_text("".join(lines) + f"{BPF:x} t bpf_prog_1_old\t[bpf]\n")
    return folder / "kallsyms"


def sample(data, *chain):
    data.sample(0, mode=KERNEL, callchain=[IN_KERNEL, *chain])


def functions(data, how, **options):
    with pydwfl.open(io.BytesIO(data.to_bytes()), **options) as recording:
        if how == "samples":
            return [[frame.function for frame in sample.frames] for sample in recording]
        profile = recording.profile()
        return [[profile.locations[index].function for index in entry.stack] for entry in profile]


@pytest.mark.parametrize("how", ["samples", "profile"])
@pytest.mark.parametrize(
    "entry",
    [
        *("asm_sysvec_apic_timer_interrupt", "asm_exc_page_fault", "ret_from_intr", "page_fault"),
        *("el1h_64_irq", "el1h_64_sync", "__irq_svc", "ret_from_exception", "handle_exception"),
        "__x86_indirect_thunk_r11",
        *("decrementer_common_virt", "ext_int_handler", "handle_vint", "except_vec_vi_end"),
    ],
)
def test_a_first_byte_was_interrupted_only_above_a_trap_entry(data, tmp_path, entry, how):
    sample(data, TEXT + 0x34, TEXT + 0x20)
    sample(data, TEXT + 0x44, TEXT + 0x20)
    sample(data, TEXT + 4, TEXT + 0x45, TEXT + 0x20)
    sample(data, TEXT + 4, TEXT + 0x35, TEXT + 0x20)
    assert functions(data, how, kallsyms=kallsyms(tmp_path, entry)) == [
        ["do_exit", "ends_in_a_call"],
        [entry, "next_function"],
        ["_text", entry, "next_function"],
        ["_text", "do_exit", "ends_in_a_call"],
    ]


@pytest.mark.parametrize("how", ["samples", "profile"])
def test_a_bpf_program_names_its_addresses_only_while_it_is_registered(data, tmp_path, how):
    data.kernel_symbol(BPF, 0x40, "bpf_prog_1_old")
    data.kernel_symbol(BPF + 0x40, 0x40, "bpf_prog_2_beside")
    sample(data, BPF + 8, BPF + 0x50)
    data.kernel_symbol(BPF, 0x40, "bpf_prog_1_old", unregistered=True)
    sample(data, BPF + 8, BPF + 0x50)
    data.kernel_symbol(BPF + 0x40, 0x40, "bpf_prog_2_beside", unregistered=True)
    data.kernel_symbol(BPF, 0x80, "bpf_prog_3_new")
    sample(data, BPF + 8, BPF + 0x50)
    assert functions(data, how, kallsyms=kallsyms(tmp_path)) == [
        ["bpf_prog_1_old", "bpf_prog_2_beside"],
        [None, "bpf_prog_2_beside"],
        ["bpf_prog_3_new", "bpf_prog_3_new"],
    ]


def summary(data):
    with pydwfl.open(io.BytesIO(data.to_bytes())) as recording:
        recording.profile()
        return recording.summary


def test_samples_that_a_filter_dropped_are_not_lost(data):
    data.add(13, data.words([900, 0, 0]), misc=0x8000)
    assert summary(data).lost == 0
    assert "dropped" not in " ".join(summary(data).advice)
    data.lost(5, samples_only=True)
    assert summary(data).lost == 5


@pytest.mark.parametrize("executable", [True, False])
def test_a_list_of_mappings_that_perf_cut_short(data, executable):
    assert "--proc-map-timeout" not in " ".join(summary(data).advice)
    data.mmap(7, 0x1000, 0x1000, "/nowhere/last", executable=executable, mode=USER | 0x1000)
    assert "--proc-map-timeout" in " ".join(summary(data).advice)
