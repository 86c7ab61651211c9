"""The stacks in a core file."""

import os
from typing import Unpack

from pydwfl.binaries.files.finder import Path
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.errors import checked_path, optional_path
from pydwfl.live.core.file import CoreFile
from pydwfl.live.core.maps import CoreMap
from pydwfl.live.target import Target, no_stack
from pydwfl.model import Stack
from pydwfl.unwind.unwinder import UnwinderOptions


class Core(Target):
    """A dumped process, as `open_core` gives it."""

    def __init__(self, path: Path, executable: Path | None, **options: Unpack[UnwinderOptions]) -> None:
        super().__init__(**options)
        path, executable = checked_path("the core", path), optional_path("executable", executable)
        self._file = file = CoreFile(path)
        self.pid = file.pid or min(file.threads)
        finder = self._unwinder.walker.finder
        generated = JitFunctions(
            self.pid, JitSearchPath(finder.search_path.root, os.path.dirname(os.path.abspath(path)))
        )
        self._space = CoreMap(file, finder, executable, generated).space
        self.arch = file.arch.name
        self.signal = file.signal or None
        """The signal that ended the process, as its own CPU numbers them."""
        self.missing_bytes = file.missing_bytes
        """How much has been cut off the end of the file."""

    def close(self) -> None:
        with self._lock:
            super().close()
            vars(self).pop("_file", None)  # unmaps it

    def stacks(self) -> dict[int, Stack]:
        """Every thread's stack, by thread id. The thread that took the signal comes first."""
        with self._lock:
            self._require_open()
            return {
                tid: self._unwinder.unwind(self._space, registers, self._file) if registers else no_stack()
                for tid, registers in self._file.threads.items()
            }

    def thread_names(self) -> dict[int, str]:
        """A core records only the process's name, so every thread has that."""
        with self._lock:
            self._require_open()
            return dict.fromkeys(self._file.threads, self._file.name)


def open_core(path: Path, *, executable: Path | None = None, **options: Unpack[UnwinderOptions]) -> Core:
    """Opens a core file of any supported CPU. The other keywords are those of `Unwinder`.

    `executable` is the program's file, for when it is not where the core says.
    """
    return Core(path, executable, **options)
