"""Recognises the code that stacks begin in: a program's entry, the child's side of clone, a fiber's end."""

from functools import partial
from typing import NamedTuple

from pydwfl.analysis.control_flow import ControlFlow
from pydwfl.arch.decoder import Image
from pydwfl.arch.instruction import Flow, Instruction
from pydwfl.tables import Memo, cached_property

_ENTRY_REACH = 1024
_CLONE_REACH = 256
_PAGE = 4096
_MAX_STRETCH = 96  # instructions between one call and the next
_MAX_TRAMPOLINE = 40  # instructions
_LINKER_ENTRY_PART = "_dl_start_user"


class _Clone(NamedTuple):
    shared: frozenset[int] = frozenset()
    """The instructions after the system call that both threads run."""
    child: frozenset[int] = frozenset()


def _has_pattern_near(image: Image, patterns: list[tuple[bytes, int]], page: int) -> bool:
    """Whether one may lie within reach of an address in a page. Also true where the page's segment ends."""
    size = _CLONE_REACH + _PAGE + 4
    code = image.read(page * _PAGE - _CLONE_REACH, size)
    return len(code) < size or any(pattern in code for pattern, _ in patterns)


class OutermostCode:
    """The code of one file that has no caller. Addresses have no mode bits, and may be in mid-instruction."""

    def __init__(self, control_flow: ControlFlow) -> None:
        self._control_flow = control_flow
        self._decoder = control_flow.decoder
        self._mask = control_flow.arch.pc_mask
        self._patterns = list(self._decoder.clone_patterns())
        self._clones: dict[int, _Clone] = {}
        self._may_follow_clone = Memo(partial(_has_pattern_near, self._decoder.image, self._patterns))

    def contains(self, address: int) -> bool:
        entry = self._decoder.image.entry
        is_near_entry = entry is not None and 0 <= address - (entry & self._mask) < _ENTRY_REACH
        if is_near_entry and address in self._entry_code:
            return True
        clones = self._clones_before(address)
        return bool(clones) and any(address in clone.child for clone in clones)

    def is_shared_with_parent(self, address: int) -> bool:
        """Whether both sides of a clone run this code, so that only the registers tell which thread it is."""
        clones = self._clones_before(address)
        return bool(clones) and any(address in clone.shared for clone in clones)

    def overlaps(self, area: range) -> bool:
        """Whether `contains` or `is_shared_with_parent` may be true of an address in an area of code."""
        entry = self._decoder.image.entry
        is_near_entry = entry is not None and area.start - _ENTRY_REACH < entry & self._mask < area.stop
        if is_near_entry and not self._entry_code.isdisjoint(area):
            return True
        start = max(area.start - _CLONE_REACH, self._decoder.image.code_around(area.start).start)
        code = self._decoder.image.read(start, area.stop + 4 - start)
        for pattern, mode in self._patterns:
            position = len(code)
            while (position := code.rfind(pattern, 0, position + len(pattern) - 1)) >= 0:
                if self._clone(start + position | mode).child:
                    return True
        return False

    def is_jumped_to_from_entry(self, address: int) -> bool:
        """Whether a program's entry code leads here without a call. Other callers may exist as well."""
        return address in self._entry_body

    def ends_fiber(self, pc: int, is_root_by_cfi: bool, starts_function: bool) -> bool:
        """Whether a return address that follows no call is a fiber's first: the code there only exits."""
        decoder, entry = self._decoder, self._decoder.image.entry
        is_entry = entry is not None and pc == entry & self._mask  # the kernel puts that on the stack
        exits = (self._exits_soon(start, starts_function) for start in decoder.modes(pc))
        return not is_entry and (is_root_by_cfi or any(exits))

    def _exits_soon(self, start: int, starts_function: bool) -> bool:
        """Whether the code resumes another context, or exits on every path after a few instructions.

        A pointer to a function could pass for that, so code that makes a frame must be only a part of a
        function, and call nothing else.
        """
        code, has_frame, has_call = [start], False, False
        for address in code:
            size, _, flow, target, conditional, _ = instruction = self._decoder.at(address)
            callee = None if target is None else self._decoder.image.function_at(target & self._mask)
            has_frame |= instruction.lowers(self._decoder.arch.sp)
            if callee and callee.start == (target or 0) & self._mask and callee.name.endswith("setcontext"):
                return not has_frame
            exits = self._is_exit(address)
            has_call |= flow is Flow.CALL and not exits
            following = [address + size] * (conditional or (flow in (Flow.NEXT, Flow.CALL) and not exits))
            if flow is Flow.JUMP and target is not None and not exits:
                following.append(target)
            if not (following or exits) or instruction.leaves or len(code) > _MAX_TRAMPOLINE:
                return False
            code += [each for each in following if each not in code]
        return any(map(self._is_exit, code)) and not (has_frame and (has_call or starts_function))

    def _is_exit(self, address: int) -> bool:
        """Whether this is a transfer to exit or its like, or a call with a trap or an empty loop after it."""
        size, _, flow, target, _, _ = self._decoder.at(address)
        if target is not None and self._control_flow.is_noreturn(target):
            return True
        if flow is not Flow.CALL:
            return False
        after = self._decoder.at(address + size)
        is_trap = after.flow is Flow.STOP or (after.flow, after.target) == (Flow.JUMP, address + size)
        return is_trap or not self._control_flow.code_follows(address)

    @cached_property
    def _entry_body(self) -> frozenset[int]:
        entry = self._decoder.image.entry
        if entry is None or not self._decoder.image.is_program:
            return frozenset()
        return self._bytes_of(list(self._control_flow.body(entry)))

    def _bytes_of(self, addresses: list[int]) -> frozenset[int]:
        at = self._decoder.at
        return frozenset((a & self._mask) + n for a in addresses for n in range(max(at(a).size, 1)))

    @cached_property
    def _entry_code(self) -> frozenset[int]:
        entry = self._decoder.image.entry
        assert entry is not None
        code: list[int] = []
        starts = [entry]

        def is_new(address: int) -> bool:
            return address not in code and self._is_near_entry(address, entry)

        while starts:
            stretch = self._decoder.reachable([starts.pop()], _MAX_STRETCH, is_new)
            if any(self._decoder.at(address).flow is Flow.RETURN for address in stretch):
                # Some linkers make a library's first function its entry.
                return self._bytes_of(code if self._decoder.image.is_program else [])
            code += stretch
            starts += [
                address + self._decoder.at(address).size
                for address in stretch
                if self._continues_after(address)
            ]
        return self._bytes_of(code)

    def _continues_after(self, address: int) -> bool:
        """Whether entry code continues after a call or system call.

        A system call is taken for exit unless a symbol covers what follows it.
        """
        instruction = self._decoder.at(address)
        following = self._decoder.image.function_at((address & self._mask) + instruction.size)
        if instruction.flow is Flow.SYSCALL:
            return following is not None
        if instruction.flow is not Flow.CALL:
            return False
        if following is not None:
            return following.name == _LINKER_ENTRY_PART or self._control_flow.code_follows(address)
        # A program's entry code ends with its first real call, and any function may come next.
        may_go_on = not self._decoder.image.is_program or self._is_short_leaf(instruction.target)
        return may_go_on and self._control_flow.code_follows(address)

    def _is_short_leaf(self, function: int | None) -> bool:
        code = self._reachable([] if function is None else [function])
        return {self._decoder.at(address).flow for address in code} == {Flow.NEXT, Flow.RETURN}

    def _is_near_entry(self, address: int, entry: int) -> bool:
        function = self._decoder.image.function_at(address & self._mask)
        is_another = function and function.start > entry and function.name != _LINKER_ENTRY_PART
        return 0 <= address - entry < _ENTRY_REACH and not is_another

    def _clones_before(self, address: int) -> list[_Clone]:
        if not self._may_follow_clone[address // _PAGE]:
            return []
        start = max(address - _CLONE_REACH, self._decoder.image.code_around(address).start)
        code = self._decoder.image.read(start, address + 4 - start)
        found = ((code.rfind(pattern), mode) for pattern, mode in self._patterns)
        return [self._clone(start + position | mode) for position, mode in found if position >= 0]

    def _clone(self, pattern: int) -> _Clone:
        if pattern not in self._clones:
            self._clones[pattern] = self._read_clone(pattern)
        return self._clones[pattern]

    def _read_clone(self, pattern: int) -> _Clone:
        """Finds the child's code: after the system call, the side of a branch that calls and then exits."""
        at = self._decoder.at
        calls = [address for address in self._reachable([pattern]) if at(address).flow is Flow.SYSCALL]
        after = [address + at(address).size for address in calls]
        branches = [address for address in self._reachable(after) if at(address).conditional]
        for branch in branches:
            for side in (at(branch).target, branch + at(branch).size):
                if side is not None and (child := self._child(side)):
                    shared = [each for each in self._reachable(after) if branch in self._reachable([each])]
                    return _Clone(self._bytes_of(shared), self._bytes_of(child))
        return _Clone()

    def _child(self, start: int) -> list[int]:
        at = self._decoder.at
        to_call = self._reachable([start])
        if (
            any(at(address).conditional for address in to_call)
            or (call := at(to_call[-1])).flow is not Flow.CALL
        ):
            return []
        if call.target is not None and at(call.target) != Instruction(at(call.target).size, (), Flow.JUMP):
            return []  # neither a call through a pointer, nor one of a thunk that does the same
        to_exit = self._reachable([to_call[-1] + call.size])
        return to_call + to_exit if self._only_exits(to_exit) else []

    def _only_exits(self, stretch: list[int]) -> bool:
        """Whether code runs straight to a call, or ends in a system call on every path.

        There may be several paths, since a CPU may have two instructions for system calls.
        """
        code = [self._decoder.at(address) for address in stretch]
        if not any(instruction.conditional for instruction in code):
            return code[-1].flow in (Flow.SYSCALL, Flow.CALL)
        ends = {each.flow for each in code if each.flow is not Flow.JUMP or each.target is None}
        return ends - {Flow.NEXT} == {Flow.SYSCALL} and len(code) < _MAX_STRETCH

    def _reachable(self, starts: list[int]) -> list[int]:
        return self._decoder.reachable(starts, _MAX_STRETCH)
