"""Steps through code that has no CFI, by ARM's EXIDX tables and by reading the instructions."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.analysis.outermost import OutermostCode
from pydwfl.arch.compiled import compiled
from pydwfl.arch.decoder import decoder_class
from pydwfl.arch.descriptor import Arch
from pydwfl.arch.instruction import Flow
from pydwfl.arch.rule import CFA, Rule
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.native.untyped import CData, lib
from pydwfl.unwind.steps.code_image import CodeImage
from pydwfl.unwind.steps.code_point import CodePoint, KernelPageFrame

if TYPE_CHECKING:
    from pydwfl.analysis.handlers import HandlerInstallers
    from pydwfl.analysis.rules import RuleFinder

_PROLOGUE_REACH = 8


class _Code:
    """All that has been learnt about one file's instructions."""

    def __init__(self, place: CodePoint) -> None:
        self.decoder = decoder_class(place.arch)(place.arch, CodeImage(place.binary))
        self._control = ControlFlow(self.decoder)
        self.outermost = OutermostCode(self._control)

    @cached_property
    def analysis(self) -> "RuleFinder":
        from pydwfl.analysis.rules import RuleFinder  # most runs only ask which frames are outermost

        return RuleFinder(self._control)

    @cached_property
    def handlers(self) -> "HandlerInstallers":
        from pydwfl.analysis.handlers import HandlerInstallers

        return HandlerInstallers(self.decoder)


_CODE: WeakKeyDictionary[Binary, _Code] = WeakKeyDictionary()


def _code(place: CodePoint) -> _Code:
    if place.binary not in _CODE:
        _CODE[place.binary] = _Code(place)
    return _CODE[place.binary]


def is_outermost(place: CodePoint) -> bool:
    """Whether the frame is the entry code of a program or of the dynamic linker, or a thread's start."""
    return _code(place).outermost.contains(place.pc if place.is_activation else place.pc - 1)


def follows_clone(place: CodePoint) -> bool:
    """Whether both a new thread and its parent run the instruction."""
    return place.is_activation and _code(place).outermost.is_shared_with_parent(place.pc)


def installs_handler(place: CodePoint) -> bool:
    """Whether the frame is being overwritten with an exception handler's registers."""
    return _code(place).handlers.is_installing(place.pc)


def rule_without_cfi(place: CodePoint) -> Rule | None:
    """None unless a table or the instructions themselves show the way to the caller."""
    code = _code(place)
    if not place.is_activation:
        return code.analysis.rule_at_return_address(place.pc)
    return code.analysis.rule_at_instruction(place.pc)


def follows_call(place: CodePoint) -> bool:
    return _code(place).decoder.call_before(place.pc) is not None


def moves_sp(place: CodePoint, start: int) -> bool:
    """Whether the first few instructions from `start`, up to `place` or a branch, change SP."""
    decoder, mask = _code(place).decoder, place.arch.pc_mask
    modes = decoder.modes(start)
    address = modes[0]
    for _ in range(_PROLOGUE_REACH if len(modes) == 1 else 0):
        instruction = decoder.at(address)
        if address & mask >= place.pc or instruction.flow is not Flow.NEXT:
            break
        if instruction.writes(place.arch.sp):
            return True
        address += instruction.size
    return False


def rule_past_pop(place: CodePoint, by_cfi: CData) -> Rule | None:
    """The instructions' own rule, if they show a frame of another size than the `pd_rule` has."""
    rule, arch = rule_without_cfi(place), place.arch
    if rule is None or rule.cfa.load:
        return None
    slot = compiled(arch).slot
    if by_cfi.cfa.base == slot(rule.cfa.base):
        is_gone = _differs_in_size(rule, by_cfi, arch)
    else:
        is_gone = rule.cfa.base == arch.sp and by_cfi.cfa.base not in {slot(n) for n, _ in rule.restored}
    return rule if is_gone else None


def rule_against_row(place: CodePoint, by_cfi: CData) -> Rule | None:
    """The instructions' own rule, if they lead to a return and no way there bears the `pd_rule` out."""
    code, pc = _code(place), place.pc
    if not place.is_activation:
        # A call may never return, unless it is of a helper that the decoder has seen through.
        call = code.decoder.call_before(pc)
        if call is None or code.decoder.at(call).flow is not Flow.NEXT or code.decoder.calls_millicode(call):
            return None
    first = None
    for rule in code.analysis.rules_by_returns(pc):
        if not _contradicts(rule, by_cfi, place.arch):
            return None
        first = first or rule
    return first


def _contradicts(rule: Rule, by_cfi: CData, arch: Arch) -> bool:
    """A register that the code leaves alone may well have a slot too."""
    if by_cfi.is_outermost:
        return True
    slot = compiled(arch).slot
    if rule.cfa.load or by_cfi.cfa.load or slot(rule.cfa.base) != by_cfi.cfa.base:
        return False
    if _differs_in_size(rule, by_cfi, arch):
        return True
    saved = {v.slot: v.offset for v in by_cfi.restored[0 : by_cfi.count] if v.load and v.base == lib.PD_CFA}
    return any(
        value.load and value.base == CFA and saved.get(slot(number)) != value.offset - arch.cfa_above_sp
        for number, value in rule.restored
        if value != rule.return_address  # all that a thunk which fetches the PC does
    )


def _differs_in_size(rule: Rule, by_cfi: CData, arch: Arch) -> bool:
    """For two CFAs that are counted from the same register."""
    return bool(rule.cfa.offset + arch.cfa_above_sp != by_cfi.cfa.offset)


def function_called(place: CodePoint) -> int | None:
    """The target of the direct call that returns to `place`."""
    decoder = _code(place).decoder
    call = decoder.call_before(place.pc)
    target = None if call is None else decoder.at(call).target
    return None if target is None else target & place.arch.pc_mask


def guesses(cursor: KernelPageFrame) -> Iterable[Rule]:
    """Checked rules to try in turn, for a PC in a vDSO whose bytes we lack."""
    if cursor.module != "[vdso]":
        return ()
    return decoder_class(cursor.arch).vdso_rules(cursor)
