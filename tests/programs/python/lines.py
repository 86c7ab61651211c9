"""Stops at many places in code with odd line tables. At each, it prints the line that Python itself gives."""

import random
import sys


def stop():
    print(sys._getframe(1).f_lineno, flush=True)
    sys.stdin.readline()


STATEMENTS = [
    "stop()",
    "max(0, 0,{gap} stop() or 0,{gap} 0)",
    "(stop({gap}),{gap} stop())",
    "x = [{wide} stop(), {wide}]",
    "for _ in (1, 2):{gap}    stop()",
    "try:{gap}    raise KeyError{gap}except KeyError:{gap}    stop(){gap}finally:{gap}    stop()",
    "[stop(){gap} for _ in (1,){gap} if not stop()]",
]
choices = random.Random(1)
source = "".join(
    statement.format(gap="\n" * gap, wide="abs(0), " * choices.randrange(200)) + "\n" * gap
    for gap in (1, 3, 130, 5000)
    for statement in STATEMENTS
)
print("ready", flush=True)
exec(compile(source, "caf\udce9 \U0001f600.py", "exec"))
