"""Libraries that are mapped straight out of a zip file, as Android's loader does from an APK."""

import struct
import zipfile
from typing import BinaryIO

from pydwfl.binaries.files.trees import TreeFile
from pydwfl.elf.file import MAGIC, NOT_ELF, Elf, FileProblem

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the sizes of the name and the extra field that follow it


def open_member(file: TreeFile, name: str, offset: int | None) -> tuple[Elf, str, int]:
    """The ELF file of that `name`, or else the one that holds an `offset`; then its name and its start."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            members = [
                member
                for member in archive.infolist()
                if (member.filename == name if name else member.header_offset <= (offset or -1))
            ]
            if members:
                elf, found, start = _read(file, stream, max(members, key=lambda member: member.header_offset))
                if name or 0 <= (offset or 0) - start < len(elf.data):
                    return elf, found, start
            raise FileProblem(file.place, f"a zip file without {name or 'a library at that offset'}")
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise FileProblem(file.place, "not a zip file" if name else NOT_ELF) from None
    except OSError as error:
        raise FileProblem.of(file.place, error) from None


def _read(file: TreeFile, stream: BinaryIO, member: zipfile.ZipInfo) -> tuple[Elf, str, int]:
    size = stream.seek(0, 2)
    stream.seek(member.header_offset)
    start = stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
    if member.compress_type != zipfile.ZIP_STORED or stream.read(len(MAGIC)) != MAGIC:
        raise FileProblem(file.place, f"a zip file whose {member.filename} is not an uncompressed ELF file")
    stream.seek(start)
    image = stream.read(min(member.file_size, size))
    return Elf.from_bytes(image, f"{file.place}!/{member.filename}"), member.filename, start
