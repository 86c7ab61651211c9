"""What `pydwfl archive` packs beside a recording: a build-id cache of perf's, and a manifest.

The manifest says what ids cannot: which file stood for each mapping on the machine that made the bundle.
"""

import json
from typing import Any, TypeAlias

from pydwfl.binaries.files.trees import Tree, TreeFile
from pydwfl.errors import InputError

MANIFEST = "pydwfl.json"
FORMAT = 1
_LARGEST_MANIFEST = 256 << 20

RequestKey: TypeAlias = tuple[str, str | None, int, int]
"""The path, build id, inode and generation of a FileRequest."""


class Bundle:
    """Without a manifest, as from `perf archive --all`, it is only a cache."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        manifest = TreeFile(tree, f"/{MANIFEST}")
        try:
            text = b"{}"
            if manifest.is_file():
                with manifest.open() as file:
                    text = file.read(_LARGEST_MANIFEST)
            self._take(json.loads(text))
        except (AttributeError, KeyError, OSError, OverflowError, RecursionError, TypeError, ValueError):
            raise InputError(f"{manifest.place} is damaged; copy or make the archive again") from None

    def _take(self, manifest: Any) -> None:
        if manifest.get("format", FORMAT) != FORMAT:
            raise InputError(f"{self.tree.place(MANIFEST)} is from a later pydwfl; upgrade this one")
        self.fingerprint = manifest.get("recording")
        """Of the recording that the manifest is about."""
        self.vdso_build_id = str(manifest.get("vdso") or "")
        self.kallsyms = [(self._file(member), bool(flag)) for member, flag in manifest.get("kallsyms", ())]
        """Each list, and whether it is known to be of the recorded boot."""
        self.vmlinux = self._file(manifest["vmlinux"]) if manifest.get("vmlinux") else None
        self.files: dict[RequestKey, list[TreeFile]] = {}
        self.refusals: dict[RequestKey, str] = {}
        """Why that machine's own file was not the one that ran."""
        for entry in manifest.get("files", ()):
            key = entry["path"], entry["build_id"], entry["inode"], entry["generation"]
            if "member" in entry:
                self.files.setdefault(key, []).append(self._file(entry["member"]))
            else:
                self.refusals[key] = str(entry["refusal"])

    def _file(self, member: str) -> TreeFile:
        return TreeFile(self.tree, "/" + member)
