"""Opens the recording in a tarball of `pydwfl archive` or `perf archive --all`."""

import os
import re
from contextlib import ExitStack

from pydwfl.binaries.files.bundle import Bundle
from pydwfl.binaries.files.tarball import Archive
from pydwfl.errors import InputError
from pydwfl.perf.format import limits
from pydwfl.perf.format.header import MAGIC
from pydwfl.perf.format.stream import RecordStream

RECORDING = "perf.data"
_PART = re.compile(rf"/{re.escape(RECORDING)}/data\.\d+")


def open_bundled(path: str) -> tuple[RecordStream, Bundle] | None:
    """None if the file is no tarball."""
    try:
        archive = Archive(path)
    except InputError:
        return None
    most_bytes = limits.FREE_EXPANSION_BYTES + limits.MOST_EXPANSION * os.path.getsize(path)
    with ExitStack() as resources:
        members = archive.set_aside(_is_recording, most_bytes)
        for file in members.values():
            resources.enter_context(file)
        parts = [file for name, file in members.items() if _PART.fullmatch(name)]
        main = next((file for file in members.values() if file not in parts), None)
        if archive.damage:  # a checksum comes last, so no member can be trusted
            reason = archive.damage.removeprefix("the archive: ")
            raise InputError(f"{path} cannot be unpacked: {reason}; copy it again")
        if main is None:
            raise InputError(
                f"{path} is a tarball without a recording; name the perf.data, and pass this as --buildid-dir"
            )
        bundle = Bundle(archive)
        stream = RecordStream(main, name=path, parts=[f"/proc/self/fd/{file.fileno()}" for file in parts])
        stream.close_with(resources.pop_all())
        return stream, bundle


def _is_recording(path: str, start: bytes) -> bool:
    return start.startswith(tuple(MAGIC.values())) or bool(_PART.fullmatch(path))
