"""Processes to attach to and to dump. Each is started here, and ended by its id."""

import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support import run
from support.machines import MACHINES

# The functions of threads.c that each thread is in, innermost first.
WORKER_CHAINS = [
    ["park", "nap", "sleeper"],
    ["locker"],
    ["park", *["descend"] * 20, "diver"],
    ["park", "on_signal", "signalled"],
]
PARKED_CHAINS = [["park", "main"], *WORKER_CHAINS]
CRASHED_CHAINS = [["crash", "main"], *WORKER_CHAINS]
_OWN_FUNCTIONS = {function for chain in PARKED_CHAINS + CRASHED_CHAINS for function in chain}


def build(source, output, *flags, machine="x86_64"):
    return MACHINES[machine].build(output, "-g", "-w", *flags, source=f"live/{source}.c")


def functions(stack):
    return [frame.function for frame in stack.frames]


def own_chains(stacks):
    """Each thread's frames in threads.c, in the order in which the threads were started."""
    chains = [[name for name in functions(stack) if name in _OWN_FUNCTIONS] for stack in stacks.values()]
    order = [chain[-1:] for chain in PARKED_CHAINS]
    return sorted(chains, key=lambda chain: order.index(chain[-1:]) if chain[-1:] in order else len(order))


def eu_stack(*arguments):
    """Each thread's PCs, according to elfutils' own tool."""
    threads = re.split(r"^TID (\d+):$", run("eu-stack", "-q", *arguments), flags=re.MULTILINE)[1:]
    return {
        int(tid): [int(pc, 16) for pc in re.findall(r"0x\w+", text)]
        for tid, text in zip(threads[::2], threads[1::2], strict=True)
    }


def only_child(pid):
    """Whichever of the threads forked it."""
    return int(run("pgrep", "-P", pid))


def wait_until(condition):
    """Gives the first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


class Child(subprocess.Popen):
    def status(self, field):
        """The first word of a field of /proc/PID/status, for each thread."""
        statuses = (path.read_text("latin-1") for path in Path(f"/proc/{self.pid}/task").glob("*/status"))
        return [re.search(rf"^{field}:\s*(\S+)", status, re.MULTILINE)[1] for status in statuses]

    def settle(self, states="S"):
        wait_until(lambda: set(self.status("State")) == set(states))

    def tell(self, line):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()

    def await_ready(self):
        assert self.stdout.readline() == "ready\n"

    def obey(self, line):
        self.tell(line)
        self.await_ready()
        self.settle()


@contextmanager
def started(*command, states="S", **options):
    """A program that has said that it is ready, and whose threads have reached `states`, if any."""
    with Child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            child.await_ready()
            if states:
                child.settle(states)
            yield child
        finally:
            child.kill()
