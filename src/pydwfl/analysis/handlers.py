"""Recognises where libgcc's unwinder installs an exception's handler.

It overwrites the registers that its own frame has saved, return address included, with the handler's, and
then "returns". Meanwhile its CFI describes slots that hold some of each. The overwriting is done by a call,
and the next call is of `_Unwind_DebugHook`, an empty function that debuggers stop in.
"""

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import ZERO, Action, Flow

_CHUNK = 1024  # bytes; more than lie between the overwriting and the jump to the handler
_LONGEST_CALL = 8
_LONGEST_HOOK, _LONGEST_GAP, _LONGEST_EXIT = 8, 24, 256  # instructions


class HandlerInstallers:
    """Finds that code in one file. Ask only about functions whose CFI saves `Arch.handler_registers`."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._found: dict[int, set[int]] = {}

    def is_installing(self, pc: int) -> bool:
        """Whether a frame that is at `pc`, or will return there, has begun to be overwritten."""
        middle = pc - pc % _CHUNK
        for chunk in (middle - _CHUNK, middle, middle + _CHUNK):
            if chunk not in self._found:
                self._found[chunk] = self._search(chunk, self._decoder.image.code_around(pc))
            if pc in self._found[chunk]:
                return True
        return False

    def _search(self, chunk: int, code: range) -> set[int]:
        area = range(max(chunk, code.start), min(chunk + _CHUNK + _LONGEST_CALL, code.stop))
        at, found = self._decoder.at, set[int]()
        for call in self._decoder.possible_calls(area) if area else ():
            following = call + at(call).size
            if at(call).flow is Flow.CALL and self._leads_to_hook(following):
                found.update(self._decoder.reachable([following], _LONGEST_EXIT, passes_calls=True))
        return found

    def _leads_to_hook(self, address: int) -> bool:
        code = map(self._decoder.at, self._decoder.reachable([address], _LONGEST_GAP))
        return any(each.flow is Flow.CALL and self._is_empty(each.target) for each in code)

    def _is_empty(self, function: int | None) -> bool:
        """Whether a function does nothing, apart from building a frame record."""
        if function is None:
            return False
        arch = self._decoder.arch
        code = [self._decoder.at(each) for each in self._decoder.reachable([function], _LONGEST_HOOK)]
        written = {e.register for each in code for e in each.effects if e.action is not Action.STORE}
        is_straight = code[-1].flow is Flow.RETURN and all(each.flow is Flow.NEXT for each in code[:-1])
        return is_straight and written <= {ZERO, arch.sp, arch.frame_pointer, arch.lr}
