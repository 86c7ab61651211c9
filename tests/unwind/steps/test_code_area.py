"""A site that C plans by its instructions gets the rule that Python would have given it."""

import random
import re

import pytest

import pydwfl
from pydwfl.arch.arm import ARM
from pydwfl.arch.compiled import compiled
from pydwfl.elf.file import Elf
from pydwfl.native import lib
from pydwfl.native.unwind.sites import End
from pydwfl.unwind import planning

from support import run
from support.machines import MACHINES, PROGRAMS
from support.names import symbol_values

SP = 0x7F00_0000
CLANG = "clang --target=arm-linux-gnueabihf -march=armv7-a"


def instructions(path):
    """By address, without padding, which never runs."""
    listing = run("arm-linux-gnueabihf-objdump", "-d", path)
    return {int(at, 16): text for at, text in re.findall(r"(?m)^ *(\w+):\t[^\t]*\t(?!\.|nop)(.*)", listing)}


def planned_by_c(path, addresses, monkeypatch):
    """Stops at each address, and returns to it from a leaf. Yields whether Python agrees at each site."""
    segment, space = Elf.open(str(path)).loads[0], pydwfl.AddressSpace()
    space.map(segment.address, segment.address + segment.file_size, 0, path)
    leaf = max(at for at, text in instructions(path).items() if text == "bx\tlr")
    plan_site, stop = planning.plan_site, planning.Plan(planning.Stop(End.COMPLETE))
    monkeypatch.setattr(
        planning, "plan_site", lambda *given: plan_site(*given) if given[1].address == leaf else stop
    )
    with pydwfl.Unwinder(max_stack=2) as unwinder:
        for address in addresses:
            for pc, lr in (address, 0), (leaf, address):
                unwinder.unwind(
                    space, pydwfl.Registers("arm", pc=pc, sp=SP, lr=lr), pydwfl.StackCopy(SP, b"")
                )
        walker = unwinder._walker
        sites = walker.sites
        for site in map(sites.site, range(sites.native.count)):
            native, module = sites.native.sites[site.number], sites.modules[site.module]
            if native.follows_call == lib.PD_YES:
                assert planning.may_return_to(sites, module, site.address + 1)
            if native.shared:
                row = sites.fetch_row(module.native, compiled(ARM), site.address, site.is_activation)
                step, *remarks = plan_site(sites, site, module, row)
                assert not any(remarks), hex(site.address)
                is_rule = not isinstance(step, planning.Stop)
                yield site, is_rule and walker._shared_rule(step, compiled(ARM)) == native.shared, step


@pytest.mark.parametrize("width", [32, 16], ids=["a32", "thumb"])
def test_awkward_assembly(width, tmp_path, monkeypatch):
    path, source = tmp_path / "program", PROGRAMS / "arm_areas.s"
    run("arm-linux-gnueabihf-gcc", "-nostdlib", "-static", f"-Wa,--defsym,WIDTH={width}", source, "-o", path)
    planned = list(planned_by_c(path, instructions(path), monkeypatch))
    assert [(hex(site.address), step) for site, agrees, step in planned if not agrees] == []
    starts = {name: value & ~1 for name, value in symbol_values(path).items()}
    activations = {site.address for site, _, _ in planned if site.is_activation}
    assert {starts[name] for name in ("leaf", "described", "cannot_unwind")} <= activations


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        (None, "-mthumb -funwind-tables"),
        (None, "-marm -funwind-tables -O0"),
        (CLANG, "-mthumb -funwind-tables"),
        (CLANG, "-marm"),
    ],
)
def test_compiled_code_and_libc(compiler, flags, tmp_path, monkeypatch):
    path = MACHINES["arm"].build(tmp_path / "program", "-static", *flags.split(), compiler=compiler)
    symbols, listed = symbol_values(path), instructions(path)
    own = [at for at in listed if symbols["_start"] < at < symbols["__libc_start_call_main"]]
    addresses = {*own, *random.Random(1).sample(sorted(listed), 400)}
    planned = list(planned_by_c(path, addresses, monkeypatch))
    assert sum(site.is_activation for site, _, _ in planned) > 0.7 * len(addresses)
    assert sum(not site.is_activation for site, _, _ in planned) > 10
    assert [(hex(site.address), step) for site, agrees, step in planned if not agrees] == []
