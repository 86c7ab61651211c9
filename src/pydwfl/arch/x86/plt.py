"""x86: `jmp *slot`, perhaps after a landing pad and mold's load of the stub's number."""

import re

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.plt import Code, Jump

_STUB = re.compile(
    rb"(?:\xf3\x0f\x1e[\xfa\xfb])?"  # endbr
    rb"(?:\x41\xbb.{4}|\xb9.{4})?"  # mov $number, %r11d or %ecx
    rb"\xf2?\xff(?P<mode>[\x25\xa3])(?P<operand>.{4})"  # bnd jmp *operand, or *operand(%ebx)
    rb"(?P<padding>\x66?\x90|\xcc)?",
    re.DOTALL,
)


def decode(arch: Arch, code: Code) -> Jump | None:
    stub = _STUB.match(code.data)
    if stub is None:
        return None
    if arch.word_size == 8:
        base = code.address + stub.end("operand") if stub["mode"] == b"\x25" else None
    elif stub["mode"] == b"\x25":
        base = 0
    else:  # only mold pads with int3, and only its %ebx points at .got
        base = code.got if stub["padding"] == b"\xcc" else code.plt_got
    if base is None:
        return None
    slot = base + int.from_bytes(stub["operand"], "little", signed=True)
    return Jump(code.address, 8 if stub["padding"] and stub.end() == 8 else 16, slot)
