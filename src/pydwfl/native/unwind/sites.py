"""The table of sites, the modules that they lie in, and the rules that they share."""

from typing import TYPE_CHECKING, Any, Final

from pydwfl.native import column, enough_memory, ffi, lib
from pydwfl.native.unwind.cpu import Cpu

if TYPE_CHECKING:
    from pydwfl import model
    from pydwfl.native._core import CData, pd_cfi_row, pd_module, pd_rule, pd_shared_rule


def _names(enum: str, prefix: str) -> tuple[Any, ...]:
    """By value, spelt as users see them: PD_BAD_FRAME is "bad-frame"."""
    names: dict[int, str] = ffi.typeof(enum).elements
    return tuple(names[value].removeprefix(prefix).lower().replace("_", "-") for value in range(len(names)))


ENDS: "tuple[model.End, ...]" = _names("pd_end", "PD_")[: lib.PD_ENDS]
VIAS: "tuple[model.Via, ...]" = _names("pd_via", "PD_VIA_")
KERNEL_MODULE: Final = lib.PD_MODULE_KERNEL
_ANSWERS = {True: lib.PD_YES, False: lib.PD_NO, None: lib.PD_UNSEEN}


class End:
    """The values of `pd_end` that Python decides on."""

    COMPLETE: Final = lib.PD_COMPLETE
    MISSING_BINARY: Final = lib.PD_MISSING_BINARY
    MISMATCHED_BINARY: Final = lib.PD_MISMATCHED_BINARY
    NO_UNWIND_INFO: Final = lib.PD_NO_UNWIND_INFO
    OTHER_STACK: Final = lib.PD_OTHER_STACK


class SiteKind:
    """See `pd_site_kind`."""

    RETURN: Final = lib.PD_RETURN
    ACTIVATION: Final = lib.PD_ACTIVATION
    RECORDED_RETURN: Final = lib.PD_RECORDED_RETURN


class Fallback:
    """See `pd_fallback`."""

    NONE: Final = lib.PD_FALLBACK_NONE
    ROOT: Final = lib.PD_FALLBACK_ROOT
    BY_CODE: Final = lib.PD_FALLBACK_BY_CODE
    WILD_CALL: Final = lib.PD_FALLBACK_WILD_CALL
    FRAME_POINTER: Final = lib.PD_FALLBACK_FRAME_POINTER


class Outcome:
    """See `pd_outcome`."""

    UNREADABLE: Final = lib.PD_UNREADABLE
    FALLS_THROUGH: Final = lib.PD_FALLS_THROUGH
    JUMPS: Final = lib.PD_JUMPS
    CALLS: Final = lib.PD_CALLS
    LEAVES: Final = lib.PD_LEAVES


class Planning:
    """Which sites of a module Python is asked about; see `pd_planning`."""

    NEVER: Final = lib.PD_PLAN_NEVER
    DOUBTFUL: Final = lib.PD_PLAN_DOUBTFUL
    ALWAYS: Final = lib.PD_PLAN_ALWAYS
    BY_STACK: Final = lib.PD_PLAN_BY_STACK


def new_module(end: int) -> "pd_module":
    """A module without code, at which every stack stops with `end`."""
    module = ffi.gc(ffi.new("pd_module *"), lib.pd_areas_clear)
    module.end = end
    return module


def lend_code(module: "pd_module", image: "CData", offset: int, address: int, size: int) -> None:
    """Lets C read the code at `offset` in a file's `image`, which must outlive the module."""
    module.code = ffi.cast("uint8_t *", image) + offset
    module.code_range = address, (address + size) % (1 << 64)


def add_area(
    module: "pd_module",
    address: int,
    extent: range,
    function: range | None,
    table_rule: "pd_shared_rule | None",
    owns_entry: bool,
    mode: int,
) -> None:
    """See `pd_area`. `extent` must hold `address`, which no earlier area does."""
    bounds = (function.start, function.stop) if function else (0, 0)
    area = (extent.start, extent.stop), bounds, table_rule or ffi.NULL, bool(function), owns_entry, mode
    enough_memory(lib.pd_areas_add(module, address, ffi.new("pd_area *", area)[0]))


