"""The stacks in a core file."""

import os
from typing import TYPE_CHECKING, Unpack

from pydwfl.binaries.files.finder import Path
from pydwfl.binaries.jit.functions import JitFunctions
from pydwfl.binaries.jit.search_path import JitSearchPath
from pydwfl.errors import InputError, checked_path, optional_path
from pydwfl.keywords import lists_keywords
from pydwfl.libdw.library import too_old_for
from pydwfl.live.core.file import CoreFile
from pydwfl.live.core.maps import CoreMap
from pydwfl.live.target import Target, Thread, no_stack, thread_with
from pydwfl.unwind.unwinder import Unwinder, UnwinderOptions

if TYPE_CHECKING:
    from pydwfl.native.cpython import Reader


class Core(Target):
    """A dumped process, as `open_core` gives it."""

    def __init__(
        self, path: Path, executable: Path | None, python: bool = False, **options: Unpack[UnwinderOptions]
    ) -> None:
        super().__init__(python, None, **options)
        path, executable = checked_path("the core", path), optional_path("executable", executable)
        self._file = file = CoreFile(path)
        file.elf.handle.guard()
        self.pid = file.pid or min(file.threads)
        finder = self._unwinder.walker.finder
        generated = JitFunctions(
            self.pid, JitSearchPath(finder.search_path.root, os.path.dirname(os.path.abspath(path)))
        )
        self._space = CoreMap(file, finder, executable, generated).space
        if self._python:
            image = memoryview(file.elf.data)
            self._python.dump = [(s.address, image[s.offset : s.offset + s.file_size]) for s in file.segments]
        self.arch = file.arch.name
        self.signal = file.signal or None
        """The signal that ended the process, as its own CPU numbers them."""
        self.missing_bytes = file.missing_bytes
        """How much has been cut off the end of the file."""

    @property
    def notes(self) -> list[str]:
        """Also says if libdw is too old for this core's CPU."""
        return [*filter(None, [too_old_for(self._file.arch)]), *super().notes]

    def close(self) -> None:
        with self._lock:
            super().close()
            vars(self).pop("_file", None)  # unmaps it

    def threads(self) -> dict[int, Thread]:
        """Every thread, by its id. The thread that took the signal comes first."""
        with self._lock:
            self._require_open()
            reader, threads = self._python_reader(), {}
            chains = {tid: reader.copy_chain(tid) for tid in self._file.threads} if reader else {}
            for tid, registers in self._file.threads.items():
                stack = self._unwinder.unwind(self._space, registers, self._file) if registers else no_stack()
                if self._python and chains:
                    stack = self._python.merge(stack, chains[tid])
                threads[tid] = thread_with(stack, None, chains.get(tid))
            if self._file.elf.was_overwritten:
                raise InputError(f"{self._file.path} shrank while it was being read; open it again")
            self._note_problem(chains)
            return threads

    def thread_names(self) -> dict[int, str]:
        """A core records only the process's name, so every thread has that, unless Python gave it one."""
        with self._lock:
            self._require_open()
            names = dict.fromkeys(self._file.threads, self._file.name)
            return names | self._python.thread_names() if self._python and self._python_reader() else names

    def _python_reader(self) -> "Reader | None":
        tids = {tid: tid for tid in self._file.threads}
        return self._python.begin(self._space, self._file.arch, 0, tids) if self._python else None


@lists_keywords(UnwinderOptions, Unwinder)
def open_core(
    path: Path, *, executable: Path | None = None, python: bool = False, **options: Unpack[UnwinderOptions]
) -> Core:
    """Opens a core file of any supported CPU. The other keywords are those of `Unwinder`.

    `executable` is the program's file, for when it is not where the core says. `python` adds Python frames.
    """
    return Core(path, executable, python, **options)
