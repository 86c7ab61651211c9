"""s390x: `larl %r1, slot; lg %r1, 0(%r1)`, then a branch to %r1."""

import re

from pydwfl.arch.descriptor import Arch
from pydwfl.arch.plt import Code, Jump

_STUB = re.compile(
    rb"\xc0\x10(?P<halfwords>.{4})\xe3\x10\x10\x00\x00\x04"
    rb"(?P<number>\xc0\x01.{4})?"  # mold's lgfi
    rb"(?:\x07\xf1(?P<lazy_half>\x0d\x10)?|\x0d\x01)",  # br, then GNU ld's way to the resolver; or basr
    re.DOTALL,
)


def decode(arch: Arch, code: Code) -> Jump | None:
    stub = _STUB.match(code.data)
    if stub is None:
        return None
    slot = code.address + 2 * int.from_bytes(stub["halfwords"], "big", signed=True)
    return Jump(code.address, 32 if stub["number"] or stub["lazy_half"] else 16, slot)
