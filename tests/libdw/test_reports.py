"""Reporting modules."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pydwfl
from pydwfl.libdw import Dwfl

from support import run
from support.elf_files import build_id_of
from support.machines import PROGRAMS
from support.walks import TID, pcs_of, target_through, walk_of


@pytest.mark.parametrize("bias", [0, 0x1234, 0x7F00_0000_0000, 0xFFFF_8000_0000_0000])
def test_the_bias_is_added_to_elf_addresses(dwfl, odd, bias):
    module = dwfl.report_elf(odd.path, bias)
    build_id = build_id_of(odd.path)
    assert (module.path, module.start, module.bias, module.build_id) == (str(odd.path), bias, bias, build_id)
    walk = walk_of(dwfl, odd.target("plain", "outermost", bias=bias))
    assert (pcs_of(walk), walk.error) == (odd.pcs("plain", "outermost", bias=bias), None)


def test_a_repeated_report_gives_the_same_module_and_keeps_it_usable(dwfl, odd):
    assert dwfl.report_elf(odd.path, 0x10000) == dwfl.report_elf(odd.path, 0x10000)
    assert walk_of(dwfl, odd.target("plain", "outermost", bias=0x10000)).error is None


@pytest.mark.parametrize(
    ("bias", "complaint"), [(0x1000, "overlap"), (-0x1000, "past the end"), (1 << 64, "bias")]
)
def test_an_impossible_place_is_refused(loaded, odd, bias, complaint):
    with pytest.raises(pydwfl.Error, match=complaint):
        loaded.report_elf(odd.path, bias)
    assert walk_of(loaded, odd.target("plain", "outermost")).error is None


@given(st.lists(st.none() | st.integers(0, 12), min_size=1, max_size=8))
def test_every_module_stays_in_sight_in_whatever_order_they_come(odd, slots):
    """None is an offline report. The slots touch, and libdw builds its lookup table between reports."""
    target = odd.target("outermost")
    with Dwfl() as measure, Dwfl() as dwfl:
        size = measure.report_elf(odd.path).end
        dwfl.attach_state(target, "x86_64")
        modules = []
        for slot in slots:
            overlaps = slot is not None and any(0 < abs(slot * size - m.start) < size for m in modules)
            if not overlaps:
                modules.append(
                    dwfl.report_offline(odd.path) if slot is None else dwfl.report_elf(odd.path, slot * size)
                )
            pcs = [pc for module in modules for pc in odd.pcs("plain", bias=module.bias)]
            pcs += odd.pcs("outermost", bias=modules[0].bias)
            vars(target).update(vars(target_through(pcs)))
            walk = dwfl.getthread_frames(TID)
            assert (pcs_of(walk), walk.error) == (pcs, None)


def test_an_object_file_is_laid_out_only_offline(dwfl, tmp_path):
    run("gcc", "-g", "-c", "-o", tmp_path / "odd.o", PROGRAMS / "odd_cfi.s")
    with pytest.raises(pydwfl.Error, match="not an executable or a shared library"):
        dwfl.report_elf(tmp_path / "odd.o")
    first, second = dwfl.report_offline(tmp_path / "odd.o"), dwfl.report_offline(tmp_path / "odd.o")
    assert first.start < first.end <= second.start


@pytest.mark.parametrize("method", ["report_elf", "report_offline"])
def test_what_is_no_elf_file_is_refused(dwfl, odd, tmp_path, method):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("text\n" * 100)
    (tmp_path / "cut").write_bytes(odd.path.read_bytes()[:100])
    os.mkfifo(tmp_path / "fifo")
    for path in *tmp_path.iterdir(), tmp_path, tmp_path / "missing", "nul\0", "", None, 3:
        with pytest.raises(pydwfl.Error):
            getattr(dwfl, method)(path)


@given(st.data())
def test_a_damaged_file_is_refused_or_walked(odd, data):
    image = bytearray(odd.path.read_bytes())
    in_use = [offset for offset, byte in enumerate(image) if byte]
    for offset, byte in data.draw(
        st.lists(st.tuples(st.sampled_from(in_use), st.integers(0, 255)), max_size=8)
    ):
        image[offset] = byte
    damaged = odd.path.with_name("damaged.so")
    damaged.write_bytes(image)
    with Dwfl() as dwfl:
        try:
            dwfl.report_elf(damaged)
            walk = walk_of(dwfl, odd.target("plain", "trampoline", "outermost"))
        except pydwfl.Error:
            return
    assert walk.frames or walk.error
