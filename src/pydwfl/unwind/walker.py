"""Runs the C stepping loop and serves its requests.

The steps that read instructions are imported when first needed, since many runs never need them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from pydwfl.arch import KERNEL_PAGES, Arch
from pydwfl.arch.compiled import CompiledArch, compiled
from pydwfl.arch.rule import Rule
from pydwfl.binaries.files.budget import Budget
from pydwfl.binaries.files.finder import Finder
from pydwfl.binaries.files.lookup import MEMFD, FileRequest, Lookup, rejected
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import ET_EXEC
from pydwfl.errors import checked_integer
from pydwfl.native.unwind.sites import Outcome, Site, add_area
from pydwfl.native.unwind.space import MappedRange
from pydwfl.native.unwind.walk import ProcessView, Request, Walk
from pydwfl.tables import Memo, cached_property
from pydwfl.unwind.modules import AbsentModule, CodeModule, FileModule, is_anonymous
from pydwfl.unwind.sites import Locate, Sites
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.steps import cfi

if TYPE_CHECKING:
    from pydwfl.binaries.jit.functions import JitFunctions
    from pydwfl.native._core import pd_module, pd_shared_rule
    from pydwfl.unwind.generated import JitFiles
    from pydwfl.unwind.memory import Memory

DEFAULT_MAX_STACK = 1024
LARGEST_MAX_STACK = 1 << 16
_binding_numbers = itertools.count(1)


class WalkSpace(ProcessView):
    """A process's mappings, seen as code for one CPU; with `arch` None, only for naming."""

    __slots__ = ("arch", "cpu", "mappings")

    def __init__(self, mappings: Mappings, cpu: CompiledArch | None, binding: int) -> None:
        ProcessView.__init__(self, cpu, mappings.space, binding)  # super() would slow every walk
        self.mappings = mappings
        self.cpu = cpu
        self.arch = cpu.arch if cpu else None


