"""Reasons to refuse an ELF file, worded for the user. Each check gives None if it finds none."""

from collections.abc import Sequence

from pydwfl.arch import Arch
from pydwfl.compression import expansion_limit
from pydwfl.elf.file import (
    ET_DYN,
    ET_EXEC,
    PF_X,
    SHF_COMPRESSED,
    SHF_EXECINSTR,
    SHT_NOBITS,
    Elf,
    Section,
    same_build_id,
)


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


def unfit_to_run(elf: Elf) -> str | None:
    """Why this cannot be the file that a process mapped."""
    if elf.type not in (ET_EXEC, ET_DYN) or not elf.loads:
        return "not a program or shared library"
    code_is_absent = [s.type == SHT_NOBITS for s in elf.sections if s.flags & SHF_EXECINSTR] or [
        segment.file_size == 0 for segment in elf.loads if segment.flags & PF_X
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
