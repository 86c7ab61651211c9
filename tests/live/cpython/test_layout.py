"""The offsets are those that a compiler finds in each version's headers."""

import pytest

from pydwfl import arch
from pydwfl.elf.file import Elf
from pydwfl.live.cpython.layout import fixed_offsets
from pydwfl.live.cpython.runtime import runtime_in

from support import run
from support.python_headers import offset_expressions
from support.pythons import VERSIONS, installed, python


def check_against_headers(version, offsets, compiler):
    prelude, expressions = offset_expressions(int(version[2:].rstrip("t")), version.endswith("t"))
    assert offsets.keys() == expressions.keys()
    claims = [f'_Static_assert({expressions[name]} == {value}, "{name}");' for name, value in offsets.items()]
    headers = installed(version) / "include" / f"python{version}"
    run(compiler, "-fsyntax-only", f"-I{headers}", "-xc", "-", input="\n".join([prelude, *claims]))


@pytest.mark.parametrize("version", VERSIONS)
def test_the_offsets_chosen_for_an_interpreter(version):
    elf = Elf.open(str(python(version)))
    check_against_headers(version, runtime_in(elf, elf.arch).layout.offsets, "gcc")


@pytest.mark.parametrize("minor", [9, 10, 11, 12])
@pytest.mark.parametrize(
    ("cpu", "compiler"), [("arm", "arm-linux-gnueabihf-gcc"), ("i386", "i686-linux-gnu-gcc")]
)
def test_the_offsets_for_32_bit_words(minor, cpu, compiler):
    check_against_headers(f"3.{minor}", fixed_offsets(minor, 4, arch.named(cpu)[0].int64_alignment), compiler)