class Walker:
    """One walk at a time, and all that earlier walks have learned. The caller serialises its use."""

    def __init__(
        self, finder: Finder, namer: Namer, max_stack: int, cache: bool, locate_kernel: Locate | None = None
    ) -> None:
        self.finder = finder
        self.namer = namer
        self.max_stack = checked_integer("max_stack", max_stack, 1, LARGEST_MAX_STACK)
        self.sites = Sites(locate_kernel, partial(_is_intact, finder))
        self.walk = Walk(self.sites, self.max_stack, replay=bool(cache))
        self.rejection_reason: Callable[[FileRequest, Lookup], str | None] = lambda request, lookup: None
        """Why a file that was found must not be used, or None if it may be."""
        self._bindings = Memo(_new_binding)
        self.epoch = object()
        """Replaced whenever views must be made anew."""
        self.checks = Budget(share=0.002, burst=0.001)
        """For asking whether any file has been overwritten."""
        self._modules: dict[tuple[object, ...], CodeModule] = {}
        self._placed: dict[tuple[object, ...], tuple[pd_module, int]] = {}
        """The module of each shape of mapping, and its bias less the start: processes map a library alike."""
        self._generated: dict[JitFunctions | None, dict[tuple[object, ...], CodeModule]] = {}
        self._shared_rules: dict[tuple[Arch, Rule], pd_shared_rule] = {}

    @cached_property
    def _jit_files(self) -> JitFiles:
        from pydwfl.unwind.generated import JitFiles

        return JitFiles(self.namer)

    def view(self, mappings: Mappings, arches: tuple[Arch, ...]) -> WalkSpace:
        """The mappings under whichever of `arches` their files are built for, else under the first."""
        arch = arches[0] if arches else None
        if len(arches) > 1:
            arch = self.arch_of_files(mappings, arches) or arch
        return WalkSpace(mappings, *self._bindings[arch])

    def naming_view(self, mappings: Mappings) -> WalkSpace:
        """Under which each mapping's file is sought anew."""
        return WalkSpace(mappings, *_new_binding(None))

    def _unbind_all(self) -> None:
        self._bindings.clear()
        self._placed.clear()
        self.epoch = object()

    def arch_of_files(self, mappings: Mappings, arches: tuple[Arch, ...]) -> Arch | None:
        """The CPU of the first mapped file that is found for one of `arches`."""
        if arches not in mappings.chosen_arches:
            lookups = (self.finder.find(file, arches) for file in mappings if not is_anonymous(file))
            found = (lookup.binary.elf.arch for lookup in lookups if lookup.binary)
            mappings.chosen_arches[arches] = next(found, None)
        return mappings.chosen_arches[arches]

    def forget_generated_code(self) -> None:
        """For when an address has come to hold another function. Views must then be made anew."""
        self._generated.clear()
        self._unbind_all()

    def retire_generated_code(self, functions: JitFunctions) -> None:
        """Frees what was kept for the code of a process that no walk will enter again."""
        for module in self._generated.pop(functions, {}).values():
            self.sites.retire(module)
            self._jit_files.trim()

    def retire_all_generated_code(self) -> None:
        """Like `forget_generated_code`, but first names the sites in it, so that it can be freed."""
        for modules in self._generated.values():
            for module in modules.values():
                self.sites.retire(module)
        self.forget_generated_code()

    def drop_overwritten(self, modules: Iterable[CodeModule] | None = None) -> bool:
        """Stops using those modules, or any, whose files changed in place. If so, views must be made anew."""
        with self.checks.spending():
            candidates = self._modules.values() if modules is None else modules
            if all(_is_intact(self.finder, module) for module in candidates):
                return False
        for key, module in list(self._modules.items()):
            if isinstance(module, FileModule) and not _is_intact(self.finder, module):
                self.finder.forget(module.binary)
                del self._modules[key]
        self._unbind_all()
        return True

    def serve(self, request: int, process: WalkSpace, memory: Memory | None = None) -> None:
        """Does what the walk stopped for. `memory` is the walk's, unless that is only a stack copy."""
        if request == Request.NO_MEMORY:
            raise MemoryError
        if request == Request.BIND_MAPPING:
            self._bind_mapping(process)
            return
        site, cpu = self.sites.site(self.walk.native.site), process.cpu
        assert cpu is not None  # the rest come only from walks that have registers
        match request:
            case Request.DESCRIBE_AREA:
                self._describe_area(cpu)
            case Request.PLAN_SITE:
                self._plan_site(site, cpu)
            case Request.STEP_BY_LIBDW:
                file, address = self._file_at(site)
                cfi.take_step(self.walk, file.cfi_holder(site.in_debug_frame), cpu, address)
            case Request.CHECK_CALL | Request.CHECK_CALLEE:
                self._check(request, self.sites.site(self.walk.native.caller_site))
            case Request.CHECK_RETURN:
                self._check(request, site)
            case Request.PLAN_FALLBACK:
                self._plan_fallback(site, cpu)
            case Request.SEEK_FRAME:
                self._seek_frame(site, cpu)
            case Request.SEEK_CALLER:
                self._seek_caller(self.sites.site(self.walk.native.caller_site), cpu)
            case Request.SWITCH_STACK:
                self._switch_stack(site, cpu)
            case Request.STEP_BY_STACK:
                self._step_by_stack(site, cpu, process, memory or self._stack_copy())
            case Request.READ_OUTCOME:
                self._read_outcome(site)
            case Request.READ_STACK_CODE:
                self._read_stack_code(site, cpu, memory or self._stack_copy())

    def _stack_copy(self) -> Memory:
        from pydwfl.unwind.memory import StackCopy

        return StackCopy(*self.walk.stack_copy())

    def _bind_mapping(self, process: WalkSpace) -> None:
        mapping = self.walk.unbound_mapping()
        file_request = process.mappings.file_request(mapping)
        if file_request.path in KERNEL_PAGES:  # perf gives these all manner of offsets
            mapping = mapping._replace(offset=0)
        start, end, offset, _ = mapping
        shape = file_request, process.cpu, offset, end - start
        if placed := self._placed.get(shape):
            self.walk.bind_mapping(placed[0], placed[1] + start)
            return
        module = self._of_file(file_request, process, mapping) or self._anonymous(file_request, process)
        bias = module.bias(mapping)
        self.walk.bind_mapping(module.native, bias)
        is_library = isinstance(module, FileModule) and module.binary.elf.type != ET_EXEC
        if is_library and not self.finder.follows_changes:
            self._placed[shape] = module.native, bias - start

    def _of_file(self, request: FileRequest, process: WalkSpace, mapping: MappedRange) -> CodeModule | None:
        """None if the mapping is of plain memory. A memfd may be either."""
        is_memory = is_anonymous(request)
        if is_memory and not request.path.startswith(MEMFD):
            return None
        arch, lookup = process.arch, self._look_up(request, process, mapping)
        if is_memory and not lookup.binary:
            return None
        key = request, arch, lookup.binary, lookup.offset, lookup.mismatched
        if key not in self._modules:
            self._modules[key] = self._load(request, lookup, arch)
        return self._modules[key]

    def _look_up(self, request: FileRequest, process: WalkSpace, mapping: MappedRange) -> Lookup:
        """A second mapping of part of a program fits nearly any copy, so the first one decides."""
        find = partial(self.finder.find, request, [process.arch] if process.arch else [])
        lookup = find(mapping)
        if lookup.binary and lookup.binary.elf.type == ET_EXEC:
            first = process.mappings.space.find(lookup.binary.elf.entry)
            if first and first != mapping and first.key == mapping.key:
                other = find(first)
                return lookup if other.binary and request.misfit(other.binary.elf, mapping) else other
        return lookup

    def _anonymous(self, file_request: FileRequest, process: WalkSpace) -> CodeModule:
        from pydwfl.unwind.generated import GeneratedCode

        functions, key = process.mappings.generated, (file_request, process.arch)
        modules = self._generated.setdefault(functions, {})
        if key not in modules:
            modules[key] = GeneratedCode(*key, functions, self._jit_files)
            self.sites.add_module(modules[key])
        return modules[key]

    def _load(self, file_request: FileRequest, lookup: Lookup, arch: Arch | None) -> CodeModule:
        module: CodeModule
        if lookup.binary and (reason := self.rejection_reason(file_request, lookup)):
            lookup = rejected(lookup.binary.elf.name, reason)
        if lookup.binary:
            module = self._file_module(file_request, lookup, lookup.binary, arch)
        else:
            module = AbsentModule(file_request, lookup)
        self.sites.add_module(module)
        return module

    def _file_module(
        self, request: FileRequest, lookup: Lookup, binary: Binary, arch: Arch | None
    ) -> FileModule:
        if arch and "/jitted-" in request.path:
            from pydwfl.unwind.generated import InjectedTrampoline, python_function_in

            if symbol := python_function_in(binary):
                return InjectedTrampoline(request, lookup, binary, arch, self._jit_files, symbol)
        return FileModule(request, lookup, binary, arch, self.namer)

    def _file_at(self, site: Site) -> tuple[FileModule, int]:
        found = self.sites.modules[site.module].file_at(site.address)
        assert found is not None  # the site has a CFI row
        return found

    def _plan_site(self, site: Site, cpu: CompiledArch) -> None:
        from pydwfl.unwind.planning import FollowCfi, Stop, plan_site

        plan = plan_site(self.sites, site, self.sites.modules[site.module], self.walk.native.row)
        self.sites.set_follows_clone(site.number, plan.follows_clone)
        if plan.is_planted:
            self.sites.set_planted(site.number)
        match plan.step:
            case Stop(end=end, is_switch=is_switch):
                self.sites.set_end(site.number, end)
                if is_switch:
                    self.sites.set_switches_stack(site.number)
            case FollowCfi(row=row):
                self.sites.set_rule(site.number, row.shared, row.in_debug_frame)
            case Rule() as rule:
                self.sites.set_rule(site.number, self._shared_rule(rule, cpu))

    def _describe_area(self, cpu: CompiledArch) -> None:
        from pydwfl.unwind.planning import describe_area

        walk = self.walk.native
        module, address = self.sites.modules[walk.undescribed_module], walk.undescribed_address
        area = describe_area(module, address)
        rule = self._shared_rule(area.table_rule, cpu) if area.table_rule else None
        add_area(module.native, address, area.extent, area.function, rule, area.owns_entry, area.mode)

    def _plan_fallback(self, site: Site, cpu: CompiledArch) -> None:
        from pydwfl.unwind.planning import plan_fallback

        fallback, rule = plan_fallback(self.sites, site, self.sites.modules[site.module], cpu.arch)
        self.sites.set_fallback(site.number, fallback, self._shared_rule(rule, cpu) if rule else None)

    def _check(self, request: int, site: Site) -> None:
        from pydwfl.unwind import planning

        sites, module = self.sites, self.sites.modules[site.module]
        match request:
            case Request.CHECK_CALL:
                sites.set_follows_call(site.number, planning.may_return_to(sites, module, site.address + 1))
            case Request.CHECK_CALLEE:
                sites.set_call_is_computed(site.number, planning.call_is_computed(site, module))
            case Request.CHECK_RETURN:
                sites.set_never_returns(site.number, planning.never_returns(sites, site, module))

    def _read_outcome(self, site: Site) -> None:
        from pydwfl.unwind.steps.precise import outcome_at

        found = self.sites.modules[site.module].file_at(site.address)
        outcome = outcome_at(found[0].code_point(found[1], True)) if found else (Outcome.UNREADABLE, 0)
        self.sites.set_outcome(site.number, *outcome)

    def _seek_frame(self, site: Site, cpu: CompiledArch) -> None:
        from pydwfl.unwind.steps.lost_frame import seek_frame

        file, address = self._file_at(site)
        seek_frame(self.walk, file.code_point(address, site.is_activation), cpu)

    def _seek_caller(self, beyond: Site, cpu: CompiledArch) -> None:
        from pydwfl.unwind.steps.lost_frame import seek_caller_of_leaf

        if found := self.sites.modules[beyond.module].file_at(beyond.address):
            seek_caller_of_leaf(self.walk, found[0].code_point(found[1], is_activation=False), cpu)

    def _switch_stack(self, site: Site, cpu: CompiledArch) -> None:
        from pydwfl.unwind.steps.go import frame_rule
        from pydwfl.unwind.steps.go_switch import caller_across

        file, address = self._file_at(site)
        caller = caller_across(self.walk, file.code_point(address, site.is_activation), cpu)
        self.walk.switch_stack(caller, self._shared_rule(frame_rule(cpu.arch, 0), cpu))

    def _step_by_stack(self, site: Site, cpu: CompiledArch, process: WalkSpace, memory: Memory) -> None:
        from pydwfl.unwind.steps.unseen_code import rule_for_frame

        page = self.sites.modules[site.module].name or ""
        rule, is_settled = rule_for_frame(self.walk, site, page, cpu, process.mappings.space, memory)
        self.walk.try_rule(self._shared_rule(rule, cpu) if rule else None, is_settled)

    def _read_stack_code(self, site: Site, cpu: CompiledArch, memory: Memory) -> None:
        from pydwfl.unwind.steps.signal import rule_for_stack_code

        pc = self.walk.native.stack_code
        is_activation = site.is_activation and pc == self.walk.native.registers.pc
        rule = rule_for_stack_code(cpu.arch, pc, is_activation, memory)
        self.walk.pass_trampoline(self._shared_rule(rule, cpu) if rule else None)

    def _shared_rule(self, rule: Rule, cpu: CompiledArch) -> pd_shared_rule:
        key = cpu.arch, rule
        if key not in self._shared_rules:
            self._shared_rules[key] = self.sites.intern_rule(cpu.rule(rule))
        return self._shared_rules[key]


def _new_binding(arch: Arch | None) -> tuple[CompiledArch | None, int]:
    """A number that no mapping has yet been bound under, by any walker; see `pd_process_view`."""
    return compiled(arch) if arch else None, next(_binding_numbers)


def _is_intact(finder: Finder, module: CodeModule) -> bool:
    if isinstance(module, FileModule) and not module.overwritten:
        module.overwritten = finder.files.overwritten_part(module.binary)
    return not module.overwritten
