"""Modules: what a mapping holds, and so how its frames are stepped from and named."""

from pydwfl.arch import Arch
from pydwfl.arch.compiled import compiled
from pydwfl.arch.rule import Rule
from pydwfl.binaries.files.finder import FileRequest, Lookup
from pydwfl.binaries.jit.formats import PYTHON_PREFIX
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import ET_EXEC, PF_X, SHF_EXECINSTR
from pydwfl.libdw.library import too_old_for
from pydwfl.model import Located, Location, path_text
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.unwind.steps import go as go_runtime
from pydwfl.unwind.steps.code_point import CodePoint

KERNEL_PAGES = frozenset({"[vdso]", "[sigpage]", "[vectors]"})
_ANONYMOUS = ("//anon", "[", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:")


def is_anonymous(wanted: FileRequest) -> bool:
    """Whether a mapping's name stands for memory rather than a file."""
    if wanted.image is not None or wanted.build_id or wanted.path in KERNEL_PAGES:
        return False
    return not wanted.path or wanted.path.startswith(_ANONYMOUS)


def _is_injected_trampoline(wanted: FileRequest, binary: Binary) -> bool:
    """`perf inject --jit` passes on CPython's one fixed CFI, which does not fit all its trampolines."""
    if "/jitted-" not in wanted.path:
        return False
    code = [section.address for section in binary.elf.sections if section.flags & SHF_EXECINSTR]
    return any(symbol and symbol.name.startswith(PYTHON_PREFIX) for symbol in binary.symbols.find(code))


def _freestanding_entry_size(binary: Binary, entry: int) -> int:
    """A program without a C library may start in a C function, whose CFI is that of any other."""
    elf = binary.elf
    is_static = elf.type == ET_EXEC and not elf.has_section(".dynamic")
    symbol = binary.symbols.at(entry) if is_static else None
    return symbol.size if symbol and symbol.start == entry else 0


class CodeModule:
    """Code of which nothing is known but its name. Its addresses are run-time ones."""

    def __init__(self, wanted: FileRequest | None, end: int = lib.PD_NO_UNWIND_INFO) -> None:
        self.wanted = wanted
        self.name = path_text(wanted.path) if wanted else None
        self.native = ffi.new("pd_module *", {"end": end})

    def bias(self, mapping: CData) -> int | None:
        """Run-time address minus this module's address; None if the mapping holds none of its code."""
        return 0

    def locate(self, addresses: list[int]) -> Located:
        build_id = self.wanted.build_id if self.wanted else None
        return Located([Location(self.name, build_id, 0)], [0], [0] * len(addresses))

    def file_at(self, address: int) -> "tuple[FileModule, int] | None":
        """The ELF file that has the code at an address of this module, and the address in that file."""
        return None

    def may_return_to(self, pc: int) -> bool:
        """Whether a step that has to check out may end here."""
        from pydwfl.unwind.steps import code as code_step
        from pydwfl.unwind.steps import signal as signal_step

        found = self.file_at(pc - 1)
        if found is None:
            return False
        place = found[0].place(found[1], is_activation=False)
        return code_step.follows_call(place) or signal_step.trampoline_rule(place) is not None


class AbsentModule(CodeModule):
    """A file that was not found, or not the right one. Its addresses are offsets in the file."""

    def __init__(self, wanted: FileRequest, lookup: Lookup) -> None:
        super().__init__(wanted, lib.PD_MISMATCHED_BINARY if lookup.mismatched else lib.PD_MISSING_BINARY)
        self.lookup = lookup
        self._is_kernel_page = wanted.path in KERNEL_PAGES
        if self._is_kernel_page:
            self.native.planning = lib.PD_PLAN_BY_STACK

    def bias(self, mapping: CData) -> int:
        return int(mapping.start if self._is_kernel_page else mapping.start - mapping.offset)

    def may_return_to(self, pc: int) -> bool:
        return self._is_kernel_page  # where signal trampolines are


class FileModule(CodeModule):
    """An ELF file. Its addresses are ELF addresses."""

    def __init__(
        self, wanted: FileRequest, lookup: Lookup, binary: Binary, arch: Arch | None, namer: Namer
    ) -> None:
        super().__init__(wanted)
        self.lookup = lookup
        self.binary = binary
        self._debug_frame_holder: Binary | None = None
        self._arch = arch
        self._namer = namer
        self._path = path_text(wanted.path)
        self._is_kernel_page = wanted.path in KERNEL_PAGES
        self._has_go = go_runtime.is_in(binary.elf)
        self._sought_debug_frame = False
        self.needs_newer_libdw = arch is not None and too_old_for(arch) is not None
        if arch is not None and not self.needs_newer_libdw:
            # A vDSO's trampolines often have CFI that says nothing.
            is_suspect = self._is_kernel_page or self._has_go
            self.native.planning = lib.PD_PLAN_ALWAYS if is_suspect else lib.PD_PLAN_DOUBTFUL
            self.native.eh_frame = ffi.NULL if _is_injected_trampoline(wanted, binary) else binary.eh_frame
            self.native.entry = binary.elf.entry & arch.pc_mask
            self.native.entry_size = _freestanding_entry_size(binary, self.native.entry)
            self._show_code()

    def bias(self, mapping: CData) -> int | None:
        return self.binary.load_bias(
            mapping.start, mapping.end, 0 if self._is_kernel_page else mapping.offset
        )

    def locate(self, addresses: list[int]) -> Located:
        return self._namer.locate_in_bulk(self.binary, self._path, addresses)

    def file_at(self, address: int) -> "tuple[FileModule, int]":
        return self, address

    def plan(self, sites: CData, site: CData, address: int) -> Rule | int | None:
        """How to step from a site: by a rule, not at all (an end), or by the CFI row it has (None)."""
        from pydwfl.unwind.steps import code as code_step
        from pydwfl.unwind.steps import signal as signal_step

        place = self.place(address, site.kind == lib.PD_ACTIVATION)
        if rule := signal_step.trampoline_rule(place, sites.may_be_entry and not self._is_kernel_page):
            return rule
        if code_step.is_outermost(place):
            return int(lib.PD_COMPLETE)
        if self._has_go and (end := go_runtime.end_at(place)) is not None:
            return end
        site.follows_clone = code_step.follows_clone(place)
        if not site.shared:
            self._load_debug_frame()
            lib.pd_sites_fetch_row(
                sites, ffi.addressof(site), address, self.native, compiled(place.arch).native
            )
        if sites.may_install_handler and code_step.installs_handler(place):
            return int(lib.PD_NO_UNWIND_INFO)
        missed_push = sites.frameless_since and code_step.moves_sp(place, sites.frameless_since)
        if not site.shared or missed_push or 0 < sites.missed_pop == address:
            return code_step.rule_without_cfi(place) or int(lib.PD_NO_UNWIND_INFO)
        if sites.missed_pop and (rule := code_step.rule_past_pop(place, site.shared.rule)):
            return rule
        if sites.may_be_belied and (rule := code_step.rule_against_row(place, site.shared.rule)):
            return rule
        dwfl = self.cfi_holder(site).session.handle
        is_fatal = not site.shared.rule.is_plain and lib.pd_dwfl_row_is_fatal(dwfl, address)
        return int(lib.PD_NO_UNWIND_INFO) if is_fatal else None

    def cfi_holder(self, site: CData) -> Binary:
        return self._debug_frame_holder if site.in_debug_frame and self._debug_frame_holder else self.binary

    def place(self, address: int, is_activation: bool) -> CodePoint:
        """`address` is the one that is looked up."""
        assert self._arch is not None  # only walks from registers get here
        return CodePoint(self._arch, self.binary, (address + (not is_activation)) % (1 << 64), is_activation)

    def _show_code(self) -> None:
        """Lets C read the largest executable segment."""
        elf = self.binary.elf
        whole = [s for s in elf.loads if s.flags & PF_X and s.offset + s.file_size <= len(elf.data)]
        if code := max(whole, key=lambda segment: segment.file_size, default=None):
            self.native.code = ffi.cast("uint8_t *", elf.pointer) + code.offset
            self.native.code_range = code.address, (code.address + code.file_size) % (1 << 64)

    def _load_debug_frame(self) -> None:
        """Put off until .eh_frame first fails us, since it may mean finding and inflating a debug file."""
        if self._sought_debug_frame:
            return
        self._sought_debug_frame = True
        self._debug_frame_holder = self.binary.holder_of(".debug_frame")
        if self._debug_frame_holder is not None:
            code = [section.address for section in self.binary.elf.sections if section.flags & SHF_EXECINSTR]
            self.native.code_start = min(code, default=0)
            self.native.debug_frame = self._debug_frame_holder.debug_frame
