"""An index of a tree's files, by name and by build id."""

import os
from collections import defaultdict
from collections.abc import Iterator

from pydwfl.binaries.files.trees import Tree, TreeFile
from pydwfl.elf.file import FileProblem, build_id_key
from pydwfl.tables import cached_property


class SearchIndex:
    """The tree is listed when first needed; its files are opened only if no name leads to the id."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def refresh(self) -> None:
        """Has the tree listed again, if it has changed."""
        if self.tree.has_other_paths():
            vars(self).pop("_by_name", None)
            vars(self).pop("_by_build_id", None)

    def named(self, name: str) -> list[TreeFile]:
        return self._by_name.get(name, [])

    def with_build_id(self, build_id: str, likely_name: str) -> Iterator[TreeFile]:
        """The files that bear the likely name, whatever their id; then those that have the id."""
        yield from self.named(likely_name)
        yield from self._by_build_id.get(build_id_key(build_id), [])

    @cached_property
    def _by_name(self) -> dict[str, list[TreeFile]]:
        files = defaultdict(list)
        for path in self.tree.paths():
            files[os.path.basename(path)].append(TreeFile(self.tree, path))
        return files

    @cached_property
    def _by_build_id(self) -> dict[str, list[TreeFile]]:
        files = defaultdict(list)
        for namesakes in self._by_name.values():
            for file in namesakes:
                try:
                    if build_id := file.open_elf().build_id:
                        files[build_id_key(build_id)].append(file)
                except FileProblem:
                    continue
        return files
