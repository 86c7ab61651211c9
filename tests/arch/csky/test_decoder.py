"""C-SKY's decoder, which reads only control flow."""

import struct

from pydwfl.unwind.steps.code import follows_call

from support import run
from support.cfi_oracle import place
from support.names import open_binary


def test_csky_calls_are_known(tmp_path):
    """No common toolchain builds for it, so bsr, jsr16, jsr32 and two movi go in a relabelled file."""
    (tmp_path / "code.s").write_text(".short 0xe000, 0x0040, 0x7bcd, 0xe8e3, 0, 0x3001, 0xea07, 0x00ad\n")
    run("i686-linux-gnu-gcc", "-nostdlib", "-shared", "-o", tmp_path / "code", tmp_path / "code.s")
    data = bytearray((tmp_path / "code").read_bytes())
    struct.pack_into("<H", data, 18, 252)
    struct.pack_into("<I", data, 36, 0x2000_0000)
    (tmp_path / "code").write_bytes(data)
    binary = open_binary(tmp_path / "code")
    start = binary.elf.section(".text").address
    found = [follows_call(place(binary, start + end, False)) for end in (4, 6, 10, 12, 16)]
    assert found == [True, True, True, False, False]
