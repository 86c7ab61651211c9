"""unwind_cost.py SAMPLE: prints the wall time of a warm unwind, alone and then beside a busy thread."""

import pickle
import sys
import threading
import timeit
from pathlib import Path

import pydwfl

symfs, mapping, mask, values, sp, data = pickle.loads(Path(sys.argv[1]).read_bytes())
space, unwinder = pydwfl.AddressSpace(), pydwfl.Unwinder(symfs=symfs)
space.map(*mapping)


def unwind():
    registers = pydwfl.Registers.from_perf("aarch64", mask, values)
    return unwinder.unwind(space, registers, pydwfl.StackCopy(sp, data))


def spin():
    while True:
        pass


def wall_time():
    timer = timeit.Timer(unwind)
    calls, _ = timer.autorange()  # 0.2 s or more, which is many turns at the GIL
    return min(timer.repeat(3, calls)) / calls


assert unwind().end == "complete"
alone = wall_time()
threading.Thread(target=spin, daemon=True).start()
print(alone, wall_time())
