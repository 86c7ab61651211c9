"""Finds the symbols of a recorded kernel, and checks that they are that kernel's."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BufferedReader
from itertools import islice
from typing import TYPE_CHECKING

from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.files.trees import HOST, TreeFile
from pydwfl.binaries.kernel import PAGE_SIZE, running
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.compression import decompressed
from pydwfl.elf.file import MAGIC, FileProblem, same_build_id
from pydwfl.errors import InputError
from pydwfl.tables import cached_property

if TYPE_CHECKING:
    from pydwfl.binaries.kernel.kallsyms import Kallsyms
    from pydwfl.binaries.kernel.module import ModuleFile

_LARGEST_KALLSYMS = 256 << 20
_KALLSYMS_PIECE = 16 << 20  # most fit in one; a read first reserves room for all that it may return
# An image that seems larger was recorded by a perf that did not know where it ends.
_LARGEST_IMAGE = 256 << 20
_VMLINUX_PATHS = (
    "/usr/lib/debug/boot/vmlinux-{}",
    "/usr/lib/debug/lib/modules/{}/vmlinux",
    "/lib/modules/{}/build/vmlinux",
    "/boot/vmlinux-{}",
)


class KernelImage:
    """The kernel proper, as the recording describes it."""

    def __init__(
        self,
        start: int = 0,
        end: int = 0,
        anchor: str = "_text",
        anchor_address: int = 0,
        build_id: str | None = None,
    ) -> None:
        self.start, self.end, self.anchor = start, end, anchor
        self.anchor_address = anchor_address
        """Where that symbol was at run time; 0 if perf was not allowed to see."""
        self.build_id = build_id


class MatchedKallsyms:
    def __init__(self, kallsyms: "Kallsyms", slide: int, same_boot: bool = False) -> None:
        self.kallsyms, self.same_boot = kallsyms, same_boot
        self.slide = slide
        """Run-time address minus listed address, in the image."""

    def is_cut_off_before(self, address: int) -> bool:
        return address - self.slide > self.kallsyms.last_address and not self.kallsyms.address_of("_etext")


class Vmlinux:
    def __init__(self, binary: Binary, slide: int) -> None:
        self.binary, self.slide = binary, slide


class KernelSources:
    """Each source is read at most once, and only when those before it did not serve."""

    def __init__(
        self,
        finder: Finder,
        kallsyms: Path | None,
        vmlinux: Path | None,
        recorded_kallsyms: Path | None,
        release: str | None,
        is_running: Callable[[], bool],
    ) -> None:
        self.image = KernelImage()
        self.remarks: dict[str, None] = {}
        """What the user should know of the files that they named."""
        self.obstacles: dict[str, None] = {}
        """Why the sources that we sought ourselves did not serve."""
        self._finder = finder
        self._release = release
        self._is_running = is_running
        self._may_be_running = False
        self._best: MatchedKallsyms | None = None
        self._given_vmlinux = None if vmlinux is None else finder.open_file(os.fspath(vmlinux))
        if kallsyms is not None:
            _check_readable(os.fspath(kallsyms))
        self._copies = [
            self._once(partial(self._copy, open_file, os.fspath(path)), self.remarks)
            for open_file, path in ((_open_file_or_pipe, kallsyms), (HOST.open, recorded_kallsyms))
            if path is not None
        ]
        if bundle := finder.search_path.bundle:
            self._copies += [
                self._once(partial(self._bundled, *one), self.obstacles) for one in bundle.kallsyms
            ]
            if vmlinux is None and bundle.vmlinux:
                self._given_vmlinux = finder.open_file(bundle.vmlinux.path, bundle.tree)
        self.module_binaries: dict[Binary, str] = {}
        """The modules' files that were found, with their recorded paths."""
        self._module_files: dict[str, ModuleFile | None] = {}
        self._cached = self._once(self._from_cache, self.obstacles)
        self._running_image = self._once(partial(self._running, with_modules=False), self.obstacles)
        self._running_whole = self._once(partial(self._running, with_modules=True), self.obstacles)

    def listings(self, *, with_modules: bool) -> Iterator[MatchedKallsyms]:
        """The symbol lists of the recorded kernel, best first."""
        yield from filter(None, (load() for load in (*self._copies, self._cached)))
        own = self._running_whole if with_modules else self._running_image
        # A killed recording shows that it is this host's only once it has mapped a file.
        self._may_be_running = self._may_be_running or self._check_running()
        if self._may_be_running and (listing := own()):
            yield listing

    def image_listing(self) -> MatchedKallsyms | None:
        """The best of `listings` for the image."""
        self._best = self._best or next(self.listings(with_modules=False), None)
        return self._best

    @cached_property
    def given_vmlinux(self) -> Vmlinux | None:
        return self._checked_vmlinux(self._given_vmlinux, self.remarks) if self._given_vmlinux else None

    @cached_property
    def found_vmlinux(self) -> Vmlinux | None:
        if not self.image.build_id or not self.image.anchor_address:
            return None
        paths = [path.format(self._release) for path in _VMLINUX_PATHS if self._release]
        binary = self._finder.find_symbol_file(self.image.build_id, paths)
        return self._checked_vmlinux(binary, self.obstacles) if binary else None

    def module_file(self, path: str, build_id: str) -> "ModuleFile | None":
        from pydwfl.binaries.kernel.module import ModuleFile

        if build_id not in self._module_files:
            binary = self._finder.find_symbol_file(build_id, [path] if path.startswith("/") else [])
            self._module_files[build_id] = ModuleFile(binary.elf) if binary else None
            self.module_binaries |= {binary: path} if binary else {}
        return self._module_files[build_id]

    @staticmethod
    def _once(
        load: Callable[[], MatchedKallsyms | None], problems: dict[str, None]
    ) -> Callable[[], MatchedKallsyms | None]:
        @cache
        def attempt() -> MatchedKallsyms | None:
            try:
                return load()
            except InputError as error:
                problems[f"{error}."] = None
                return None

        return attempt

    def _copy(self, open_file: Callable[[str], BufferedReader], path: str) -> MatchedKallsyms:
        kallsyms = _read_kallsyms(partial(open_file, path), path)
        self._check_layout(kallsyms.name, kallsyms.address_of)
        slide = self._slide(kallsyms.name, kallsyms.address_of)
        return MatchedKallsyms(kallsyms, slide, same_boot=slide == 0)

    def _bundled(self, file: TreeFile, same_boot: bool) -> MatchedKallsyms:
        """It was checked when the bundle was made."""
        kallsyms = _read_kallsyms(file.open, file.place)
        return MatchedKallsyms(kallsyms, self._slide(kallsyms.name, kallsyms.address_of), same_boot)

    def _from_cache(self) -> MatchedKallsyms | None:
        # The cache keeps the list of whichever boot came first, so it is useless without the anchor.
        if self.image.build_id and self.image.anchor_address:
            for file in self._finder.search_path.cached(self.image.build_id, "kallsyms"):
                try:
                    kallsyms = _read_kallsyms(file.open, file.place)
                    return MatchedKallsyms(kallsyms, self._slide(file.place, kallsyms.address_of))
                except InputError:
                    continue
        return None

    @cached_property
    def _running_id(self) -> str | None:
        return running.build_id()

    def _check_running(self) -> bool:
        if self.image.build_id and self._running_id:
            return same_build_id(self.image.build_id, self._running_id)
        return self._is_running()

    def _running(self, *, with_modules: bool) -> MatchedKallsyms | None:
        recorded_id, running_id = self.image.build_id, self._running_id
        kallsyms = _parsed(running.kallsyms(with_modules=with_modules), running.KALLSYMS)
        slide = self._slide(kallsyms.name, kallsyms.address_of)
        # Names alone do not rule out a kernel that was rebuilt and booted since.
        return MatchedKallsyms(kallsyms, slide) if slide == 0 or (recorded_id and running_id) else None

    def _checked_vmlinux(self, binary: Binary, problems: dict[str, None]) -> Vmlinux | None:
        elf, recorded_id = binary.elf, self.image.build_id
        address_of = binary.full_table.value_of if binary.full_table else lambda _: None
        try:
            if not recorded_id or not elf.build_id:
                self._check_layout(elf.name, address_of)
            elif not same_build_id(recorded_id, elf.build_id):
                raise InputError(
                    f"{elf.name}: not the recorded kernel (its build id is {elf.build_id}, not {recorded_id})"
                )
            if address_of(self.image.anchor) is None:
                raise InputError(f"{elf.name}: not a vmlinux with symbols (it has no {self.image.anchor})")
            return Vmlinux(binary, self._slide(elf.name, address_of))
        except InputError as error:
            problems[f"{error}."] = None
            return None

    def _slide(self, name: str, address_of: Callable[[str], int | None]) -> int:
        listed = address_of(self.image.anchor)
        if self.image.anchor_address and listed:
            return self.image.anchor_address - listed
        remark = (
            f"Kernel names from {name} hold only if the kernel was at the same address when recorded: "
            f"{'the recording' if listed else 'that file'} does not say where {self.image.anchor} is."
        )
        self.remarks[remark] = None
        return 0

    def _check_layout(self, name: str, address_of: Callable[[str], int | None]) -> None:
        """Without a build id, the image's size and its place within a page tell kernels apart."""
        image, anchor = self.image, address_of(self.image.anchor)
        if not image.anchor_address or not anchor:
            return
        size = image.end - image.anchor_address
        # Which of these ends the mapping depends on the version of perf.
        sizes = [end - anchor for end in map(address_of, ("_etext", "_edata", "_end")) if end]
        differs = sizes and 0 < size <= _LARGEST_IMAGE and size not in sizes
        if differs or (image.anchor_address - anchor) % PAGE_SIZE:
            raise InputError(f"{name}: not the recorded kernel's (its image has another size or layout)")


