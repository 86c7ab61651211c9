"""The decoder in C may know less than the one in Python, but never anything else."""

import random
import struct
from collections import Counter
from types import SimpleNamespace

import pytest

from pydwfl.arch.arm import ARM
from pydwfl.arch.arm.decoder import ArmDecoder
from pydwfl.arch.instruction import RETURN_ADDRESS, Flow
from pydwfl.arch.symbolic import SymbolicState
from pydwfl.native import ffi, lib

START, PC, COUNT = 0x200_0000, 15, 20_000
NOP = struct.pack("<H", 0xBF00)
FLOWS = {
    lib.PD_FLOW_NEXT: {Flow.NEXT},
    lib.PD_FLOW_JUMP: {Flow.JUMP},
    lib.PD_FLOW_COMPUTED_JUMP: {Flow.JUMP, Flow.TAIL_CALL},
    lib.PD_FLOW_CALL: {Flow.CALL},
    lib.PD_FLOW_RETURN: {Flow.RETURN},
}
ORIGIN = SymbolicState.at_origin(range(16), reads_origin=True)


def decoder_of(code):
    image = SimpleNamespace(
        flags=0,
        read=lambda address, size: code[address - START : address - START + size],
        segment=lambda kind: range(0),
        code_around=lambda address: range(START, START + len(code)),
        is_stub=lambda address: False,
        function_at=lambda address: None,
    )

    decoder = ArmDecoder(ARM, image)
    decoder.is_constant = lambda address: False
    return decoder


def term(value):
    address = value.base, value.offset
    return None if value.base == lib.PD_NO_SLOT else (address, 0) if value.load else address


def assert_same_effects(native, instruction):
    state = ORIGIN.after(instruction.effects + instruction.if_taken)
    expected = {**state.registers, PC: state.registers.get(RETURN_ADDRESS, (PC, 0))}
    written = {each.slot: term(each) for each in native.writes[0 : native.write_count]}
    for register in range(16):
        assert written.get(register, (register, 0)) in (expected.get(register), None), register
    stores = {(each.base, each.offset): (each.slot, 0) for each in native.stores[0 : native.store_count]}
    # C takes a conditional store to happen, and Python not to.
    assert stores == state.slots or (native.is_conditional and not state.slots)


def flows_that_agree(code, addresses):
    decoder, native, flows = decoder_of(code), ffi.new("pd_instruction *"), Counter()
    for address in addresses:
        lib.pd_decode_arm(code, START, START + len(code), address, native)
        flows[native.flow] += 1
        plain = address & ~1
        if native.flow == lib.PD_FLOW_UNKNOWN or decoder.is_peculiar(range(plain, plain + native.size)):
            continue
        instruction = decoder.at(address)
        try:
            assert decoder.is_analysable(address)
            assert (native.size, instruction.flow in FLOWS[native.flow]) == (instruction.size, True)
            if native.flow in (lib.PD_FLOW_NEXT, lib.PD_FLOW_RETURN):
                assert_same_effects(native, instruction)
            if native.flow != lib.PD_FLOW_NEXT:
                assert native.is_conditional == instruction.conditional
            if instruction.flow is Flow.JUMP:
                assert instruction.target == (native.target if native.flow == lib.PD_FLOW_JUMP else None)
        except AssertionError as error:
            error.add_note(f"{code[plain - START :][:4].hex(' ', 2)} at {address:#x}: {instruction}")
            raise
    assert flows[lib.PD_FLOW_UNKNOWN] < len(addresses) / 3
    return flows.keys() - {lib.PD_FLOW_UNKNOWN}


def random_word(chance):
    """SP, LR, the PC and zero fields are far likelier than by chance."""
    word = chance.getrandbits(32)
    for shift in range(0, 20, 4):
        if chance.random() < 0.25:
            word = word & ~(15 << shift) | chance.choice([0, 11, 13, 14, 15]) << shift
    return word


def test_every_narrow_thumb_instruction():
    code = NOP * 32 + b"".join(struct.pack("<H", half) + NOP * 4 for half in range(0xE800))
    assert flows_that_agree(code, range(START + 65, START + len(code), 10)) == FLOWS.keys()


@pytest.mark.parametrize("share_in_it_blocks", [0, 0.3])
def test_wide_thumb_instructions(share_in_it_blocks):
    chance, code = random.Random(1), bytearray(NOP * 32)
    for _ in range(COUNT):
        if chance.random() < share_in_it_blocks / 2:
            code += struct.pack("<HH", 0xBF00 | chance.randrange(256), chance.randrange(0xE800))
        word = random_word(chance)
        code += struct.pack("<HH", chance.randrange(0xE80, 0x1000) << 4 | word >> 16 & 15, word & 0xFFFF)
    step = 2 if share_in_it_blocks else 4
    assert flows_that_agree(bytes(code), range(START + 65, START + len(code), step)) == FLOWS.keys()


def test_a32_instructions():
    chance = random.Random(1)
    words = [random_word(chance) for _ in range(COUNT)]
    words += [0xE12F_FF00 | low for low in range(256)]  # bx and blx
    words += [word & 0x0FFF_FFFF | 0xE000_0000 for word in words]
    code = struct.pack(f"<{len(words)}I", *words)
    assert flows_that_agree(code, range(START + 64, START + len(code), 4)) == FLOWS.keys()


@pytest.mark.parametrize("offset", [-2, 0, 2, 44, 126, 128, 1 << 40])
def test_nothing_is_read_outside_the_code(offset):
    native = ffi.new("pd_instruction *", {"flow": lib.PD_FLOW_NEXT})
    lib.pd_decode_arm(NOP * 64, START, START + 128, START + offset + 1, native)
    assert native.flow == lib.PD_FLOW_UNKNOWN
