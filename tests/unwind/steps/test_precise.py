"""Precise events, made by single-stepping: each PC is paired with the state of a later step."""

import io
from functools import cache

import pytest

import pydwfl

from support.perf_writer import (
    BRANCH_CALL_STACK,
    CHAIN_FIELDS,
    DWARF_FIELDS,
    IN_USER,
    USER,
    PerfData,
)
from support.stepper import CODE_REACH, stepped_run

CPU_ID, EXACT_IP = 9, 0x4000
INTEL, AMD = "GenuineIntel,6,165,5", "AuthenticAMD,25,1,1"
# Each CPU's register ABI, mask, and registers in perf's order.
LAYOUTS = {
    "x86_64": (2, 0xFF01FF, f"rax rbx rcx rdx rsi rdi rbp sp pc {' '.join(f'r{n}' for n in range(8, 16))}"),
    "i386": (1, 0x1FF, "eax ebx ecx edx esi edi ebp sp pc"),
}


@cache
def pairs(name, lag):
    """Each step that has a new chain, and the one `lag` later, unless a signal arrives in between."""
    run, found = stepped_run(name), {}
    for index, step in enumerate(run[:-lag]):
        depths = [len(each.interrupted_stacks) for each in run[index : index + lag + 1]]
        is_on_signal_stack = any(caller.sp - step.values["sp"] > 1 << 20 for caller in step.callers)
        if depths == sorted(depths, reverse=True) and not is_on_signal_stack:
            found.setdefault(tuple(step.chain), (step, run[index + lag]))
    return list(found.values())


def recording(name, chip, tmp_path, fields, **attributes):
    data = PerfData(machine=name)
    data.features[CPU_ID] = data.string(chip)
    data.event("cycles:P", fields, **attributes)
    for start, end, offset, path, image in stepped_run(name)[-1].mappings:
        if image:
            path = tmp_path / "vdso.so"
            path.write_bytes(image)
        data.mmap(1, start, end - start, str(path), offset)
    return data


def read(data, **options):
    with pydwfl.open(io.BytesIO(data.to_bytes()), symfs="/", inline=False, **options) as opened:
        return list(opened), opened.summary


def unwound(name, lag, tmp_path, chip=INTEL, **options):
    abi, mask, names = LAYOUTS[name]
    data = recording(name, chip, tmp_path, DWARF_FIELDS, user_register_mask=mask)
    for step, later in pairs(name, lag):
        values = later.values | {"pc": step.values["pc"]}
        registers = [values[register] for register in names.split()]
        stack = bytes(later.stack.data)
        data.sample(mode=USER | EXACT_IP, ip=values["pc"], abi=abi, registers=registers, stack=stack)
    samples, summary = read(data, **options)
    return list(zip(pairs(name, lag), samples, strict=True)), summary


def pcs(sample):
    return [frame.pc for frame in sample.frames]


def has_returned(step, later):
    return len(later.callers) < len(step.callers)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("uses_cache", [True, False])
def test_pebs_loses_only_the_callers_of_a_return(tmp_path, name, uses_cache):
    results, summary = unwound(name, 1, tmp_path, cache=uses_cache)
    for (step, later), sample in results:
        # The dynamic linker's repeated look-ups are not stepped into.
        is_skipped_call = step.code[CODE_REACH] == 0xE8 and later.values["sp"] == step.values["sp"]
        is_gone = has_returned(step, later) or is_skipped_call
        assert pcs(sample) == (step.chain if sample.end == "complete" else step.chain[: len(pcs(sample))])
        if is_gone:
            assert (len(pcs(sample)), sample.end) == (1, "skid")
    kept = [sample.end for (step, later), sample in results if not has_returned(step, later)]
    assert kept.count("complete") > 0.98 * len(kept) > 300
    assert any("-e cycles" in line for line in summary.advice)


def test_registers_from_later_still_give_no_address_that_follows_no_call(tmp_path):
    results, summary = unwound("x86_64", 3, tmp_path)
    real = {pc for step in stepped_run("x86_64") for pc in step.chain[1:]}
    callers = [sample.frames[1] for _, sample in results if sample.frames[1:]]
    # A function's first byte passes, since a fiber's first return address is one.
    firsts = [frame.pc for frame in callers if frame.via != "signal" and frame.offset != 0]
    assert len(firsts) > 300
    loader = next(each for each in stepped_run("x86_64")[-1].mappings if "/ld-" in each.path)
    assert {
        pc for pc in firsts if not loader.start <= pc < loader.end
    } <= real  # not all its calls are stepped
    assert summary.ends["skid"] > 100


def test_ibs_shows_only_the_sampled_function(tmp_path):
    results, _ = unwound("x86_64", 20, tmp_path, AMD)
    assert {(pcs(sample) == step.chain[:1], sample.end) for (step, _), sample in results} == {(True, "skid")}


def test_lbr_starts_at_the_samples_own_address(tmp_path):
    """Call sites stand one byte before their return addresses here, but for a call that was just made."""
    fields = f"{CHAIN_FIELDS} branch_stack"
    data = recording("x86_64", INTEL, tmp_path, fields, branch_sample_type=BRANCH_CALL_STACK)
    expected = []
    for step, later in pairs("x86_64", 1):
        pc, calls = step.values["pc"], [caller.pc - 1 for caller in later.callers]
        if len(later.callers) > len(step.callers):
            calls[0] = pc
        branches = [(call, 0) for call in calls]
        data.sample(mode=USER | EXACT_IP, ip=pc, callchain=[IN_USER, later.values["pc"]], branches=branches)
        whole = [pc, *(caller.pc - 1 for caller in step.callers)]
        expected.append(([pc], "skid") if has_returned(step, later) else (whole, "recorded"))
    assert [(pcs(sample), sample.end) for sample in read(data)[0]] == expected
