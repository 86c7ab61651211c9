"""The generated code of a process that may still be running, for a profiler's own address spaces."""

from collections.abc import Iterable
from weakref import WeakSet

from pydwfl.binaries.files.budget import Budget
from pydwfl.binaries.files.trees import HOST, TreeFile
from pydwfl.binaries.jit.formats import Jitdump, JitFile, JitFunction, PerfMap, has_jitdump_magic
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.elf.file import FileProblem
from pydwfl.locks import Lock


class _NoSearch(JitSearchPath):
    """This host's other perf maps say nothing about a space that may be another machine's."""

    def stray_function(self, address: int) -> None:
        return None


def jit_file(path: str) -> JitFile:
    """A file that a user named. One that is not yet written is told by its name."""
    file = TreeFile(HOST, path)
    try:
        with file.open() as opened:
            start = opened.read(4)
    except FileProblem as error:
        if error.problem:  # it is there, but no readable file
            raise
        start = b""
    is_dump = has_jitdump_magic(start) if start else path.endswith(".dump")
    return (Jitdump if is_dump else PerfMap)(path, [file])


class FollowedJit(JitFunctions):
    """Copies of a space share one, and any number of threads and unwinders may use it."""

    def __init__(self, files: Iterable[JitFile], search_path: JitSearchPath | None) -> None:
        super().__init__(0, search_path or _NoSearch(HOST))
        self.files = [type(file)(file.path, file.candidates) for file in files]
        self.version = 0
        """Grows whenever an earlier answer of `at` becomes stale."""
        self.owners: WeakSet[object] = WeakSet()
        self.readings = Budget(share=0.02, burst=0.01)
        self._lock = Lock(self)

    def with_file(self, file: JitFile) -> "FollowedJit":
        return FollowedJit([*(f for f in self.files if f.path != file.path), file], self._search_path)

    def at(self, address: int) -> JitFunction | None:
        with self._lock:
            return super().at(address)

    def read_on(self, known: int) -> list[JitFunction]:
        """Reads what the files have gained. Gives all the functions but the first `known`."""
        with self._lock, self.readings.spending():
            self._advance()
            self.version += self._is_outdated
            self._is_outdated = False
            return [function for function in self._functions[1 + known :] if function]
