"""Reasons to refuse an ELF file, worded for the user. Each check gives None if it finds none."""

from collections.abc import Sequence

from pydwfl.arch import Arch
from pydwfl.compression import expansion_limit
from pydwfl.elf.file import (
    ET_DYN,
    ET_EXEC,
    SHF_COMPRESSED,
    SHF_EXECINSTR,
    SHT_NOBITS,
    Elf,
    Section,
    same_build_id,
)
from pydwfl.native.unwind.space import MappedRange

_SMALLEST_PAGE, _LARGEST_PAGE = 1 << 12, 1 << 16


def mismatch(elf: Elf, build_id: str | None, arches: Sequence[Arch] = ()) -> str | None:
    """How this file differs from the one requested. Without `arches`, any CPU will do."""
    if arches and elf.arch not in arches:
        if elf.arch is None:
            return f"built for another CPU (ELF machine {elf.machine})"
        is_namesake = any(arch.name == elf.arch.name for arch in arches)
        return f"built for {elf.byte_order + '-endian ' if is_namesake else ''}{elf.arch.name}"
    if build_id and not (elf.build_id and same_build_id(elf.build_id, build_id)):
        return f"build id {elf.build_id[:64]}" if elf.build_id else "no build id"
    return None


def misfit(elf: Elf, mapping: MappedRange | None, file_start: int, *, has_exact_end: bool) -> str | None:
    """Why mapping this file's code cannot have given `mapping`, whose offset counts `file_start` more bytes.

    A build id does not settle that: patchelf and its like move the code within a file, and keep the id.
    """
    if mapping is None:
        return None
    start, size = mapping.offset - file_start, mapping.end - mapping.start
    code = [s for s in elf.code_segments if start - s.file_size < s.offset < start + size]
    if not code:
        return f"it has no code at offset {start:#x}"
    # Away from the program's own addresses it may be a second mapping, as V8 makes of its builtins.
    is_in_place = elf.type == ET_EXEC and mapping.start < elf.span[1] and elf.span[0] < mapping.end
    if is_in_place and all(s.address - s.offset != mapping.start - start for s in code):
        return f"its code at offset {start:#x} does not run at {mapping.start:#x}, as if patched"
    # A loader first maps the whole file from its start. And only a kernel's mappings are whole pages.
    if start <= elf.loads[0].offset or (start | size) % _SMALLEST_PAGE:
        return None
    page = min(max(code[0].alignment, _SMALLEST_PAGE), _LARGEST_PAGE)
    excess = start + size - code[-1].offset - code[-1].file_size if has_exact_end else 0
    if code[0].offset - start >= page or excess >= page:
        return f"its code does not fill the {size:#x} bytes mapped from offset {start:#x}, as if patched"
    return None


def unfit_to_run(elf: Elf) -> str | None:
    """Why this cannot be the file that a process mapped."""
    if elf.type not in (ET_EXEC, ET_DYN) or not elf.loads:
        return "not a program or shared library"
    code_is_absent = [s.type == SHT_NOBITS for s in elf.sections if s.flags & SHF_EXECINSTR] or [
        segment.file_size == 0 for segment in elf.code_segments
    ]
    if code_is_absent and all(code_is_absent):
        return "only debug information, without the code"
    needed = max((s.offset + s.file_size for s in elf.loads if s.file_size), default=0)
    if needed > len(elf.data):
        return f"cut off or corrupt ({len(elf.data)} bytes of at least {needed})"
    return None


def oversized(elf: Elf) -> str | None:
    """Refuses a decompression bomb: libdw inflates every debug section to whatever size it claims."""
    claimed = sum(_inflated_size(elf, section) for section in elf.sections)
    if claimed > expansion_limit(len(elf.data)):
        return f"corrupt (its compressed sections claim {claimed >> 20} MB)"
    return None


def _inflated_size(elf: Elf, section: Section) -> int:
    if section.flags & SHF_COMPRESSED:
        return int.from_bytes(elf.slice(section.offset + elf.address_size, elf.address_size), elf.byte_order)
    if section.name.startswith(".zdebug") and elf.slice(section.offset, 4) == b"ZLIB":
        return int.from_bytes(elf.slice(section.offset + 4, 8), "big")
    return 0
