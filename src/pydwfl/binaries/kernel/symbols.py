"""Names addresses in the kernel: its image, its modules and the code that it generates."""

import os
import re
from bisect import bisect_right, insort
from collections.abc import Callable
from itertools import compress, count
from operator import not_
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.binaries.files.finder import Finder, Path
from pydwfl.binaries.kernel import PAGE_SIZE
from pydwfl.binaries.kernel.sources import KernelImage, KernelSources, MatchedKallsyms, Vmlinux
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.model import LAST_ADDRESS, Location
from pydwfl.native.unwind.space import Space

if TYPE_CHECKING:
    from pydwfl.binaries.kernel.kallsyms import KernelSymbol

KERNEL_IMAGE = "[kernel.kallsyms]"

# The names that Linux gives its entry code for interrupts and exceptions, on any CPU, and retpolines, which
# put their target on the stack. Matching an ordinary function too does no harm, unless it never returns.
_TRAP_ENTRY = (
    r"^(asm_|xen_asm_|el1|handle_(v?int|tlb|sys$)|except_vec|ret_from_|restore_regs|retint_|error_)"
    r"|interrupt|irq|exception|indirect_thunk|nmi$|(fault|handler|_svc|_common|_common_virt)$"
)


class _Extent:
    """A module, or one generated function."""

    def __init__(self, start: int, end: int, name: str, build_id: str | None = None) -> None:
        self.start, self.end, self.name, self.build_id = start, end, name, build_id


