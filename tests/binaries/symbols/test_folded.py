"""Where functions were folded into one, the inlined calls and lines belong to the function that is shown."""

import re

import pytest

from support import program, run
from support.elf_files import put
from support.names import locate, open_binary, symbol_values

_SOURCE = """
extern volatile long sink;
static inline __attribute__((always_inline)) void NAME_inner(long n) { while (n--) sink += n; }
LINKAGE __attribute__((noinline)) void NAME(long n) { NAME_inner(n); sink++; }
void (*NAME_pointer)(long) = NAME;
"""


def linked(tmp_path, sources, *flags, compiler="gcc"):
    files = [put(tmp_path / name, text.encode()) for name, text in sources.items()]
    common = "-O2", "-g", "-ffunction-sections", "-shared", "-fPIC", "-nostdlib"
    run(compiler, *common, *flags, *files, "-o", tmp_path / "library")
    return tmp_path / "library"


@pytest.mark.parametrize("names", [("apple", "pineapple"), ("pear", "_pineapple"), ("_apple", "pear")])
@pytest.mark.parametrize(("suffix", "linkage"), [("c", ""), ("cpp", ""), ("cpp", "static")])
@pytest.mark.parametrize("linker", ["lld", "gold", "mold"])
def test_inlined_calls_and_lines_belong_to_the_host(tmp_path, linker, suffix, linkage, names):
    program(f"ld.{linker}")
    sources = {f"{n}.{suffix}": _SOURCE.replace("NAME", n).replace("LINKAGE", linkage) for n in names}
    path = linked(tmp_path, sources, f"-fuse-ld={linker}", "-fvisibility=hidden", "-Wl,--icf=all")
    symbols = symbol_values(path).items()
    [start] = {
        value for name, value in symbols if value and re.search("apple|pear", name) and "_pointer" not in name
    }
    for lines in False, True:
        locations = locate(open_binary(path), range(start, start + 40), lines=lines, parameters=False)
        pairs = {(place.inlined[0].function, place.function) for place in locations if place.inlined}
        [(inner, host)] = pairs
        assert inner == f"{host}_inner"
        assert locations[0].function == host
        assert not lines or locations[0].file.endswith(f"/{host}.{suffix}")


def test_a_public_alias_keeps_its_name(tmp_path):
    source = _SOURCE.replace("NAME", "__lib_work").replace("LINKAGE", "")
    path = linked(tmp_path, {"a.c": source + 'void work(long) __attribute__((alias("__lib_work")));'})
    [location] = locate(open_binary(path), [symbol_values(path)["work"]], lines=True)
    assert location.function == "work"
