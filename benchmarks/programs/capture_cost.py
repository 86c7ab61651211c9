"""Prints the frames and the CPU time of `capture`, and then of glibc's backtrace from the same place."""

import sys
import time

import pydwfl

sys.path.append(sys.argv[1])
from backtrace_cost import call_deeper, repeat_backtrace

CALLS, DEPTH = 2000, 20


def measure():
    ours, theirs = [], []
    for _ in range(30):
        start = time.thread_time()
        for _ in range(CALLS):
            stack = pydwfl.capture()
        middle = time.thread_time()
        depth = repeat_backtrace(CALLS)
        ours.append(middle - start)
        theirs.append(time.thread_time() - middle)
    return len(stack.pcs), min(ours) / CALLS, depth, min(theirs) / CALLS


print(*call_deeper(DEPTH - len(call_deeper(0, lambda: pydwfl.capture().pcs)), measure))
