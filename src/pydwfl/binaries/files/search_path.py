"""Where files may lie, given the user's options. Nothing here judges a file."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pydwfl.binaries.files.search_index import SearchIndex
from pydwfl.binaries.files.trees import HOST, Folder, Tree, TreeFile
from pydwfl.elf.file import FileProblem
from pydwfl.errors import InputError, checked_paths, optional_path
from pydwfl.tables import cached_property

if TYPE_CHECKING:
    from pydwfl.binaries.files.bundle import Bundle
    from pydwfl.binaries.files.debuginfod import Debuginfod, Kind

Path: TypeAlias = str | os.PathLike[str]

SYSTEM_DEBUG = "/usr/lib/debug"
_MERGED_INTO_USR = ("/bin/", "/sbin/", "/lib/", "/lib32/", "/lib64/", "/libx32/")


class Attempt(NamedTuple):
    place: str
    problem: str | None
    """Why the file there was refused; None if there was none."""


Candidates: TypeAlias = Iterator[TreeFile | Attempt]
"""Files to try, and places that turned out to have none."""


class SearchPath:
    def __init__(
        self,
        symfs: Path | None,
        buildid_dir: Path | None,
        search: Iterable[Path],
        debuginfod: bool,
        needs_cache: bool,
    ) -> None:
        symfs, buildid_dir = optional_path("symfs", symfs), optional_path("buildid_dir", buildid_dir)
        self.root = _open_tree("--symfs", symfs) if symfs else HOST
        """Stands for the recorded machine's root folder."""
        self.root_is_a_copy = self.root is not HOST and not _is_live_root(self.root.place(""))
        paths = checked_paths("search", search or ())
        self.searches = [SearchIndex(_open_tree("--search", path)) for path in paths]
        self.uses_debuginfod = debuginfod
        self.notes: dict[str, None] = {}
        """What went wrong with the cache or debuginfod. Nothing else would explain a missing debug file."""

        cache = None
        if buildid_dir and (needs_cache or not _is_absent(buildid_dir)):
            cache = _open_tree("--buildid-dir", buildid_dir)
        elif buildid_dir:  # as perf has it: a cache that nothing has filled yet
            self.notes[f"--buildid-dir {buildid_dir} does not exist, so no cache was used."] = None
        if cache is None or isinstance(cache, Folder):
            # Only a build id leads into it, so its links may point anywhere.
            folder = os.path.realpath(buildid_dir) if buildid_dir else os.path.expanduser("~/.debug")
            self._caches = [TreeFile(HOST, folder)]
        else:
            self._caches = [TreeFile(cache, "")]
        if self.root is not HOST:
            self._caches.append(TreeFile(self.root, "/.debug"))
        archives = [tree for tree in (cache, self.root) if tree and not isinstance(tree, Folder)]
        self._indexes = [*self.searches, *map(SearchIndex, archives)]
        self._caches += [TreeFile(index.tree, "") for index in self._indexes if index.tree is not cache]
        self.given_cache = cache
        self.bundle: Bundle | None = None
        self._bundle_index: list[SearchIndex] = []

    def use_bundle(self, bundle: "Bundle | None") -> None:
        """Puts first the files of the bundle that holds the recording being read."""
        self.bundle, self._bundle_index = bundle, [SearchIndex(bundle.tree)] if bundle else []

    def at(self, path: str, *, has_build_id: bool = True) -> list[TreeFile]:
        """A path of the recorded machine. It is tried on this host too if a build id can confirm it."""
        is_plain = path.startswith("/") and ".." not in path.split("/")
        roots = [self.root, HOST] if has_build_id and is_plain else [self.root]
        return [TreeFile(root, twin) for root in dict.fromkeys(roots) for twin in usr_merged(path)]

    def cached(self, build_id: str, kind: str) -> Iterator[TreeFile]:
        """In perf's build-id caches. `kind` is "elf", "vdso", "debug" or "kallsyms"."""
        for cache in (*(TreeFile(index.tree, "") for index in self._bundle_index), *self._caches):
            for spelling in _spellings(build_id):
                entry = cache.below(_build_id_path(spelling))
                yield entry.below(kind)
                if entry.is_file():  # the old layout
                    yield entry

    def installed(self, build_id: str) -> Iterator[TreeFile]:
        """Where distributions put debug files."""
        for spelling in _spellings(build_id):
            yield from self.at(f"{SYSTEM_DEBUG}/{_build_id_path(spelling)}.debug")

    def searched(self, build_id: str, likely_name: str) -> Candidates:
        for index in (*self._bundle_index, *self._indexes):
            yield from index.with_build_id(build_id, likely_name)
            yield Attempt(index.tree.place(""), None)

    def served(self, build_id: str, kind: "Kind") -> Candidates:
        """From debuginfod. Taking the next candidate may start a download."""
        if not self.uses_debuginfod:
            return
        for spelling in _spellings(build_id):
            for outcome in self._debuginfod.fetch(spelling, kind):
                yield TreeFile(HOST, outcome) if isinstance(outcome, str) else Attempt(*outcome.args)

    @cached_property
    def _debuginfod(self) -> "Debuginfod":
        from pydwfl.binaries.files.debuginfod import Debuginfod

        return Debuginfod(lambda note: self.notes.setdefault(note, None))


def usr_merged(path: str) -> list[str]:
    """The path, and its twin if /lib and /usr/lib may be one folder."""
    if path.startswith(SYSTEM_DEBUG):
        return [path]
    if f"{path}/".startswith(_MERGED_INTO_USR):
        return [path, "/usr" + path]
    twin = path.removeprefix("/usr")
    return [path, twin] if f"{twin}/".startswith(_MERGED_INTO_USR) else [path]


def _spellings(build_id: str) -> list[str]:
    """As recorded; as perf cuts it; and as it was before any padding, for the usual 16 or 8 bytes."""
    if len(build_id) < 4 or build_id.strip("0123456789abcdef"):
        return []
    unpadded = [build_id[:digits] for digits in (32, 16) if not build_id[digits:].strip("0")]
    return list(dict.fromkeys([build_id, build_id[:40], *unpadded]))


def _build_id_path(build_id: str) -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}"


def _is_live_root(folder: str) -> bool:
    return folder == "/" or folder.startswith("/proc/")


def _is_absent(path: str) -> bool:
    return "\0" not in path and not os.path.lexists(path)


def _open_tree(option: str, path: str) -> Tree:
    try:
        is_folder = stat.S_ISDIR(os.stat(path).st_mode)
    except (OSError, ValueError) as error:
        raise InputError(f"{option} {FileProblem.of(path, error)}") from None
    if is_folder:
        return Folder(path)
    from pydwfl.binaries.files.tarball import Archive

    try:
        return Archive(path)
    except InputError as error:
        raise InputError(f"{option} {error}") from None
