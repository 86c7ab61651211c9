"""A recording and all that its stacks need, as one tarball in the layout of `perf archive`.

perf.data                 a folder, for `perf record --threads`
PATH/ID/elf, debug        each binary, and its debug file; likewise [vdso] and [kernel.kallsyms]
PATH/ID/NAME.dwo          its split DWARF; or elf.dwp
.build-id/ab/cdef         a link to each of those folders
symfs/PATH                links by recorded path, for perf to find the files that it has no id for
perf-PID.map, jit-PID.dump
pydwfl.json               the manifest
"""

import json
import os
import posixpath
import tarfile
import time
from contextlib import AbstractContextManager, nullcontext
from io import BytesIO
from typing import IO, Any, BinaryIO

from pydwfl.binaries.files.bundle import FORMAT, MANIFEST
from pydwfl.binaries.files.finder import Finder
from pydwfl.binaries.files.lookup import DELETED, IN_ZIP, OVERWRITTEN, FileRequest
from pydwfl.binaries.files.trees import HOST, TreeFile
from pydwfl.binaries.kernel.symbols import KERNEL_IMAGE
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.dwarf import split_files
from pydwfl.compression import zstd_module
from pydwfl.elf.file import file_version
from pydwfl.errors import InputError
from pydwfl.native.unwind.sites import KERNEL_MODULE
from pydwfl.perf.bundled import RECORDING
from pydwfl.perf.recording import Recording
from pydwfl.unwind.modules import AbsentModule, FileModule

_SYMFS = "symfs"
_RESERVED = (RECORDING, MANIFEST, _SYMFS, ".build-id", ".debug")
_TAR_MODES = {".tar": "w|", ".gz": "w|gz", ".tgz": "w|gz", ".bz2": "w|bz2", ".xz": "w|xz"}
_COPY_SIZE = 1 << 20


def write_archive(recording: Recording, out: BinaryIO, suffix: str) -> list[str]:
    """Reads the recording, which must keep its bytes. Gives the places of the files that were packed."""
    system = recording.batcher.system
    used_jit_files = system.jit.search_path.used = set[str]()
    fingerprint = recording.stream.fingerprint  # as a reader sees it, before any sample
    recording.profile()
    mode: Any = _TAR_MODES.get(suffix)
    with (
        nullcontext(out) if mode else _zstd_writer(out) as packed,
        tarfile.open(fileobj=packed, mode=mode or "w|", format=tarfile.GNU_FORMAT, bufsize=_COPY_SIZE) as tar,
    ):
        packer = _Packer(tar, recording.batcher.walker.finder)
        packer.manifest["recording"] = fingerprint
        packer.add_recording(recording)
        packer.add_modules(recording)
        packer.add_kernel(recording)
        for path in sorted(used_jit_files):
            if file := next(filter(TreeFile.is_file, system.jit.search_path.of(path)), None):
                packer.add_file(os.path.basename(path), file)
        packer.add(MANIFEST, BytesIO(json.dumps(packer.manifest, indent=1).encode()))
    return packer.places


def _zstd_writer(out: BinaryIO) -> AbstractContextManager[IO[bytes]]:
    zstd = zstd_module()
    writer: IO[bytes] = zstd.ZstdFile(out, "w", options={zstd.CompressionParameter.checksum_flag: 1})
    return writer


