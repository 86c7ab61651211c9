"""Hosts for which deflate, multi-demangle or pycxxfilt have no wheel."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import Elf
from pydwfl.elf.packed_sections import with_sections_expanded

from support import ROOT, run

WHEELS = {
    "x86_64": {"deflate", "multi-demangle", "pycxxfilt"},
    "aarch64": {"deflate", "multi-demangle", "pycxxfilt"},
    "i686": {"multi-demangle"},
    "ppc64le": {"pycxxfilt"},
    "s390x": {"pycxxfilt"},
    "ppc64": set(),
    "riscv64": set(),
    "armv7l": set(),
    "loongarch64": set(),
}
RUST = "_ZN4demo4main17h0123456789abcdefE"
NAMES = {
    "_ZNK1A3getEi": ["A::get(int) const", "A::get"],
    "_ZN1AclEPFviE": ["A::operator()(void (*)(int))", "A::operator()"],
    "_Zbroken": ["_Zbroken", "_Zbroken"],
}


@pytest.mark.parametrize("machine", WHEELS)
def test_a_host_requires_only_the_wheels_that_it_has(machine):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"])
    host = {"platform_machine": machine}
    required = {each.name for each in requirements if not each.marker or each.marker.evaluate(host)}
    assert required & WHEELS["x86_64"] == WHEELS[machine]


@pytest.mark.parametrize("hidden", [["multi_demangle"], ["pycxxfilt"], ["multi_demangle", "pycxxfilt"]])
def test_demangling_without_a_library(hidden):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
from pydwfl.binaries.symbols.namer import Namer
for symbol in {[*NAMES, RUST]}:
    print(Namer().function_name(symbol), Namer(parameters=False).function_name(symbol), sep="\\n")
"""
    rust = RUST if "multi_demangle" in hidden else "demo::main"
    expected = [name for names in NAMES.values() for name in names]
    assert run(sys.executable, "-c", script).splitlines() == [*expected, rust, rust]


def test_zlib_sections_are_expanded_without_deflate(tmp_path, monkeypatch):

    monkeypatch.setitem(sys.modules, "deflate", None)
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text("#include <stdio.h>\nint main(void) { return !stdin; }\n")
    run("cc", "-g", "-gz=zlib", source, "-o", program)
    assert with_sections_expanded(Elf.open(str(program)))
    binary = Binary(Elf.open(str(program)), lambda _: None, lambda _: None)
    [location] = Namer(lines=True).locate(binary, "main", [binary.full_table.value_of("main")])
    assert (location.function, location.file, location.line) == ("main", str(source), 2)