def _check_readable(path: str) -> None:
    """Without opening it: it may be a pipe, as in `--kallsyms <(ssh board cat /proc/kallsyms)`."""
    if not os.path.exists(path) or os.path.isdir(path) or not os.access(path, os.R_OK):
        problem = "not a readable file" if os.path.exists(path) else "no such file"
        raise InputError(
            f"{path}: {problem}; --kallsyms takes a copy of the recorded machine's /proc/kallsyms"
        )


def _open_file_or_pipe(path: str) -> BufferedReader:
    return open(path, "rb")


def _read_kallsyms(open_file: Callable[[], BufferedReader], name: str) -> "Kallsyms":
    try:
        with open_file() as file, decompressed(file, name) as plain:
            if file.peek().startswith(MAGIC):
                raise InputError(f"{name}: an ELF file, not a copy of /proc/kallsyms; pass it as --vmlinux")
            pieces = iter(partial(plain.read, _KALLSYMS_PIECE), b"")
            text = b"".join(islice(pieces, _LARGEST_KALLSYMS // _KALLSYMS_PIECE + 1))
    except OSError as error:
        raise FileProblem.of(name, error) from None
    if len(text) > _LARGEST_KALLSYMS:
        raise InputError(
            f"{name}: too large for a copy of /proc/kallsyms (over {_LARGEST_KALLSYMS >> 20} MB)"
        )
    return _parsed(text, name)


def _parsed(text: bytes, name: str) -> "Kallsyms":
    from pydwfl.binaries.kernel.kallsyms import Kallsyms

    return Kallsyms(text, name)
