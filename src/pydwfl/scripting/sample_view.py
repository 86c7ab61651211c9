"""A recording read one sample at a time, with the tasks and the kernel as they are at that sample."""

from collections.abc import Iterator
from typing import NamedTuple

from pydwfl.binaries.files.finder import FileRequest
from pydwfl.binaries.jit.functions import jit_location
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.bindings import GLOBAL, LOCAL, WEAK, bindings
from pydwfl.binaries.symbols.demangle import is_mangled
from pydwfl.binaries.symbols.dwarf import open_dwarf
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.model import Location, path_text
from pydwfl.native.symbols.dwarf import Dwarf
from pydwfl.perf.batcher import Batcher
from pydwfl.tables import Memo
from pydwfl.unwind.modules import CodeModule, FileModule, is_anonymous

_KALLSYMS_BINDINGS = {"T": GLOBAL, "W": WEAK}


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    request: FileRequest


class SymbolDetails(NamedTuple):
    """What a symbol table says of a function besides its name."""

    size: int
    binding: int


class SampleView:
    """Describes the sample that `samples` has last stopped at."""

    thread: int
    """The number of its context in `threads`."""
    site_numbers: list[int]
    pcs: list[int]
    record: bytes

    def __init__(self, batcher: Batcher) -> None:
        batcher.stop_at_every_record()
        self._batcher, self._loop, self._walker = batcher, batcher.loop, batcher.walker
        self._kernel, self._tasks = batcher.system.kernel, batcher.system.tasks
        self.threads = batcher.threads.in_order
        self.sites = self._walker.sites
        self.parsed = self._loop.sample
        """The fields that C has read from the record."""
        self._namer = namer = self._walker.namer
        self._plain_namer = Namer(
            demangle=namer.demangle, inline=False, parameters=namer.parameters, like_perf=namer.like_perf
        )
        self._line_namer = Namer(inline=False, lines=True)
        self._bindings = Memo(bindings)
        self._dwarfs: dict[Binary, Dwarf | None] = {}

    def leave_out_source(self) -> None:
        """Avoids reading DWARF for frames that are shown without it."""
        self._namer.inline = self._namer.lines = False

    def samples(self) -> Iterator[bool | None]:
        """Yields True at each sample, and None at each other record, which may have changed mappings."""
        return self._batcher.run(self._take_sample)

    def compact(self) -> None:
        """Between samples; see `Batcher.compact`."""
        self._batcher.compact()

    def _take_sample(self) -> tuple[bool]:
        # Making a Batch for each sample would take longer than all the rest of a script's parameters.
        loop = self._loop
        self.sites.name_all()
        self.site_numbers, self.pcs = loop.take_stack()
        self.thread, self.record = loop.native.thread.number, loop.record_bytes()
        return (True,)

    def mapping(self, pid: int, address: int) -> Mapping | None:
        """The process's executable mapping at an address."""
        mappings = self._tasks.mappings(pid)
        found = mappings.space.find(address)
        if not found:
            return None
        return Mapping(found.start, found.end, found.offset, mappings.file_requests.in_order[found.key])

    def kernel_range(self, address: int) -> tuple[int, int]:
        return self._kernel.range_at(address)

    def locate(self, pid: int, address: int, with_line: bool = False) -> Location:
        """Names an address that is not a frame's, such as the end of a branch."""
        mapping = self.mapping(pid, address)
        if mapping is None:
            start, end = self._kernel.range_at(address)
            is_kernels = start <= address < end
            return self._kernel.locate([address])[0] if is_kernels else Location(None, None, address)
        start, end, offset, request = mapping
        path = path_text(request.path)
        if is_anonymous(request):
            generated = self._tasks.mappings(pid).generated
            if function := generated and generated.at(address):
                return jit_location(function, address, self._namer)
        elif binary := self._walker.finder.find(request, list(self._batcher.threads.arches)).binary:
            bias = binary.load_bias(start, end, offset)
            if bias is not None:
                namer = self._line_namer if with_line else self._plain_namer
                return namer.locate(binary, path, [(address - bias) % (1 << 64)])[0]
        return Location(path, request.build_id, address - start + offset)

    def symbol_details(self, pid: int, site: int) -> SymbolDetails:
        """Of the function at a site that has a name."""
        location, module = self._site(site)
        if location.kernel:
            return self._kernel_symbol_details(location)
        if isinstance(module, FileModule):
            return self._file_symbol_details(module.binary, location)
        generated = self._tasks.mappings(pid).generated
        function = generated and generated.at(location.file_offset)
        return SymbolDetails(function.size if function else 0, GLOBAL)

    def source_name(self, site: int) -> str | None:
        """What DWARF calls the physical function at a site, unless its symbol is mangled and says more."""
        location, module = self._site(site)
        if (
            not isinstance(module, FileModule)
            or location.address is None
            or is_mangled(location.symbol or "")
        ):
            return None
        if module.binary not in self._dwarfs:
            self._dwarfs[module.binary] = open_dwarf(module.binary, location.module or "")
        dwarf = self._dwarfs[module.binary]
        name = dwarf.source_name(location.address or 0) if dwarf else None
        return self._namer.function_name(name) if name is not None else None

    def _site(self, site: int) -> tuple[Location, CodeModule]:
        return self.sites.locations[site], self.sites.modules[self.sites.site(site).module]

    def _file_symbol_details(self, binary: Binary, location: Location) -> SymbolDetails:
        symbol = binary.symbols.at(location.address or 0)
        assert symbol is not None
        return SymbolDetails(symbol.size, self._bindings[binary].get(symbol.start, GLOBAL))

    def _kernel_symbol_details(self, location: Location) -> SymbolDetails:
        if location.address is not None and (vmlinux := self._kernel.vmlinux):
            return self._file_symbol_details(vmlinux, location)
        size, letter = self._kernel.listing(location)
        return SymbolDetails(size, _KALLSYMS_BINDINGS.get(letter, LOCAL))
