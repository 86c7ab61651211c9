"""The registry agrees with the CPUs' folders, and imports only those that are needed."""

import sys
from pathlib import Path

import pytest

from pydwfl import arch
from pydwfl.arch.decoder import Decoder, decoder_class

from support import ROOT, run

FOLDERS = {path.parent.name for path in Path(arch.__file__).parent.glob("*/__init__.py")}


def modules_after(code):
    return run(sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)").split()


def cpus_among(modules):
    return {folder for folder in FOLDERS if f"pydwfl.arch.{folder}" in modules}


def test_every_folder_is_registered():
    assert {each.folder for each in arch.every()} == FOLDERS


@pytest.mark.parametrize("each", arch.every(), ids=repr)
def test_a_descriptor_is_found_by_its_header_and_has_a_decoder(each):
    assert arch.of_elf(each.elf_machine, each.address_size, each.byte_order, each.elf_flags) is each
    assert issubclass(decoder_class(each), Decoder)


def test_the_thin_bindings_load_no_cpu_and_nothing_of_the_unwinder():
    modules = modules_after("from pydwfl.libdw import *")
    assert "pydwfl.libdw.dwfl" in modules
    assert cpus_among(modules) == set()
    above = {"pydwfl.unwind", "pydwfl.native.unwind", "pydwfl.analysis", "pydwfl.binaries", "pydwfl.perf"}
    assert not above.intersection(modules)


@pytest.mark.parametrize(
    ("case", "family"), [("x86_64", {"x86"}), ("aarch64-and-arm", {"aarch64", "arm"}), ("s390x", {"s390"})]
)
def test_a_recording_loads_only_its_own_family(case, family):
    folder = ROOT / "tests/recordings" / case
    recording = f"pydwfl.open({str(folder / 'perf.data')!r}, symfs={str(folder / 'sysroot')!r})"
    assert cpus_among(modules_after(f"import pydwfl; assert list({recording})")) == family


def test_the_unwinder_loads_nothing_of_the_public_dwfl():
    modules = modules_after("import pydwfl.cli.unwind, pydwfl.unwind.steps.cfi")
    assert "pydwfl.libdw.session" in modules
    assert not {f"pydwfl.libdw.{name}" for name in ("dwfl", "gate", "module", "search", "walk")} & {*modules}
