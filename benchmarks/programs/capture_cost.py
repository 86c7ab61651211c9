"""Prints the frames and the CPU time of `capture`, and then of glibc's backtrace from the same place."""

import ctypes
import sys
import time

import pydwfl

CALLS, DEPTH = 2000, 20
call_backtrace = ctypes.PyDLL(sys.argv[1]).call_backtrace


def measure():
    if len(pydwfl.capture().pcs) < DEPTH:
        return next(iter(measure, None))  # through C, for more native frames
    ours, theirs = [], []
    for _ in range(30):
        start = time.thread_time()
        for _ in range(CALLS):
            stack = pydwfl.capture()
        middle = time.thread_time()
        depth = call_backtrace(CALLS)
        ours.append(middle - start)
        theirs.append(time.thread_time() - middle)
    return len(stack.pcs), min(ours) / CALLS, depth, min(theirs) / CALLS


print(*measure())
