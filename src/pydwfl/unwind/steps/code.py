"""Steps through code that has no CFI, by ARM's EXIDX tables and by reading the instructions."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.analysis.outermost import OutermostCode
from pydwfl.arch.decoder import decoder_class
from pydwfl.arch.rule import Rule
from pydwfl.binaries.symbols.binary import Binary
from pydwfl.tables import cached_property
from pydwfl.unwind.steps.code_image import CodeImage
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.analysis.handlers import HandlerInstallers
    from pydwfl.analysis.rules import RuleFinder


class FileCode:
    """All that has been learnt about one file's instructions."""

    def __init__(self, point: CodePoint) -> None:
        self.decoder = decoder_class(point.arch)(point.arch, CodeImage(point.binary))
        self.control = ControlFlow(self.decoder)
        self.outermost = OutermostCode(self.control)

    @cached_property
    def analysis(self) -> "RuleFinder":
        from pydwfl.analysis.rules import RuleFinder  # most runs only ask which frames are outermost

        return RuleFinder(self.control)

    @cached_property
    def handlers(self) -> "HandlerInstallers":
        from pydwfl.analysis.handlers import HandlerInstallers

        return HandlerInstallers(self.decoder)


_CODE: WeakKeyDictionary[Binary, FileCode] = WeakKeyDictionary()


def file_code(point: CodePoint) -> FileCode:
    return _CODE.get(point.binary) or _CODE.setdefault(point.binary, FileCode(point))


def is_outermost(point: CodePoint) -> bool:
    """Whether the frame is the entry code of a program or of the dynamic linker, or a thread's start."""
    return file_code(point).outermost.contains(point.address)


def follows_clone(point: CodePoint) -> bool:
    """Whether both a new thread and its parent run the instruction."""
    return point.is_activation and file_code(point).outermost.is_shared_with_parent(point.pc)


def rule_without_cfi(point: CodePoint) -> Rule | None:
    """None unless a table or the instructions themselves show the way to the caller."""
    code = file_code(point)
    if not point.is_activation:
        return code.analysis.rule_at_return_address(point.pc)
    return code.analysis.rule_at_instruction(point.pc)


def follows_call(point: CodePoint) -> bool:
    return file_code(point).decoder.call_before(point.pc) is not None


def call_is_computed(point: CodePoint) -> bool:
    """Whether `point` follows a call that may lead to any address."""
    code = file_code(point)
    call = code.decoder.call_before(point.pc)
    return call is not None and code.control.is_computed(call)


def never_returns(point: CodePoint) -> bool:
    code = file_code(point)
    if point.is_activation:
        return all(map(code.control.never_returns_from, code.decoder.modes(point.pc)))
    call = code.decoder.call_before(point.pc)
    return call is not None and code.control.never_returns_from(call)


def is_called_before(point: CodePoint, return_address: int) -> bool:
    """Whether the direct call that returns to an address leads to `point`, perhaps by tail calls."""
    code = file_code(point)
    call = code.decoder.call_before(return_address)
    target = None if call is None else code.decoder.at(call).target
    if target is None:
        return False
    function = point.binary.symbols.at(point.address)
    if function and function.start == target & point.arch.pc_mask:
        return True
    return not code.control.body(target).isdisjoint(code.decoder.modes(point.pc))
