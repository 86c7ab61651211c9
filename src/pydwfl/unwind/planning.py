"""Chooses how to step from a site. The choice is made once, and C replays it for every later frame there.

C plans the sites whose CFI it has no reason to doubt, and those in plain code if it can decode the CPU's. It
asks for the rest. Each kind of step is a file in `steps/`; this one sets the order in which they are asked.
"""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pydwfl.arch import Arch
from pydwfl.arch.compiled import compiled
from pydwfl.arch.rule import Rule
from pydwfl.native.unwind.sites import End, Planning, Site, SiteTable
from pydwfl.unwind.modules import CodeModule, FileModule
from pydwfl.unwind.steps import code, fallback, signal, wrong_cfi
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.native._core import pd_cfi_row
    from pydwfl.unwind.steps.code_area import Area


class FollowCfi:
    def __init__(self, row: "pd_cfi_row") -> None:
        self.row = row


class Stop:
    def __init__(self, end: int, is_switch: bool = False) -> None:
        self.end = end
        self.is_switch = is_switch
        """A walk that can read all of the memory may yet find the caller, on another stack."""


Step: TypeAlias = Rule | FollowCfi | Stop


class Plan(NamedTuple):
    step: Step
    follows_clone: bool = False
    """A new thread runs this instruction too, so the walk must tell it from its parent before it steps."""
    is_planted: bool = False
    """The return address is a fiber's first, so the code before it says nothing about the frame."""


def plan_site(sites: SiteTable, site: Site, module: CodeModule, row: "pd_cfi_row") -> Plan:
    """`row` is what C found in the CFI that `module` has loaded so far."""
    found = module.file_at(site.address)
    if found is None:
        return Plan(Stop(module.native.end))
    file, address = found
    point = file.code_point(address, site.is_activation)
    if step := _overriding_cfi(file, point, row):
        return Plan(step)
    if _ends_fiber(sites, file, point):
        return Plan(Stop(End.COMPLETE), is_planted=True)
    follows_clone = code.follows_clone(point)
    if not row.shared:
        file.load_debug_frame()
        row = sites.fetch_row(file.native, compiled(point.arch), address, site.is_activation)
    return Plan(_by_cfi_or_code(file, point, row), follows_clone)


def _overriding_cfi(file: FileModule, point: CodePoint, row: "pd_cfi_row") -> Step | None:
    """The step from code that is recognised for what it is, whatever its CFI says."""
    if rule := signal.trampoline_rule(point, row.may_be_entry and not file.is_kernel_page):
        return rule
    if file.has_go and (table := file.binary.go_table) and (function := table.function_at(point.address)):
        from pydwfl.unwind.steps import go

        step = go.step_from(point, table, function)
        return step if isinstance(step, Rule) else Stop(*step)
    return Stop(End.COMPLETE) if code.is_outermost(point) else None


def _ends_fiber(sites: SiteTable, file: FileModule, point: CodePoint) -> bool:
    """Whether the frame is the one that makecontext or its like put under a fiber's function."""
    if point.is_activation or code.follows_call(point):
        return False
    row = sites.fetch_row(file.native, compiled(point.arch), point.pc, is_activation=True)
    is_root_by_cfi = bool(row.shared) and row.shared.rule.is_outermost
    pc = point.pc & point.arch.pc_mask
    starts_function = row.may_be_entry or file.function_start(pc) == pc
    return code.file_code(point).outermost.ends_fiber(point.pc, is_root_by_cfi, starts_function)


def _by_cfi_or_code(file: FileModule, point: CodePoint, row: "pd_cfi_row") -> Step:
    """The CFI row, unless it is absent or the instructions show it to be wrong."""
    if row.may_install_handler and wrong_cfi.installs_handler(point):
        return Stop(End.NO_UNWIND_INFO)
    if not row.shared or wrong_cfi.is_out_of_date(point, row):
        return code.rule_without_cfi(point) or Stop(End.NO_UNWIND_INFO)
    if rule := wrong_cfi.corrected_rule(point, row):
        return rule
    if not row.shared.rule.is_plain and file.row_is_fatal(point.address, row.in_debug_frame):
        return Stop(End.NO_UNWIND_INFO)
    return FollowCfi(row)


def describe_area(module: CodeModule, address: int) -> "Area":
    from pydwfl.unwind.steps.code_area import Area, area_around

    found = module.file_at(address)
    if found is None or found[0] is not module:
        return Area(range(address, address + 1))
    area = area_around(found[0].code_point(address, is_activation=True))
    if area.function:
        found[0].load_debug_frame()  # since C will now take the lack of a row as final
    return area


def may_return_to(sites: SiteTable, module: CodeModule, pc: int) -> bool | None:
    """Whether a return address follows a call, or is a trampoline. None for unknown generated code."""
    found = module.file_at(pc - 1)
    if found is None:
        return None if module.native.is_generated else module.is_kernel_page  # that holds trampolines
    file, address = found
    point = file.code_point(address, is_activation=False)
    return (
        code.follows_call(point)
        or signal.trampoline_rule(point) is not None
        or _ends_fiber(sites, file, point)
        or point.go_function_name == "runtime.goexit"  # planted under each goroutine
    )


def plan_fallback(sites: SiteTable, site: Site, module: CodeModule, arch: Arch) -> tuple[int, Rule | None]:
    is_mapped, has_cfi = module.file_request is not None, sites.follows_cfi(site.number)
    return fallback.plan_fallback(arch, is_mapped, module.native.is_generated, _point(site, module), has_cfi)


def call_is_computed(site: Site, module: CodeModule) -> bool | None:
    """None for unknown generated code. The kernel's call of a signal handler counts as computed."""
    point = _point(site, module)
    if point is None:
        return None if module.native.is_generated else False
    return code.call_is_computed(point) or signal.trampoline_rule(point) is not None


def never_returns(sites: SiteTable, site: Site, module: CodeModule) -> bool:
    """Whether a function never returns, as opposed to giving up once its frame has been overwritten.

    An innermost frame needs CFI too, since a loop without a way out says little about its frame.
    """
    found = _readable_file(site, module)
    if found is None or (site.is_activation and not sites.follows_cfi(site.number)):
        return False
    file, address = found
    point = file.code_point(address, site.is_activation)
    if not code.never_returns(point):
        return False
    if (start := file.function_start(address)) is None:
        return True
    row = sites.fetch_row(file.native, compiled(point.arch), start, is_activation=True)
    is_cold_part = bool(row.shared) and not row.may_be_entry  # of a function that lies elsewhere
    return not is_cold_part and code.never_returns(file.code_point(start, is_activation=True))


def _readable_file(site: Site, module: CodeModule) -> tuple[FileModule, int] | None:
    return module.file_at(site.address) if module.native.planning != Planning.NEVER else None


def _point(site: Site, module: CodeModule) -> CodePoint | None:
    found = _readable_file(site, module)
    return found and found[0].code_point(found[1], site.is_activation)
