"""Runs the C stepping loop and serves its requests."""

import itertools
from collections.abc import Callable

from pydwfl.arch import Arch
from pydwfl.arch.compiled import CompiledArch, compiled
from pydwfl.arch.rule import Rule
from pydwfl.binaries.files.finder import Attempt, FileRequest, Finder, Lookup
from pydwfl.binaries.symbols.namer import Namer
from pydwfl.elf.file import Elf
from pydwfl.errors import checked_integer
from pydwfl.native import enough_memory
from pydwfl.native.untyped import CData, ffi, lib
from pydwfl.unwind.memory import Memory, StackCopy
from pydwfl.unwind.modules import AbsentModule, CodeModule, FileModule, is_anonymous
from pydwfl.unwind.sites import VIAS, Locate, Sites
from pydwfl.unwind.space import Mappings
from pydwfl.unwind.steps import cfi as cfi_step

DEFAULT_MAX_STACK = 1024
LARGEST_MAX_STACK = 1 << 16
_bindings = itertools.count(1)


class WalkSpace:
    """A process's mappings, seen as code for one CPU; with `arch` None, only for naming."""

    __slots__ = ("arch", "mappings", "native")

    def __init__(self, mappings: Mappings, arch: Arch | None, binding: int) -> None:
        self.mappings = mappings
        self.arch = arch
        self.native = (compiled(arch).native if arch else ffi.NULL, mappings.native, binding)
        """What initialises a `pd_target`."""


