"""Made-up stacks over real CFI: each way that a stack ends, and each repair. Both paths must agree."""

import pytest

import pydwfl
from pydwfl import Registers
from pydwfl.unwind.steps import cfi

from support.frames import SP, Library, unwind


def from_leaf(x86, *words, space=None, options=None, **registers):
    registers = Registers("x86_64", pc=x86.leaf, sp=SP, **registers)
    return unwind(space or x86.space(), registers, x86.stack(*words), **options or {})


def test_whole_stack(x86):
    chain = [x86.leaf, x86.middle_back, x86.outermost_back]
    assert from_leaf(x86, x86.middle_back, 0, x86.outermost_back) == (chain, "complete")


def test_stack_copy_that_ends_early(x86):
    assert from_leaf(x86, x86.middle_back, 0) == ([x86.leaf, x86.middle_back], "truncated")
    assert from_leaf(x86) == ([x86.leaf], "truncated")


def test_zeroed_stack_is_not_called_complete(x86):
    assert from_leaf(x86, x86.middle_back, 0, 0) == ([x86.leaf, x86.middle_back], "bad-frame")


def test_return_address_in_no_mapping_is_not_a_frame(x86):
    assert from_leaf(x86, x86.middle_back, 0, 0xDEAD) == ([x86.leaf, x86.middle_back], "unmapped")


def test_pc_in_no_mapping(x86):
    assert from_leaf(x86, x86.middle_back, space=pydwfl.AddressSpace()) == ([x86.leaf], "unmapped")


def test_missing_and_mismatched_files(x86, tmp_path):
    assert from_leaf(x86, x86.middle_back, options={"symfs": tmp_path}) == ([x86.leaf], "missing-binary")
    other_build = x86.space(build_id="ab" * 20)
    assert from_leaf(x86, x86.middle_back, space=other_build) == ([x86.leaf], "mismatched-binary")
    other_cpu = Registers("aarch64", pc=x86.leaf, sp=SP, lr=x86.middle_back)
    assert unwind(x86.space(), other_cpu, x86.stack()) == ([x86.leaf], "mismatched-binary")


@pytest.mark.parametrize("label", ["opaque_lost", "fatal"])
def test_code_that_nothing_usable_describes(x86, label):
    pc = getattr(x86, label)
    registers = Registers("x86_64", pc=pc, sp=SP, rbp=SP)
    assert unwind(x86.space(), registers, x86.stack(*[x86.outermost_back] * 4)) == ([pc], "no-unwind-info")


@pytest.mark.parametrize(("limit", "end"), [(1, "max-stack"), (2, "max-stack"), (3, "complete")])
def test_depth_limit(x86, limit, end):
    chain = [x86.leaf, x86.middle_back, x86.outermost_back]
    words = x86.middle_back, 0, x86.outermost_back
    assert from_leaf(x86, *words, options={"max_stack": limit}) == (chain[:limit], end)


# The replay takes up to 256 steps in a row, and restores registers only where one is needed.
@pytest.mark.parametrize("depth", [1, 2, 255, 256, 257, 258, 600])
@pytest.mark.parametrize("base", ["rbx", "rbp"])
def test_frame_beyond_a_deep_recursion_gets_its_register(x86, base, depth):
    back, frame = getattr(x86, f"by_{base}_back"), SP + 8 + 16 * depth + 32
    sampled_rbx, saved_rbp = (frame, 0) if base == "rbx" else (0, frame)
    words = (
        x86.middle_back,
        *[0, x86.middle_back] * (depth - 1),
        saved_rbp,
        back,
        *[0] * 5,
        x86.outermost_back,
    )
    chain = [x86.leaf, *[x86.middle_back] * depth, back, x86.outermost_back]
    assert from_leaf(x86, *words, rbx=sampled_rbx, rbp=0) == (chain, "complete")


@pytest.mark.parametrize("limit", [257, 258, 259, 301, 302])
def test_depth_limit_inside_a_deep_recursion(x86, limit):
    chain = [x86.leaf, *[x86.middle_back] * 300, x86.outermost_back]
    words = *[x86.middle_back, 0] * 300, x86.outermost_back
    end = "complete" if limit == len(chain) else "max-stack"
    assert from_leaf(x86, *words, options={"max_stack": limit}) == (chain[:limit], end)


def test_frame_that_leads_back_to_itself(x86):
    assert from_leaf(x86, x86.by_rbx_back, x86.by_rbx_back, rbx=SP) == (
        [x86.leaf, x86.by_rbx_back, x86.by_rbx_back],
        "bad-frame",
    )


def test_rbx_survives_a_function_that_does_not_save_it(x86):
    chain = [x86.leaf, x86.by_rbx_back, x86.outermost_back]
    assert from_leaf(x86, x86.by_rbx_back, 0, 0, x86.outermost_back, rbx=SP + 16) == (chain, "complete")


def test_register_that_was_not_sampled(x86):
    words = x86.by_rbx_back, 0, 0, x86.outermost_back
    assert from_leaf(x86, *words) == ([x86.leaf, x86.by_rbx_back], "bad-frame")


def test_popped_register_holds_its_own_value(x86):
    registers = Registers("x86_64", pc=x86.middle_popped, sp=SP, rbp=SP + 16)
    stack = x86.stack(x86.by_rbp_back, 0, 0, x86.outermost_back)
    chain = [x86.middle_popped, x86.by_rbp_back, x86.outermost_back]
    assert unwind(x86.space(), registers, stack) == (chain, "complete")


