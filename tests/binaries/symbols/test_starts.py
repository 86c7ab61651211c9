"""Functions without a name are kept apart by their start. The unstripped file tells where that is."""

import pickle
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from pydwfl.model import frames_at
from pydwfl.output.viewers import shown_frames

from support import run
from support.names import locate, open_binary, symbol_values

SOURCE = """
extern void sink(volatile char *);
static __attribute__((noinline)) void small(void) { volatile char a[8]; sink(a); sink(a); }
static __attribute__((noinline)) void large(void) { volatile char a[200]; sink(a); small(); sink(a); }
void exported(void) { large(); small(); sink(0); }
"""
KEEP_CFI = "--strip-all", "--keep-section=.debug_frame"


@pytest.mark.parametrize(
    ("command", "stripping"),
    [
        ("gcc", ["--strip-all"]),
        ("gcc", ["--strip-sections"]),
        ("gcc -g -fno-asynchronous-unwind-tables", KEEP_CFI),
        ("i686-linux-gnu-gcc", ["--strip-all"]),
        ("s390x-linux-gnu-gcc", ["--strip-all"]),
        ("arm-linux-gnueabihf-gcc -funwind-tables", ["--strip-all"]),
    ],
)
def test_every_address_is_shown_by_the_start_of_its_function(tmp_path, command, stripping):
    whole, stripped = tmp_path / "whole.so", tmp_path / "stripped.so"
    run(*command.split(), "-O1", "-shared", "-fPIC", "-xc", "-", "-o", whole, input=SOURCE)
    run("llvm-objcopy", *stripping, shutil.copy(whole, stripped))
    with whole.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".symtab")
        functions = [table.get_symbol_by_name(name)[0] for name in ("small", "large")]
    is_thumb = command.startswith("arm")
    expected = {
        start + distance: f"[module+{start:#x}]"
        for start, size in ((f["st_value"] - is_thumb, f["st_size"]) for f in functions)
        for distance in range(size)
    }
    locations = locate(open_binary(stripped), expected)
    assert [shown_frames(location)[-1].name for location in locations] == list(expected.values())

    (frame,) = pickle.loads(pickle.dumps(frames_at(locations[-1], 0, True, "cfi")))
    assert (frame.function, frame.symbol, frame.offset, frame.start) == (
        None,
        None,
        None,
        locations[-1].start,
    )


@pytest.mark.parametrize("compiler", ["gcc", "arm-linux-gnueabihf-gcc"])
def test_code_that_no_table_describes_is_given_no_start(tmp_path, compiler):
    path = tmp_path / "code.so"
    flags = "-O1", "-shared", "-fPIC", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"
    run(compiler, *flags, "-xc", "-", "-o", path, input=SOURCE)
    address = symbol_values(path)["large"]
    run("llvm-objcopy", "--strip-all", path)
    (location,) = locate(open_binary(path), [address])
    assert shown_frames(location)[-1].name == "[module]"