class _Packer:
    def __init__(self, tar: tarfile.TarFile, finder: Finder) -> None:
        self._tar = tar
        self._finder = finder
        self._time = int(time.time())
        self._names: set[str] = set()
        self._members: dict[Binary | TreeFile, str] = {}
        self.places: list[str] = []
        self.manifest: dict[str, Any] = {"format": FORMAT, "files": []}

    def add_recording(self, recording: Recording) -> None:
        stream = recording.stream
        self.add(f"{RECORDING}/data" if stream.parts else RECORDING, stream.main_file, mode=0o600)
        for number, path in enumerate(stream.parts):
            with HOST.open(path) as part:
                self.add(f"{RECORDING}/data.{number}", part, mode=0o600)
        stream.require_intact()

    def add_modules(self, recording: Recording) -> None:
        for module in recording.batcher.walker.sites.modules:
            if isinstance(module, FileModule) and (request := module.file_request):
                self._list(request, member=self._add_mapped(request, module))
            elif isinstance(module, AbsentModule) and module.file_request and module.lookup.mismatched:
                problems = (attempt.problem for attempt in module.lookup.tried if attempt.problem)
                self._list(module.file_request, refusal=next(problems, "another build"))
        # A recording of perf 7.2 has no id for the vDSO, so only the kernel that made it can tell.
        for request in recording.batcher.system.tasks.file_requests:
            if request.path == "[vdso]" and (binary := self._finder.find(request, ()).binary):
                self._add_binary(binary, request.path, "vdso")
                if request.build_id not in recording.stream.build_ids.values():
                    self.manifest["vdso"] = request.build_id
                elif request.build_id == recording.stream.build_ids.get(request.path):
                    self.manifest.setdefault("vdso", request.build_id)

    def add_kernel(self, recording: Recording) -> None:
        if KERNEL_MODULE not in recording.batcher.walker.sites.columns(0)[0]:
            return
        sources = recording.batcher.system.kernel.sources
        folder = self._folder(KERNEL_IMAGE, sources.image.build_id)
        texts: dict[bytes, bool] = {}
        for listing in sources.listings(with_modules=True):
            texts.setdefault(listing.kallsyms.text, listing.same_boot)
        self.manifest["kallsyms"] = []
        for number, (text, same_boot) in enumerate(texts.items()):
            name = f"{folder}/kallsyms{number or ''}"
            self.add(name, BytesIO(text))
            self.manifest["kallsyms"].append((name, same_boot))
        if vmlinux := sources.given_vmlinux or sources.found_vmlinux:
            name = self._add_binary(vmlinux.binary, KERNEL_IMAGE, "elf", folder)
            self.manifest["vmlinux"] = name if sources.given_vmlinux else None
        for binary, path in sources.module_binaries.items():
            self._add_binary(binary, path, "elf")

    def add(self, name: str, file: IO[bytes], mode: int = 0o644) -> None:
        member = self._member(name)
        member.size, member.mode = file.seek(0, os.SEEK_END), mode
        file.seek(0)
        try:
            self._tar.addfile(member, file)
        except OSError as error:
            if error.errno is None:  # tarfile's own, for a file that ends early
                raise InputError(f"{name} shrank while it was being packed; run this again") from None
            raise

    def add_file(self, name: str, file: TreeFile) -> None:
        with file.open() as opened:
            self.add(name, opened)
        self.places.append(file.place)

    def _list(self, request: FileRequest, **outcome: str) -> None:
        fields = dict(zip(("path", "build_id", "inode", "generation"), request.key, strict=True))
        self.manifest["files"].append(fields | outcome)

    def _add_mapped(self, request: FileRequest, module: FileModule) -> str:
        path, source = request.path.removesuffix(DELETED), module.lookup.source
        if source and source.member:  # offsets count from the start of the zip
            path = path.partition(IN_ZIP)[0]
            if source.file not in self._members:
                self._members[source.file] = f"{self._folder(path, None)}/zip"
                self.add_file(self._members[source.file], source.file)
            name = self._members[source.file]
            self._add_debug_files(module.binary, module.name or path, None)
        else:
            name = self._add_binary(module.binary, path, "vdso" if path.startswith("[vdso") else "elf")
        if path.startswith("/"):
            self._link(f"{_SYMFS}/.debug", ".")  # where perf's --symfs has its cache
            self._link(f"{_SYMFS}/{_relative(path)}", name)
        return name

    def _add_binary(self, binary: Binary, path: str, kind: str, folder: str | None = None) -> str:
        if binary not in self._members:
            folder = folder or self._folder(path, binary.elf.build_id)
            self._members[binary] = f"{folder}/{kind}"
            self._add_original(self._members[binary], binary)
            self._add_debug_files(binary, path, folder)
        return self._members[binary]

    def _add_debug_files(self, binary: Binary, path: str, folder: str | None) -> None:
        debug_file, member = binary.debug_file, self._members.get(binary)
        if debug_file and debug_file is not binary:
            # With no id to go by, it is sought beside the binary and under that one's name.
            name = "debug" if binary.elf.build_id else f"{posixpath.basename(_relative(path))}.debug"
            debug_member = f"{folder or self._folder(path, binary.elf.build_id)}/{name}"
            self._add_original(debug_member, debug_file)
            member = member if binary.elf.has_section(".debug_info") else debug_member
        if member:
            self._add_split_files(member, split_files(binary, path))
        if dwz_file := (debug_file or binary).dwz_file:
            self._add_binary(dwz_file, "dwz", "debug")

    def _add_split_files(self, member: str, paths: dict[str, str]) -> None:
        """Beside the member that has the DWARF, where libdw looks once the bundle is unpacked."""
        for name, path in paths.items():
            if name == ".dwp":
                self.add_file(member + name, TreeFile(HOST, path))
            elif name.endswith(".dwo") and {"", ".."}.isdisjoint(name.split("/")):
                self.add_file(posixpath.normpath(f"{posixpath.dirname(member)}/{name}"), TreeFile(HOST, path))

    def _add_original(self, name: str, binary: Binary) -> None:
        """Packs a binary from its file, since our mapping of it has been patched for libdw."""
        elf, file = binary.elf, self._finder.files.origins[binary].file
        if file is None:
            self.add(name, BytesIO(elf.data))
            return
        self.add_file(name, file)
        if elf.status and file.version() != file_version(elf.status):
            raise InputError(f"{file.place} was replaced or {OVERWRITTEN}; run this again")

    def _folder(self, path: str, build_id: str | None) -> str:
        """Adds a folder for one file. Patched copies share a build id, and the first gets the link."""
        folder = f"{_relative(path)}/{build_id or 'no-id'}"
        if folder in self._names:
            folder += f"-{len(self._names)}"
        member = self._member(folder)
        member.type, member.mode = tarfile.DIRTYPE, 0o755
        self._tar.addfile(member)
        if build_id and len(build_id) > 2:
            for spelling in build_id[:40], build_id[:40].ljust(40, "0"):  # older versions of perf pad it
                self._link(f".build-id/{spelling[:2]}/{spelling[2:]}", folder)
        return folder

    def _link(self, name: str, target: str) -> None:
        if name not in self._names:
            member = self._member(name)
            member.type = tarfile.SYMTYPE
            member.linkname = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{name}"))
            self._tar.addfile(member)

    def _member(self, name: str) -> tarfile.TarInfo:
        self._names.add(name)
        member = tarfile.TarInfo(name)
        member.mtime = self._time
        return member


def _relative(path: str) -> str:
    """A recorded path as a member's name, which stays inside the tarball and clear of its own files."""
    parts = [part for part in path.split("/") if part not in ("", ".", "..")] or ["_"]
    return "_" * (parts[0] in _RESERVED) + "/".join(parts)