class Site:
    """A copy of a site's fields. C moves the table as it grows, so sites are changed by number."""

    def __init__(
        self, number: int, module: int, address: int, is_activation: bool, in_debug_frame: bool
    ) -> None:
        self.number, self.module = number, module
        self.address = address
        """The one that is looked up: in the module's terms, and one less than a return address."""
        self.is_activation, self.in_debug_frame = is_activation, in_debug_frame


class SiteTable:
    def __init__(self) -> None:
        self.native = ffi.gc(ffi.new("pd_sites *"), lib.pd_sites_clear)

    def site(self, number: int) -> Site:
        site = self.native.sites[number]
        return Site(number, site.module, site.address, site.kind == SiteKind.ACTIVATION, site.in_debug_frame)

    def columns(self, first: int) -> tuple[list[int], list[int], list[int]]:
        """The modules, addresses and kinds of the sites from number `first` on."""
        sites, count = self.native.sites + first, self.native.count - first
        return column(sites, count, "module"), column(sites, count, "address"), column(sites, count, "kind")

    def intern_rule(self, rule: "pd_rule") -> "pd_shared_rule":
        """The table's one copy of the rule, which never moves."""
        return enough_memory(lib.pd_sites_intern_rule(self.native, rule))

    def fetch_row(self, module: "pd_module", cpu: Cpu, address: int, is_activation: bool) -> "pd_cfi_row":
        row = lib.pd_sites_fetch_row(self.native, module, cpu.native, address, is_activation)
        enough_memory(row.status != lib.PD_ROW_NO_MEMORY)
        return row

    def set_rule(self, number: int, rule: "pd_shared_rule", in_debug_frame: bool = False) -> None:
        site = self.native.sites[number]
        site.shared, site.in_debug_frame, site.is_planned = rule, in_debug_frame, True

    def set_end(self, number: int, end: int) -> None:
        """Makes every stack stop at the site."""
        site = self.native.sites[number]
        site.shared, site.end, site.is_planned = ffi.NULL, end, True

    def set_switches_stack(self, number: int) -> None:
        self.native.sites[number].switches_stack = True

    def set_follows_clone(self, number: int, follows_clone: bool) -> None:
        self.native.sites[number].follows_clone = follows_clone

    def set_outcome(self, number: int, outcome: int, size: int) -> None:
        site = self.native.sites[number]
        site.outcome, site.size = outcome, size

    def count_failed_attempt(self, number: int) -> int:
        """Gives the site's count so far."""
        site = self.native.sites[number]
        site.failed_attempts += 1
        return site.failed_attempts

    def set_takes_traps(self, number: int, takes_traps: bool) -> None:
        self.native.sites[number].takes_traps = _ANSWERS[takes_traps]

    def set_planted(self, number: int) -> None:
        self.native.sites[number].is_planted = True

    def follows_cfi(self, number: int) -> bool:
        shared = self.native.sites[number].shared
        return bool(shared) and shared.rule.via == lib.PD_VIA_CFI

    def set_fallback(self, number: int, fallback: int, rule: "pd_shared_rule | None") -> None:
        site = self.native.sites[number]
        site.fallback, site.fallback_rule = fallback, rule or ffi.NULL

    def set_follows_call(self, number: int, follows_call: bool | None) -> None:
        self.native.sites[number].follows_call = _ANSWERS[follows_call]

    def set_call_is_computed(self, number: int, is_computed: bool | None) -> None:
        self.native.sites[number].call_is_computed = _ANSWERS[is_computed]

    def set_never_returns(self, number: int, never_returns: bool | None) -> None:
        self.native.sites[number].never_returns = _ANSWERS[never_returns]
