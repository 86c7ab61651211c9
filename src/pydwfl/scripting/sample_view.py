"""A recording read one sample at a time, with the tasks and the kernel as they are at that sample."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from pydwfl.binaries.files.finder import FileRequest
from pydwfl.binaries.jit.functions import jit_location
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.bindings import GLOBAL, LOCAL, WEAK, bindings
from pydwfl.binaries.symbols.demangle import is_mangled
from pydwfl.binaries.symbols.dwarf import Dwarf, open_dwarf
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.model import Location, decode_text, path_text
from pydwfl.native.untyped import ffi, lib
from pydwfl.perf.batcher import Batcher
from pydwfl.tables import Memo
from pydwfl.unwind.modules import CodeModule, FileModule, is_anonymous

_KALLSYMS_BINDINGS = {"T": GLOBAL, "W": WEAK}


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    wanted: FileRequest


class Extent(NamedTuple):
    """What a symbol table says of a function besides its name."""

    size: int
    binding: int


RawSample: TypeAlias = tuple[int, list[int], list[int], bytes]
"""A sample's thread context number, the site numbers and PCs of its frames, and its record."""


class SampleView:
    """Its answers hold for the sample given last."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self._walker, self._kernel, self._tasks = batcher.walker, batcher.kernel, batcher.tasks
        self.native, self.threads = batcher.native, batcher.threads
        self.native.every_record = True
        self.sites = self._walker.sites
        self._frames, self._record = self._walker.native.frames, self.native.record
        self._namer = namer = self._walker.namer
        self._plain_namer = Namer(
            demangle=namer.demangle, inline=False, parameters=namer.parameters, like_perf=namer.like_perf
        )
        self._line_namer = Namer(inline=False, lines=True)
        self._bindings = Memo(bindings)
        self._dwarfs: dict[Binary, Dwarf | None] = {}

    def leave_out_source(self) -> None:
        """Spares reading DWARF for frames that are shown without it."""
        self._namer.inline = self._namer.lines = False

    def samples(self) -> Iterator[RawSample | None]:
        """None comes where mappings may have changed."""
        return self._batcher.run(self._hand_over)

    def _hand_over(self) -> tuple[RawSample]:
        # A Batch for each sample would cost more than all else that a script is given.
        native, frames, record = self.native, self._frames, self._record
        count = frames.count
        native.row_count = frames.count = 0
        self.sites.name_all()
        sites, pcs = (ffi.unpack(frames.sites, count), ffi.unpack(frames.pcs, count)) if count else ([], [])
        return ((native.thread.number, sites, pcs, ffi.buffer(record.data, record.size)[:]),)

    def mapping(self, pid: int, address: int) -> Mapping | None:
        """The process's executable mapping at an address."""
        mappings = self._tasks.mappings(pid)
        found = lib.pd_space_find(mappings.native, address)
        if not found:
            return None
        return Mapping(found.start, found.end, found.offset, mappings.sources.in_order[found.source])

    def kernel_range(self, address: int) -> tuple[int, int]:
        return self._kernel.range_at(address)

    def locate(self, pid: int, address: int, with_line: bool = False) -> Location:
        """Names an address that is no frame, such as the end of a branch."""
        mapping = self.mapping(pid, address)
        if mapping is None:
            start, end = self._kernel.range_at(address)
            is_kernels = start <= address < end
            return self._kernel.locate([address])[0] if is_kernels else Location(None, None, address)
        start, end, offset, wanted = mapping
        path = path_text(wanted.path)
        if is_anonymous(wanted):
            generated = self._tasks.mappings(pid).generated
            if function := generated and generated.at(address):
                return jit_location(function, address, self._namer)
        elif binary := self._walker.finder.find(wanted, list(self._batcher.arches)).binary:
            bias = binary.load_bias(start, end, offset)
            if bias is not None:
                namer = self._line_namer if with_line else self._plain_namer
                return namer.locate(binary, path, [(address - bias) % (1 << 64)])[0]
        return Location(path, wanted.build_id, address - start + offset)

    def extent(self, pid: int, site: int) -> Extent:
        """Of the function at a site that has a name."""
        location, module = self._site(site)
        if location.kernel:
            return self._kernel_extent(location)
        if isinstance(module, FileModule):
            return self._file_extent(module.binary, location)
        generated = self._tasks.mappings(pid).generated
        function = generated and generated.at(location.file_offset)
        return Extent(function.size if function else 0, GLOBAL)

    def source_name(self, site: int) -> str | None:
        """What DWARF calls the physical function at a site, unless its symbol is mangled and says more."""
        location, module = self._site(site)
        if not isinstance(module, FileModule) or is_mangled(location.symbol or ""):
            return None
        if module.binary not in self._dwarfs:
            self._dwarfs[module.binary] = open_dwarf(module.binary, location.module or "")
        dwarf = self._dwarfs[module.binary]
        name = dwarf and lib.pd_source_name(dwarf.handle, location.address)
        return self._namer.function_name(decode_text(ffi.string(name))) if name else None

    def _site(self, site: int) -> tuple[Location, CodeModule]:
        return self.sites.locations[site], self.sites.modules[self.sites.native.sites[site].module]

    def _file_extent(self, binary: Binary, location: Location) -> Extent:
        symbol = binary.symbols.at(location.address or 0)
        assert symbol is not None
        return Extent(symbol.size, self._bindings[binary].get(symbol.start, GLOBAL))

    def _kernel_extent(self, location: Location) -> Extent:
        if location.address is not None and (vmlinux := self._kernel.vmlinux):
            return self._file_extent(vmlinux, location)
        size, letter = self._kernel.listing(location)
        return Extent(size, _KALLSYMS_BINDINGS.get(letter, LOCAL))