class Walker:
    """One walk at a time, and all that earlier walks have learned. The caller serialises its use."""

    def __init__(
        self, finder: Finder, namer: Namer, max_stack: int, cache: bool, locate_kernel: Locate | None = None
    ) -> None:
        self.finder = finder
        self.sites = Sites(locate_kernel)
        self.native = ffi.gc(ffi.new("pd_walk *"), lib.pd_walk_clear)
        self.native.sites = self.sites.native
        self.native.max_depth = checked_integer("max_stack", max_stack, 1, LARGEST_MAX_STACK)
        self.native.replay = bool(cache)
        self.objection: Callable[[FileRequest, Elf], str | None] = lambda wanted, elf: None
        """May refuse the file that was found, by saying why."""
        self.namer = namer
        self._bindings: dict[Arch | None, int] = {}
        self._modules: dict[tuple[FileRequest, Arch | None], CodeModule] = {}
        self._generated: dict[tuple[object, ...], CodeModule] = {}
        self._jit_files: dict[tuple[object, ...], FileModule | None] = {}
        self._compiled_rules: dict[tuple[Arch, Rule], CData] = {}

    def target(self, mappings: Mappings, arches: tuple[Arch, ...]) -> WalkSpace:
        """The mappings under whichever of `arches` their files are built for, else under the first."""
        arch = (len(arches) > 1 and self.arch_of_files(mappings, arches)) or next(iter(arches), None)
        if arch not in self._bindings:
            self._bindings[arch] = next(_bindings)
        return WalkSpace(mappings, arch, self._bindings[arch])

    def arch_of_files(self, mappings: Mappings, arches: tuple[Arch, ...]) -> Arch | None:
        if arches not in mappings.chosen_arches:
            lookups = (self.finder.find(wanted, arches) for wanted in mappings if not is_anonymous(wanted))
            found = (lookup.binary.elf.arch for lookup in lookups if lookup.binary)
            mappings.chosen_arches[arches] = next(found, None)
        return mappings.chosen_arches[arches]

    def serve(self, request: int, target: WalkSpace, memory: Memory | None = None) -> None:
        """Does what `pd_walk_run` asked for. `memory` is the walk's, unless that is only a stack copy."""
        walk = self.native
        if request == lib.PD_BIND_MAPPING:
            self._bind(walk.mapping, target)
            return
        if request == lib.PD_CHECK_CALL:
            site = self.sites.native.sites[walk.caller_site]
            follows_call = self.sites.modules[site.module].may_return_to(site.address + 1)
            site.follows_call = lib.PD_YES if follows_call else lib.PD_NO
            return
        enough_memory(request != lib.PD_NO_MEMORY)
        assert target.arch is not None  # the rest come only from walks that have registers
        site = self.sites.native.sites[walk.site]
        module, cpu = self.sites.modules[site.module], compiled(target.arch)
        if request == lib.PD_STEP_BY_STACK:
            self._step_by_stack(site, module, cpu, memory or self._stack_copy())
        elif request == lib.PD_READ_STACK_CODE:
            self._read_stack_code(site, cpu, memory or self._stack_copy())
        elif request == lib.PD_PLAN_SITE:
            self._plan(site, module, cpu)
        elif found := module.file_at(site.address):
            file, address = found
            if request == lib.PD_STEP_BY_LIBDW:
                cfi_step.take_step(walk, file.cfi_holder(site), cpu, address)
            else:
                from pydwfl.unwind.steps.lost_frame import seek_frame

                seek_frame(walk, file.place(address, site.kind == lib.PD_ACTIVATION), cpu)

    def forget_generated_code(self) -> None:
        """For when an address has come to hold another function. Targets must then be made anew."""
        self._generated.clear()
        self._bindings.clear()

    def _bind(self, mapping: CData, target: WalkSpace) -> None:
        wanted = target.mappings.sources.in_order[mapping.source]
        if is_anonymous(wanted):
            module = self._anonymous(wanted, target)
        else:
            module = self._modules.get((wanted, target.arch)) or self._load(wanted, target.arch)
        bias = module.bias(mapping)
        if bias is None:
            assert isinstance(module, FileModule)
            attempt = Attempt(module.binary.elf.name, f"it has no code at offset {mapping.offset:#x}")
            module = AbsentModule(wanted, Lookup(None, mismatched=True, tried=(attempt,)))
            self.sites.add_module(module)
            bias = module.bias(mapping)
        mapping.module, mapping.bias = module.native, bias % (1 << 64)
        mapping.binding = self._bindings[target.arch]

    def _anonymous(self, wanted: FileRequest, target: WalkSpace) -> CodeModule:
        from pydwfl.unwind.generated import GeneratedCode

        key = wanted, target.arch, target.mappings.generated
        if key not in self._generated:
            self._generated[key] = GeneratedCode(*key, self._jit_files, self.finder, self.namer)
            self.sites.add_module(self._generated[key])
        return self._generated[key]

    def _load(self, wanted: FileRequest, arch: Arch | None) -> CodeModule:
        module: CodeModule
        lookup = self.finder.find(wanted, [arch] if arch else [])
        if lookup.binary and (problem := self.objection(wanted, lookup.binary.elf)):
            lookup = Lookup(None, mismatched=True, tried=(Attempt(lookup.binary.elf.name, problem),))
        if lookup.binary:
            module = FileModule(wanted, lookup, lookup.binary, arch, self.namer)
        else:
            module = AbsentModule(wanted, lookup)
        self.sites.add_module(module)
        self._modules[wanted, arch] = module
        return module

    def _plan(self, site: CData, module: CodeModule, cpu: CompiledArch) -> None:
        found = module.file_at(site.address)
        plan = found[0].plan(self.sites.native, site, found[1]) if found else module.native.end
        if isinstance(plan, Rule):
            site.shared = self._shared_rule(plan, cpu)
        elif plan is not None:
            site.shared, site.end = ffi.NULL, plan
        site.is_planned = True

    def _step_by_stack(self, site: CData, module: CodeModule, cpu: CompiledArch, memory: Memory) -> None:
        from pydwfl.unwind.steps.unseen_code import rule_for_frame

        walk = self.native
        rule, is_settled = rule_for_frame(
            walk, module.name or "", site.kind == lib.PD_ACTIVATION, cpu, memory
        )
        lib.pd_walk_try(walk, self._shared_rule(rule, cpu) if rule else ffi.NULL, is_settled)

    def _read_stack_code(self, site: CData, cpu: CompiledArch, memory: Memory) -> None:
        from pydwfl.unwind.steps.signal import rule_for_stack_code

        walk = self.native
        is_activation = site.kind == lib.PD_ACTIVATION and walk.stack_code == walk.registers.pc
        rule = rule_for_stack_code(cpu.arch, walk.stack_code, is_activation, memory)
        lib.pd_walk_pass_trampoline(walk, self._shared_rule(rule, cpu) if rule else ffi.NULL)

    def _stack_copy(self) -> StackCopy:
        memory = self.native.memory
        return StackCopy(memory.start, ffi.buffer(memory.bytes, memory.size) if memory.size else b"")

    def _shared_rule(self, rule: Rule, cpu: CompiledArch) -> CData:
        key = cpu.arch, rule
        if key not in self._compiled_rules:
            native = cpu.rule(rule, VIAS.index(rule.via))
            self._compiled_rules[key] = enough_memory(lib.pd_sites_intern_rule(self.sites.native, native))
        return self._compiled_rules[key]
