"""Code that a process has copied onto anonymous memory at the same address, to get huge pages.

A recording shows neither the bytes nor any munmap. So memory in the place of a file's code counts as a copy
only if the file cannot have been unloaded, or if it is whole huge pages.
"""

import os

from pydwfl.binaries.files.finder import FileRequest, Finder
from pydwfl.elf.file import ET_EXEC, PT_INTERP, Elf
from pydwfl.elf.symbols import DT_NEEDED, DT_SONAME, dynamic_names, dynamic_tags
from pydwfl.native.unwind.space import MappedRange
from pydwfl.unwind.modules import is_anonymous
from pydwfl.unwind.space import Mappings

_HUGE_PAGE = 2 << 20
_DT_FLAGS_1, _DF_1_PIE = 0x6FFF_FFFB, 0x800_0000


def restore_code(finder: Finder, process: Mappings, file: MappedRange, start: int, end: int) -> None:
    """If the memory from `start` to `end` is a copy of a `file` that it overlapped or touches, maps that."""
    request = process.file_request(file)
    binary = finder.find(request, (), file).binary
    bias = binary.load_bias(file.start, file.end, file.offset) if binary else None
    if binary is None or bias is None or not (code := binary.elf.code_within(start - bias, end - bias)):
        return
    low, high, offset = code[0] + bias, code[1] + bias, code[2]
    is_huge = (low, high) == (start, end) and (start | end) % _HUGE_PAGE == 0
    if is_huge or _stays_loaded(finder, process, request, binary.elf):
        process.map(low, high, offset, request)


def _stays_loaded(finder: Finder, process: Mappings, request: FileRequest, elf: Elf) -> bool:
    """The program does, and so do the libraries that it is linked with."""
    if _is_program(elf):
        return True
    names = dynamic_names(elf, DT_SONAME) or [os.fsencode(os.path.basename(request.path))]
    # The program lies below its libraries.
    lowest = next((file for file in process if not is_anonymous(file)), request)
    program = finder.find(lowest, ()).binary
    return (
        program is not None and _is_program(program.elf) and names[0] in dynamic_names(program.elf, DT_NEEDED)
    )


def _is_program(elf: Elf) -> bool:
    tags = dynamic_tags(elf)
    has_loader = any(segment.type == PT_INTERP for segment in elf.segments) and DT_SONAME not in tags
    return elf.type == ET_EXEC or has_loader or bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE)