class _ModuleTable:
    """Modules by address. Of two that overlap, the later start wins: a module's size includes far data."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._by_start: dict[int, _Extent] = {}

    def add(self, extent: _Extent) -> None:
        if extent.start not in self._by_start:
            insort(self._starts, extent.start)
        self._by_start[extent.start] = extent

    def at(self, address: int) -> _Extent | None:
        index = bisect_right(self._starts, address)
        extent = self._by_start[self._starts[index - 1]] if index else None
        return extent if extent and address < extent.end else None


class KernelFindings(NamedTuple):
    remarks: list[str]
    obstacles: list[str]
    image_lacks_names: bool
    nameless_modules: list[str]

    def notes(self) -> list[str]:
        """Why names are lacking, and what to do about it."""
        notes = list(self.remarks)
        if self.image_lacks_names:
            notes += self.obstacles
            notes.append(
                "Kernel frames have no names: run `sudo cat /proc/kallsyms > kallsyms` on the recorded "
                "machine and pass that file as --kallsyms, or pass its kernel as --vmlinux."
            )
        elif self.nameless_modules:
            notes.append(
                f"Frames in the kernel modules {', '.join(sorted(self.nameless_modules))} have no names: "
                "pass as --kallsyms a copy of /proc/kallsyms made during the same boot as the recording."
            )
        return notes


class KernelSymbols:
    """One recording's kernel. No symbols are read until an address is asked for."""

    def __init__(
        self,
        finder: Finder,
        namer: Namer,
        *,
        kallsyms: Path | None = None,
        vmlinux: Path | None = None,
        release: str | None = None,
        recorded_kallsyms: Path | None = None,
        is_running: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_running` says whether the recording was made under the kernel that this host runs."""
        self._namer = namer
        self._sources = KernelSources(finder, kallsyms, vmlinux, recorded_kallsyms, release, is_running)
        self._modules = _ModuleTable()
        self._generated = Space()  # a range stays once its function is gone, to keep kallsyms from naming it
        self._functions: dict[int, _Extent] = {}  # by the keys of those ranges
        self._keys = count()
        self._image_lacks_names = False
        self._nameless_modules: set[str] = set()

    def map(self, start: int, end: int, offset: int, path: str, build_id: str | None) -> None:
        """Takes a kernel-mode MMAP record."""
        if path.startswith(KERNEL_IMAGE):
            anchor = path.removeprefix(KERNEL_IMAGE) or "_text"
            self._sources.image = KernelImage(start, end, anchor, offset, build_id)
        else:
            self._modules.add(_Extent(start, end, path, build_id))

    def add_symbol(self, address: int, size: int, name: str) -> None:
        """Takes a KSYMBOL record: a BPF program or a trampoline."""
        end, key = min(address + size, LAST_ADDRESS), next(self._keys)
        self._generated.map(address, end, 0, key)
        self._functions[key] = _Extent(address, end, name)

    def remove_symbol(self, address: int, size: int) -> None:
        """Takes a KSYMBOL record that unregisters one."""
        if found := self._generated.find(address):
            self._functions.pop(found.key, None)
        self._generated.map(address, min(address + size, LAST_ADDRESS), 0, next(self._keys))

    def takes_traps(self, address: int) -> bool:
        """Whether the frame above one at this address may have been stopped anywhere, without a call."""
        return re.search(_TRAP_ENTRY, self.locate([address])[0].symbol or "") is not None

    def locate(self, addresses: list[int]) -> list[Location]:
        """A Location for each run-time address."""
        outside = list(map(self._outside_image, addresses))
        in_image = list(compress(addresses, map(not_, outside)))
        found = iter(self._in_image(in_image) if in_image else ())
        return [location or next(found) for location in outside]

    def range_at(self, address: int) -> tuple[int, int]:
        """Where the generated function or module at an address starts and ends, or else the image."""
        extent = self._function_at(address) or self._modules.at(address) or self._sources.image
        return extent.start, extent.end

    @property
    def sources(self) -> KernelSources:
        return self._sources

    @property
    def vmlinux(self) -> Binary | None:
        vmlinux = self._sources.given_vmlinux or self._sources.found_vmlinux
        return vmlinux.binary if vmlinux else None

    def listing(self, location: Location) -> tuple[int, str]:
        """The size and type letter of a function that `locate` named, as kallsyms has or would have them."""
        address, image = location.file_offset, self._sources.image
        start, end = address - (location.offset or 0), self.range_at(address)[1]
        is_in_image = image.start <= address < image.end
        for matched in self._sources.listings(with_modules=not is_in_image):
            kallsyms, listed = matched.kallsyms, start - matched.slide * is_in_image
            symbol = kallsyms.function_at(listed)
            if symbol and symbol.name == location.symbol:
                size, letter = kallsyms.listing_at(listed)
                return size or end - start, letter
        return max(end, address + 1) - start, "T"

    @property
    def findings(self) -> KernelFindings:
        sources, modules = self._sources, list(self._nameless_modules)
        return KernelFindings(
            list(sources.remarks), list(sources.obstacles), self._image_lacks_names, modules
        )

    def _function_at(self, address: int) -> _Extent | None:
        found = self._generated.find(address)
        return self._functions.get(found.key) if found else None

    def _outside_image(self, address: int) -> Location | None:
        is_generated = address in self._generated
        if is_generated and (function := self._function_at(address)):
            name = function.name
            return Location(name, None, address, None, name, name, address - function.start, kernel=True)
        image, module = self._sources.image, self._modules.at(address)
        # Old versions of perf stretch the last module, or the image, over whatever follows.
        if module is None or module.start < image.start <= address < image.end:
            return _location(None, None, address, None) if is_generated else None
        return _location(module.name, module.build_id, address, self._in_module(module, address))

    def _in_module(self, extent: _Extent, address: int) -> "KernelSymbol | None":
        module = _module_name(extent.name)
        for matched in self._sources.listings(with_modules=True):
            # A module loaded anew moves by whole pages, and may overlap its old place.
            latest_start = extent.end if matched.same_boot else extent.start + PAGE_SIZE
            if matched.kallsyms.has_module_in(module, extent.start, latest_start):
                symbol = matched.kallsyms.function_at(address)
                return symbol if symbol and symbol.module == module else None
        if extent.build_id and (file := self._sources.module_file(extent.name, extent.build_id)):
            return file.function_at(address, extent.start)
        self._nameless_modules.add(module)
        return None

    def _in_image(self, addresses: list[int]) -> list[Location]:
        sources = self._sources
        if vmlinux := sources.given_vmlinux:
            return self._from_vmlinux(vmlinux, addresses)
        matched = sources.image_listing()
        # A vmlinux is far slower to find and read, so it must have something to add.
        if (matched is None or self._namer.lines) and (vmlinux := sources.found_vmlinux):
            return self._from_vmlinux(vmlinux, addresses)
        self._image_lacks_names = matched is None
        return [self._from_kallsyms(matched, address) for address in addresses]

    def _from_vmlinux(self, vmlinux: Vmlinux, addresses: list[int]) -> list[Location]:
        in_file = [(address - vmlinux.slide) % (1 << 64) for address in addresses]
        locations = self._namer.locate(vmlinux.binary, KERNEL_IMAGE, in_file)
        return [
            location._replace(file_offset=address, kernel=True)
            if location.function
            else self._from_kallsyms(self._sources.image_listing(), address)
            for address, location in zip(addresses, locations, strict=True)
        ]

    def _from_kallsyms(self, matched: MatchedKallsyms | None, address: int) -> Location:
        image = self._sources.image
        symbol = matched.kallsyms.function_at(address - matched.slide) if matched else None
        if matched and symbol and symbol.module is None:
            return _location(KERNEL_IMAGE, image.build_id, address, symbol, matched.slide)
        if matched and symbol and matched.same_boot:  # a module that the recording does not mention
            return _location(symbol.module, None, address, symbol)
        if matched and matched.is_cut_off_before(address):
            remark = f"{matched.kallsyms.name}: cut off before the end of the kernel's code."
            self._sources.remarks[remark] = None
        if image.start <= address < image.end or not image.start:
            return _location(KERNEL_IMAGE, image.build_id, address, None)
        return _location(None, None, address, None)


def _location(
    module: str | None, build_id: str | None, address: int, symbol: "KernelSymbol | None", slide: int = 0
) -> Location:
    if symbol is None:
        return Location(module, build_id, address, kernel=True)
    offset = address - slide - symbol.start
    return Location(module, build_id, address, None, symbol.name, symbol.name, offset, True)


def _module_name(path: str) -> str:
    """As kallsyms has it: "[nf_tables]" for ".../nf-tables.ko.xz"."""
    name = os.path.basename(path).strip("[]").partition(".ko")[0]
    return f"[{name.replace('-', '_')}]"
