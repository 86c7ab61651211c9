"""threads.py BUSY SLEEPING MAPPINGS: a target for samplers, with that many threads and extra mappings."""

import mmap
import sys
import threading


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def work():
    while True:
        sorted(range(8), key=fibonacci)


busy, sleeping, mappings = map(int, sys.argv[1:])
kept = [mmap.mmap(-1, 1) for _ in range(mappings)]
for job in [threading.Event().wait] * sleeping + [work] * (busy - 1):
    threading.Thread(target=job, daemon=True).start()
print("ready", flush=True)
work()
