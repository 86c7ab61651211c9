"""Puts each Python frame just before the native frame that runs it, its host."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise

from pydwfl.binaries.jit.formats import PYTHON_PREFIX
from pydwfl.model import Frame, Stack
from pydwfl.native.cpython import NO_ANCHOR, RESTING_FRAME, Chain, Run, parse_frame

_INTERPRETER_LOOP = "_PyEval_EvalFrameDefault"
_TRAMPOLINE = "py_trampoline"


def with_python_frames(stack: Stack, chain: Chain) -> Stack:
    """Adds the Python frames, which like the native ones are named on first use."""
    if not chain.text:
        return stack
    return Stack(stack.pcs, stack.end, partial(_merged, stack, chain), stack.sps)


def _merged(stack: Stack, chain: Chain) -> list[Frame]:
    hosted: dict[int, list[bytes]] = {}
    for frames, host in _hosts(stack, chain.runs()):
        hosted.setdefault(host, []).extend(frames)
    merged, number = [], 0
    for frame in stack.frames:
        if not frame.inlined:
            if number in hosted:
                merged += [_frame(text, frame.pc, frame.is_activation) for text in hosted[number]]
            elif frame.function and frame.function.startswith(PYTHON_PREFIX):
                # Under -X perf, this bears the name of a Python frame that is now there in its own right.
                frame = frame._replace(function=_TRAMPOLINE, symbol=_TRAMPOLINE, file=None, line=None)
            number += 1
        merged.append(frame)
    if stack.end != "max-stack":
        merged += [_frame(text, 0, False) for text in hosted.get(number, ())]
    return merged


@lru_cache(maxsize=1 << 14)
def _frame(text: bytes, pc: int, is_activation: bool) -> Frame:
    name, file, line = parse_frame(text)
    function = f"{PYTHON_PREFIX}{name}:{file}"
    place = pc, is_activation, "[python]", None, None
    return Frame(*place, function, function, None, file, line, False, False, "interpreter")


def _hosts(stack: Stack, runs: list[Run]) -> list[Run]:
    """Each run with its host's index in `pcs`, or with the length of `pcs` if the walk did not reach that."""
    spans = sorted((low, high, n) for n, (low, high) in enumerate(pairwise(stack.sps)) if low < high)
    lows = [span[0] for span in spans]

    def host_of(anchor: int) -> int:
        index = bisect_right(lows, anchor) - 1
        return spans[index][2] if index >= 0 and anchor < spans[index][1] else len(stack.pcs)

    if runs[0][1] not in (NO_ANCHOR, RESTING_FRAME):
        return [(frames, host_of(anchor)) for frames, anchor in runs if frames]
    hosts = [host_of(anchor) for frames, anchor in runs if not frames] or _interpreter_loops(stack)
    return _paired([run for run in runs if run[0]], hosts, stack)


def _interpreter_loops(stack: Stack) -> list[int]:
    """Finds the loop's frames by name. A stripped cold part has none, but its frames are equally large."""
    physical = [frame for frame in stack.frames if not frame.inlined]
    sizes = [high - low for low, high in pairwise(stack.sps)]
    shapes = [(frame.module, size) for frame, size in zip(physical, [*sizes, 0], strict=False)]
    named = {n for n, frame in enumerate(physical) if (frame.symbol or "").startswith(_INTERPRETER_LOOP)}
    known = {shapes[n] for n in named if n}
    return [n for n, frame in enumerate(physical) if n in named or (not frame.symbol and shapes[n] in known)]


def _paired(runs: list[Run], hosts: Sequence[int], stack: Stack) -> list[Run]:
    """Before 3.11, frames and hosts correspond one to one, with few exceptions."""
    groups = [frames for frames, _ in runs]
    if len(groups) > len(hosts):
        # A resting frame has just returned, or is a generator through which throw() passes an exception.
        groups, resting = [], list[bytes]()
        for frames, anchor in runs:
            if anchor == NO_ANCHOR:
                groups.append(resting + frames)
                resting = []
            elif groups:
                resting += frames
        groups += [resting] if resting else []
    elif len(groups) + 1 == len(hosts) and hosts[0] == 0:
        # It has not yet linked its frame in, or has just unlinked it. More are spare under a greenlet.
        hosts = hosts[1:]
    if len(groups) > len(hosts) and stack.end == "complete":
        hosts = []  # some are missing, and nothing says which
    return [(frames, hosts[n] if n < len(hosts) else len(stack.pcs)) for n, frames in enumerate(groups)]
