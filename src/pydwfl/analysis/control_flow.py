"""Decides whether a call returns. What follows one that does not is other code, with another frame."""

from collections import deque

from pydwfl.arch.decoder import Decoder
from pydwfl.arch.instruction import ZERO, Action, Flow

_LOOKAHEAD = 32
_MAX_CALLEE = 400  # instructions
_MAX_DEPTH = 4  # of calls
_MAX_PADDING = 32
_MAX_BODY = 1 << 13  # instructions

_NEVER_RETURN = frozenset(
    """abort exit _exit _Exit quick_exit pthread_exit thrd_exit err errx verr verrx
    longjmp _longjmp siglongjmp __longjmp_chk __libc_start_main __libc_fatal
    __assert __assert_fail __assert_perror_fail __chk_fail __fortify_fail
    __stack_chk_fail __stack_chk_fail_local __pthread_unwind_next _Unwind_Resume
    __cxa_throw __cxa_rethrow __cxa_end_cleanup __cxa_bad_cast __cxa_bad_typeid __cxa_call_unexpected
    __cxa_throw_bad_array_new_length __clang_call_terminate _ZSt9terminatev""".split()  # noqa: SIM905
)


class ControlFlow:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.arch = decoder.arch
        self.kept_by_calls = self.arch.callee_saved | {self.arch.sp, ZERO}
        self._code_follows: dict[int, bool] = {}
        self._returns: dict[int, bool] = {}
        self._bodies: dict[int, frozenset[int]] = {}

    def code_follows(self, call: int) -> bool:
        """False if there is any sign that what follows a call is not the rest of its function."""
        if call not in self._code_follows:
            instruction = self.decoder.at(call)
            following, target = call + instruction.size, instruction.target
            self._code_follows[call] = not (
                self.ends_function(call, following)
                or self.decoder.starts_constants(following)
                or self.needs_link_register(following)
                or (target is not None and (self.is_noreturn(target) or self._pads_up_to(following, target)))
            )
        return self._code_follows[call]

    def may_return(self, call: int, depth: int = _MAX_DEPTH) -> bool:
        """Like `code_follows`, but also reads the callee if no symbol marks where the caller ends."""
        target = self.decoder.at(call).target
        is_bounded = depth == _MAX_DEPTH and self.decoder.image.function_at(call & self.arch.pc_mask)
        return self.code_follows(call) and (
            target is None or bool(is_bounded) or self._callee_may_return(target, depth)
        )

    def never_returns_from(self, start: int) -> bool:
        """Whether all paths from an instruction loop, or end in a call that does not return."""
        at, code = self.decoder.at, [start]
        for address in code:
            instruction = at(address)
            is_lost = instruction.flow is Flow.STOP or instruction[2:4] == (Flow.JUMP, None)
            if instruction.leaves or is_lost or len(code) > _MAX_CALLEE:
                return False
            if instruction.flow in (Flow.CALL, Flow.SYSCALL) and not instruction.conditional:
                is_trapped = at(address + instruction.size).flow is Flow.STOP
                if is_trapped or (instruction.flow is Flow.CALL and not self.may_return(address)):
                    continue
            code += [each for each in self._successors(address) if each not in code]
        return True

    def body(self, function: int) -> frozenset[int]:
        """The instructions that run in the frame which a call of `function` makes, tail calls included."""
        if function not in self._bodies:
            pending, seen = [function], set[int]()
            while pending and len(seen) < _MAX_BODY:
                if (address := pending.pop()) not in seen:
                    seen.add(address)
                    pending += self._successors(address)
            self._bodies[function] = frozenset(seen)
        return self._bodies[function]

    def _successors(self, address: int) -> list[int]:
        size, _, flow, target, conditional, _ = self.decoder.at(address)
        goes_on = (
            conditional
            or flow is Flow.NEXT
            or (flow is Flow.CALL and self.code_follows(address))
            or (flow is Flow.SYSCALL and not self.ends_function(address, address + size))
        )
        return [address + size] * goes_on + ([target] if flow is Flow.JUMP and target is not None else [])

    def is_computed(self, call: int) -> bool:
        """Whether a call may lead out of the file: through a pointer, or by the callee's tail call."""
        target, image = self.decoder.at(call).target, self.decoder.image
        if target is None or not image.code_around(target & self.arch.pc_mask):
            return True
        code = list(map(self.decoder.at, self.body(target)))
        return len(code) >= _MAX_BODY or any(
            each.flow is Flow.TAIL_CALL
            or (each.flow is Flow.JUMP and not image.code_around((each.target or -1) & self.arch.pc_mask))
            for each in code
        )

    def is_noreturn(self, target: int) -> bool:
        callee = self.decoder.image.function_at(target & self.arch.pc_mask)
        name = callee.name.partition("@")[0] if callee else ""
        return name in _NEVER_RETURN or (name.startswith("_ZSt") and "__throw_" in name)

    def _pads_up_to(self, address: int, end: int) -> bool:
        while address < end < address + _MAX_PADDING and self.decoder.at(address)[1:3] == ((), Flow.NEXT):
            address += self.decoder.at(address).size
        return address == end

    def _callee_may_return(self, function: int, depth: int) -> bool:
        if depth and function not in self._returns:
            self._returns[function] = True  # assumed during recursion
            self._returns[function] = self._finds_exit(function, depth)
        return self._returns.get(function, True)

    def _finds_exit(self, function: int, depth: int) -> bool:
        """Whether some path from a function's entry leaves it. Paths without calls are tried first."""
        pending, calls, seen = [function], deque[int](), set()
        while pending or calls:
            if not pending:
                call = calls.popleft()
                pending += [call + self.decoder.at(call).size] if self.may_return(call, depth - 1) else []
            elif (address := pending.pop()) not in seen:
                seen.add(address)
                size, _, flow, target, conditional, _ = instruction = self.decoder.at(address)
                if instruction.leaves or (flow is Flow.JUMP and target is None) or len(seen) > _MAX_CALLEE:
                    return not self.decoder.pops_arguments(address)  # SP is unknown after such a call
                if flow is Flow.CALL:
                    calls.append(address)
                elif target is not None:
                    pending.append(target)
                if conditional or flow is Flow.NEXT or flow is Flow.SYSCALL:
                    pending.append(address + size)
        return False

    def ends_function(self, address: int, following: int) -> bool:
        function_at, mask = self.decoder.image.function_at, self.arch.pc_mask
        return function_at(address & mask) != function_at(following & mask)

    def needs_link_register(self, address: int) -> bool:
        """Whether code saves, or returns through, the link register as it finds it.

        A call overwrites that register, so such code cannot be what a call returns to.
        """
        link, pending = self.arch.lr, [address]
        for _ in range(_LOOKAHEAD):
            if link is None or not pending:
                break
            address = pending.pop()
            instruction = self.decoder.at(address)
            for action, register, base, _ in instruction.effects + instruction.if_taken:
                if (action, link) in ((Action.STORE, register), (Action.MOVE, base)):
                    return True
                if register == link:
                    break
            else:
                if instruction.flow is Flow.JUMP and instruction.target is not None:
                    pending.append(instruction.target)
                if instruction.flow is Flow.NEXT or instruction.conditional:
                    pending.append(address + instruction.size)
        return False
