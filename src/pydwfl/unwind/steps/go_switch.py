"""Crosses between a thread's own stack and a goroutine's, by reading the Go runtime's structures.

In the runtime's words, an `m` is a thread, a `g` a goroutine, `g0` the g of a thread's own stack,
and `curg` the goroutine that it runs. Each g saves its place in `sched` when it is left. A saved place may be
stale, so a caller is believed only if its instruction calls the very function that is being stepped from.
"""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from pydwfl.arch.compiled import CompiledArch
from pydwfl.elf.pclntab import GoFunction, GoTable
from pydwfl.native.unwind.walk import Walk
from pydwfl.unwind.steps import code
from pydwfl.unwind.steps.code_point import CodePoint

if TYPE_CHECKING:
    from pydwfl.native._core import pd_registers

# Words of a g. No release has moved them, but `sched` lost a field before its link register in Go 1.25.
_STACK_LOW, _STACK_HIGH, _M, _SAVED_SP, _SAVED_PC, _SAVED_G, _SAVED_LR = 0, 1, 6, 7, 8, 9, (11, 12)
_G_POINTERS = range(7, 48)  # words of an m, among which are first its g for signals, and later curg
_NEAR_SP = 48  # words


class _Caller(NamedTuple):
    pc: int
    sp: int
    lr: int = 0


def caller_across(walk: Walk, point: CodePoint, cpu: CompiledArch) -> "pd_registers | None":
    table, arch = point.binary.go_table, point.arch
    function = table.function_at(point.address) if table else None
    assert table is not None and function is not None  # as when the site was planned
    caller = _Crossing(walk, point, cpu, table, function).caller()
    if caller is None:
        return None
    return cpu.pack(caller.pc, {arch.sp: caller.sp} | ({arch.lr: caller.lr} if arch.lr and caller.lr else {}))


class _Crossing:
    def __init__(
        self, walk: Walk, point: CodePoint, cpu: CompiledArch, table: GoTable, function: GoFunction
    ) -> None:
        self._walk, self._point, self._table, self._function = walk, point, table, function
        self._word_size = point.arch.word_size
        self._registers = cpu.unpack(walk.native.registers)
        self._sp = self._registers[point.arch.sp]
        self._bias = walk.native.registers.pc - point.pc
        self._g0, self._curg = self._find_thread()

    def caller(self) -> _Caller | None:
        name, curg = self._function.name.removeprefix("runtime."), self._curg
        is_on_goroutine = self._holds(curg, self._sp)
        if self._point.is_activation:  # halfway through a switch, nothing that it saves can be trusted
            return self._from_frame(self._sp) if is_on_goroutine and name != "cgocallback" else None
        if name == "cgocallback":
            return self._calling_c() if is_on_goroutine else self._from_frame(self._sp)
        if name in ("mcall", "morestack"):
            return self._suspended()
        if name == "systemstack":
            return self._from_frame(self._field(curg, _SAVED_SP))
        return next(filter(None, map(self._from_frame, self._saved_sps())), None)

    def _field(self, address: int, number: int) -> int:
        """0 if it cannot be read."""
        address += number * self._word_size
        return (self._walk.read_word(address) or 0) if 4096 <= address < 1 << 64 else 0

    def _holds(self, g: int, sp: int) -> bool:
        return self._field(g, _STACK_LOW) <= sp < self._field(g, _STACK_HIGH)

    def _find_thread(self) -> tuple[int, int]:
        """The thread's g0 and curg, or 0. Most CPUs keep a g in a register; the rest leave one near SP."""
        nearby = (self._field(self._sp, number) for number in range(_NEAR_SP, -4 * _NEAR_SP, -1))
        for g in chain(self._registers.values(), nearby):
            m = self._field(g, _M)
            g0 = self._field(m, 0)
            if g0 and self._field(g0, _M) == m:
                pointers = dict.fromkeys(self._field(m, number) for number in _G_POINTERS)
                own = [other for other in pointers if other != g0 and self._field(other, _M) == m]
                curg = next((other for other in own[1:] if self._field(other, _SAVED_G) == other), 0)
                if self._holds(g0, self._sp) or self._holds(curg, self._sp):
                    return g0, curg
        return 0, 0

    def _name_at(self, pc: int) -> str:
        function = self._table.function_at(pc - self._bias)
        return function.name if function else ""

    def _callee(self, return_address: int) -> str:
        """The function whose direct call returns there."""
        if not self._name_at(return_address - 1):
            return ""
        decoder = code.file_code(self._point).decoder
        call = decoder.call_before(return_address - self._bias)
        target = None if call is None else decoder.at(call).target
        return "" if target is None else self._name_at(target + self._bias)

    def _from_frame(self, sp: int) -> _Caller | None:
        """The caller, if the function's frame is at `sp`.

        On some CPUs the table also counts what is taken from the other stack, so the least size is used.
        """
        size = self._table.frame_size(self._function, self._point.address)
        if size is None:
            return None
        if self._point.arch.lr is None:
            caller = _Caller(self._field(sp + size, 0), sp + size + self._word_size)
        else:
            size = min(size, min(self._table.frame_sizes(self._function) - {0}, default=0))
            caller = _Caller(self._field(sp, 0) if size else 0, sp + size)
        if self._function.name == "runtime.cgocallback":  # some CPUs call it through a register
            return caller if self._name_at(caller.pc) == "crosscall2" else None
        return caller if self._callee(caller.pc) == self._function.name else None

    def _earlier_functions(self) -> list[str]:
        frames = self._walk.native.frames
        earlier = range(frames.count - self._walk.native.depth, frames.count - 1)
        return [self._name_at(frames.pcs[number]) for number in earlier]

    def _suspended(self) -> _Caller | None:
        """These save their caller's place, not their own. In `execute`, curg is the next goroutine."""
        curg = self._curg
        if self._g0 and "runtime.schedule" in self._earlier_functions():
            return _Caller(0, 0)  # the goroutine was put aside, and this is the scheduler's root
        pc = self._field(curg, _SAVED_PC)
        if (
            self._callee(pc).startswith(self._function.name)
            and "runtime.execute" not in self._earlier_functions()
        ):
            lr = self._field(curg, _SAVED_LR[0]) or self._field(curg, _SAVED_LR[1])
            return _Caller(pc, self._field(curg, _SAVED_SP), lr)
        return None

    def _saved_sps(self) -> Iterator[int]:
        """Where a function that calls C may have kept its SP: in a new frame, or in a register.

        Beside curg it is kept as a depth, since a callback may move that stack.
        """
        words = [self._field(self._sp, number) for number in range(_NEAR_SP // 2)]
        for number, word in enumerate(words):
            if self._curg and self._curg in words[max(number - 1, 0) : number + 2]:
                yield self._field(self._curg, _STACK_HIGH) - word
            if 0 <= word - self._sp < _NEAR_SP * self._word_size:
                yield word
        near = range(self._sp, self._sp + _NEAR_SP * self._word_size)
        yield from (sp for sp in self._registers.values() if sp in near or self._holds(self._curg, sp))

    def _calling_c(self) -> _Caller | None:
        """g0's saved SP is the innermost callback's frame there. Each such frame holds the one before it."""
        sp = self._field(self._g0, _SAVED_SP)
        for _ in range(self._earlier_functions().count(self._function.name)):
            inner = self._from_frame(sp)
            words = range((inner.sp - sp) // self._word_size if inner else 0)
            links = (self._field(sp, number) for number in words)
            sp = next((link for link in links if link > sp and self._from_frame(link)), 0)
        return self._from_frame(sp)