@pytest.fixture
def libdw_steps(monkeypatch):
    """The addresses from which libdw has been asked to step."""
    addresses, take_step = [], cfi.take_step
    monkeypatch.setattr(cfi, "take_step", lambda *a: (addresses.append(a[-1]), take_step(*a)))
    return addresses


@pytest.mark.parametrize("cache", [True, False])
def test_libdw_takes_each_rule_once_and_each_expression_always(x86, libdw_steps, cache):
    stack = x86.stack(x86.by_expression_back, 0, x86.middle_back, 0, x86.middle_back, 0, x86.outermost_back)
    leaf, middle, outermost, expression = (
        x86.labels[label] - label.endswith("back")
        for label in ("leaf", "middle_back", "outermost_back", "by_expression_back")
    )
    with pydwfl.Unwinder(cache=cache) as unwinder:
        for _ in range(2):
            assert (
                unwinder.unwind(x86.space(), Registers("x86_64", pc=x86.leaf, sp=SP), stack).end == "complete"
            )
    every_step = [leaf, expression, middle, middle, outermost]
    assert libdw_steps == ([leaf, expression, middle, outermost, expression] if cache else every_step * 2)


@pytest.mark.parametrize("address_bits", [39, 48, 52])
def test_signed_return_address(tmp_path, address_bits):
    arm = Library("aarch64", tmp_path, base=(1 << address_bits) - 0x10000)
    signature = (1 << 55) - (1 << address_bits)
    registers = Registers("arm64", pc=arm.leaf, sp=SP, x30=arm.signing_back)
    stack = arm.stack(0, arm.outermost_back | signature)
    assert unwind(arm.space(), registers, stack) == (
        [arm.leaf, arm.signing_back, arm.outermost_back],
        "complete",
    )


def test_frame_of_scalable_vectors(tmp_path):
    arm = Library("aarch64", tmp_path)
    stack = arm.stack(1, 2, 3, 4, 0, arm.outermost_back)
    registers = {"pc": arm.leaf, "sp": SP, "lr": arm.scalable_back}
    chain = [arm.leaf, arm.scalable_back, arm.outermost_back]
    assert unwind(arm.space(), Registers("aarch64", vg=4, **registers), stack) == (chain, "complete")
    assert unwind(arm.space(), Registers("aarch64", **registers), stack) == (chain[:2], "bad-frame")


def test_resolver_whose_cfa_leaves_out_the_plt(tmp_path):
    arm = Library("aarch64", tmp_path)
    pushed, callers = (0, arm.signing_back), [arm.signing_back, arm.outermost_back]
    at_entry = Registers("aarch64", pc=arm.resolver, sp=SP, lr=arm.signing_back)
    stack = arm.stack(*pushed, 0, arm.outermost_back)
    assert unwind(arm.space(), at_entry, stack) == ([arm.resolver, *callers], "complete")
    in_call = Registers("aarch64", pc=arm.leaf, sp=SP, lr=arm.resolver_back)
    stack = arm.stack(0, 0, 0, 0, *pushed, 0, arm.outermost_back)
    assert unwind(arm.space(), in_call, stack) == ([arm.leaf, arm.resolver_back, *callers], "complete")


def test_prologue_that_is_described_late(tmp_path):
    arm = Library("aarch64", tmp_path)
    registers = Registers("aarch64", pc=arm.late_started, sp=SP, lr=arm.signing_back)
    stack = arm.stack(*[arm.resolver_back] * 4, 0, arm.outermost_back)
    chain = [arm.late_started, arm.signing_back, arm.outermost_back]
    assert unwind(arm.space(), registers, stack) == (chain, "complete")


def test_frame_pointer_saved_below_sp_and_a_zero_return_address(tmp_path):
    power = Library("powerpc64le", tmp_path)
    registers = Registers("ppc64el", pc=power.leaf_body, sp=SP, lr=power.dynamic_back, r31=0)
    # A frame of 96 bytes, the back chain first; its caller's has zero where LR would be saved.
    stack = power.stack(SP + 96, *[power.dynamic_back] * 11, 0, 0, 0)
    assert unwind(power.space(), registers, stack) == ([power.leaf_body, power.dynamic_back], "complete")


def test_a_missed_pop_skips_no_caller_whose_frame_is_of_the_same_size(tmp_path):
    power = Library("powerpc64le", tmp_path)
    back = power.forgetful_back
    registers = Registers("ppc64el", pc=power.forgetful_popped, sp=SP, lr=back, r0=back)
    stack = power.stack(SP + 48, 0, back, 0, 0, 0, SP + 96, 0, back, 0, 0, 0, 0, 0, 0)
    assert unwind(power.space(), registers, stack) == ([power.forgetful_popped, back, back], "complete")


@pytest.mark.parametrize(
    ("dead_return", "is_found"), [(None, True), ("outermost_other_back", True), ("outermost_back", False)]
)
def test_frame_pointer_in_a_floating_point_register(tmp_path, dead_return, is_found):
    z = Library("s390x", tmp_path)
    words = [0] * 128

    def save_area(start, return_address):
        words[start // 8 + 14 : start // 8 + 16] = return_address, SP + start

    save_area(800, z.outermost_back)
    if dead_return:
        save_area(480, getattr(z, dead_return))
    registers = Registers("s390x", pc=z.parking_body, sp=SP, lr=z.dynamic_back, r11=SP)
    chain = [z.parking_body, z.dynamic_back, z.outermost_back]
    expected = (chain, "complete") if is_found else (chain[:2], "bad-frame")
    assert unwind(z.space(), registers, z.stack(*words)) == expected
