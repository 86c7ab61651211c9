"""The files that are open: each once, for as long as it holds what it held when it was opened."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from pydwfl.arch import Arch
from pydwfl.binaries.files.debug_files import FileOrigin, find_debug_file, find_dwz_file
from pydwfl.binaries.files.search_path import SearchPath
from pydwfl.binaries.files.trees import Folder, TreeFile
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.elf.file import Elf, build_id_key, file_version
from pydwfl.errors import InputError

_FindRelated: TypeAlias = Callable[[SearchPath, Elf, FileOrigin], tuple[Elf, TreeFile] | None]


class OpenFiles:
    def __init__(self, search_path: SearchPath) -> None:
        self._search_path = search_path
        self._by_file: dict[Hashable, Binary] = {}
        self._by_build_id: defaultdict[str, list[Binary]] = defaultdict(list)
        self._related: defaultdict[Binary, list[Binary]] = defaultdict(list)
        self._failed_searches: defaultdict[Binary, list[Callable[[], object]]] = defaultdict(list)
        self._outdated: set[Binary] = set()
        self.origins: dict[Binary, FileOrigin] = {}

    def open(self, elf: Elf, origin: FileOrigin) -> Binary:
        key: Hashable
        if elf.status:
            key = file_version(elf.status)
        else:
            key = (elf.name, origin.file.version()) if origin.file else bytes(elf.data)
        if key not in self._by_file or not self.is_usable(self._by_file[key]):
            self._by_file[key] = Binary(
                elf,
                partial(self._open_related, find_debug_file, origin),
                partial(self._open_related, find_dwz_file, origin),
            )
            self._by_file[key].other_copies = partial(self._searched_copies, elf.build_id, origin)
            self.origins[self._by_file[key]] = origin
        return self._by_file[key]

    def share(self, elf: Elf, origin: FileOrigin) -> Binary:
        """The one Binary for all copies of a build. patchelf keeps the id, so the layout must agree too."""
        if elf.build_id is None:
            return self.open(elf, origin)
        for binary in self.with_build_id(elf.build_id, [elf.arch]):
            if binary.elf.loads == elf.loads:
                return binary
        binary = self.open(elf, origin)
        self._by_build_id[build_id_key(elf.build_id)].append(binary)
        return binary

    def with_build_id(self, build_id: str, arches: Sequence[Arch | None]) -> Iterator[Binary]:
        """Without `arches`, any known CPU will do."""
        for binary in self._by_build_id.get(build_id_key(build_id), ()):
            if (binary.elf.arch in arches if arches else binary.elf.arch) and self.is_usable(binary):
                yield binary

    def forget_build_ids(self) -> None:
        self._by_build_id.clear()

    def is_usable(self, binary: Binary) -> bool:
        return binary not in self._outdated and not self.overwritten_part(binary)

    def overwritten_part(self, binary: Binary) -> str | None:
        """The name of the file, or of its debug or dwz file, if that was changed in place."""
        return next((part.elf.name for part in self._parts(binary) if part.elf.was_overwritten), None)

    def lacks_debug_files(self, binary: Binary) -> bool:
        return any(part in self._failed_searches for part in self._parts(binary))

    def seek_debug_files_again(self, binary: Binary) -> None:
        """If one has appeared since it was missed, `binary` makes way for a new one."""
        if any(search() for part in self._parts(binary) for search in self._failed_searches.get(part, ())):
            self._outdated.add(binary)

    def _searched_copies(self, build_id: str | None, origin: FileOrigin) -> Iterator[str]:
        name = os.path.basename(origin.recorded_path)
        for index in self._search_path.searches:
            if build_id and isinstance(index.tree, Folder):
                with suppress(InputError):
                    yield from (
                        index.tree.host_path(file.path) for file in index.with_build_id(build_id, name)
                    )

    def _parts(self, binary: Binary) -> list[Binary]:
        parts = [binary]
        for part in parts:
            parts += (related for related in self._related.get(part, ()) if related not in parts)
        return parts

    def _open_related(self, find: _FindRelated, origin: FileOrigin, binary: Binary) -> Binary | None:
        search = partial(find, self._search_path, binary.elf, origin)
        if found := search():
            with suppress(InputError):
                related = self.open(found[0], FileOrigin(found[1], origin.recorded_path))
                self._related[binary].append(related)
                return related
        else:
            self._failed_searches[binary].append(search)
        return None
