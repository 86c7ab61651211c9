"""Android's files keep their .debug_frame inside .gnu_debugdata."""

import lzma

import pytest

import pydwfl

from support import run
from support.names import symbol_values

SP, BASE = 0x7000_0000, 0x10_0000
# Only CFI can tell the size of this frame: the function never returns.
SOURCE = """
    .cfi_sections .debug_frame
    .text
    nop
inner:
    .cfi_startproc
    .cfi_def_cfa_offset 40
    ud2
    .cfi_endproc
outer:
    .cfi_startproc
    .cfi_undefined rip
    call inner
back:
    ud2
    .cfi_endproc
"""


@pytest.mark.parametrize("cache", [True, False])
def test_debug_frame_in_mini_debug_info(tmp_path, cache):
    path, mini = tmp_path / "code.so", tmp_path / "mini"
    run(
        "clang", "--target=x86_64-linux", "-shared", "-nostdlib", "-xassembler", "-", "-o", path, input=SOURCE
    )
    inner, back = (BASE + symbol_values(path)[name] for name in ("inner", "back"))
    run("objcopy", "--only-keep-debug", path, mini)
    run("objcopy", "--strip-all", "--keep-section=.debug_frame", mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini}", path)

    space = pydwfl.AddressSpace()
    space.map(BASE + 0x1000, BASE + 0x2000, 0x1000, str(path))
    memory = pydwfl.StackCopy(SP, bytes(32) + back.to_bytes(8, "little"))
    with pydwfl.Unwinder(cache=cache) as unwinder:
        stack = unwinder.unwind(space, pydwfl.Registers("x86_64", pc=inner, sp=SP), memory)
    assert (stack.pcs, stack.end, stack.frames[1].via) == ([inner, back], "complete", "cfi")
