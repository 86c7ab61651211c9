"""A running process's mappings as an `AddressSpace` that any `Unwinder` can use."""

import os
from contextlib import closing

from pydwfl.binaries.files.finder import Finder
from pydwfl.binaries.files.trees import HOST, Folder
from pydwfl.binaries.jit.followed import FollowedJit
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.errors import InputError
from pydwfl.libdw.attachment import checked_tid
from pydwfl.live.process.maps import ProcessMap, foreign_root
from pydwfl.live.process.procfs import ProcessFolder
from pydwfl.unwind.space import AddressSpace


def fill_from_process(space: AddressSpace, pid: int) -> None:
    with closing(ProcessFolder(checked_tid("the process id", pid))) as folder:
        try:
            if folder.is_kernel_thread():
                return
            root = foreign_root(folder.living_thread())
            map = ProcessMap(folder, root, Finder(symfs=root), None)
        except OSError as error:
            if error.errno is None:  # a signal handler raised it
                raise
            remedy = "; run this as its user, or as root" if isinstance(error, PermissionError) else ""
            raise InputError(f"cannot read /proc/{pid}: {error.strerror}{remedy}") from None
    mappings = map.space._mappings
    for region in mappings.space:
        request = mappings.file_request(region)
        path = request.path
        if root and request.image is None and not _is_same_here(root, path):
            path = root + path
        space.map(region.start, region.end, region.offset, path, request.build_id, request.image)
    space._follow(followed_jit(map, root))


def followed_jit(map: ProcessMap, root: str | None) -> FollowedJit:
    return FollowedJit(map.generated.files, JitSearchPath(Folder(root) if root else HOST))


def _is_same_here(root: str, path: str) -> bool:
    """Also true of a name that is no path."""
    if not path.startswith("/") or path.startswith("//"):
        return True
    try:
        return os.path.samefile(root + path, path)
    except OSError:
        return False
