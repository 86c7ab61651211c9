"""A CPU profiler that reads its own perf_event_open ring, and needs no perf. It samples the first thread.

python examples/perf_ring.py profile.html python -X perf program.py
"""

import ctypes
import mmap
import os
import platform
import struct
import subprocess
import sys
import time

import pydwfl

ARCH = platform.machine()
# The number of perf_event_open, and the registers to sample as asm/perf_regs.h numbers them.
SYSCALL, REGISTERS, SP_BIT = {"x86_64": (298, 0xFF01FF, 7), "aarch64": (241, (1 << 33) - 1, 31)}[ARCH]
PERIOD_NS, STACK_BYTES, RING_BYTES = 5_000_000, 32 << 10, 512 << 10
RECORD_MMAP, RECORD_SAMPLE, ABI_64 = 1, 9, 2
HEAD, TAIL = 1024, 1032  # in the ring's first page


def open_event(pid):
    software, task_clock, regs_and_stack = 1, 1, 1 << 12 | 1 << 13
    flags = 1 << 5 | 1 << 6 | 1 << 8  # exclude_kernel, exclude_hv, mmap
    fields = software, 96, task_clock, PERIOD_NS, regs_and_stack, flags, REGISTERS, STACK_BYTES
    attributes = ctypes.create_string_buffer(struct.pack("IIQQQ8xQ32xQI4x", *fields))
    arguments = map(ctypes.c_long, (pid, -1, -1, 0))
    fd = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(SYSCALL), attributes, *arguments)
    if fd < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open failed; see kernel.perf_event_paranoid")
    return fd


def records(ring):
    """The type and body of each record that has come since the last call."""
    head, tail = struct.unpack_from("QQ", ring, HEAD)
    start = mmap.PAGESIZE + tail % RING_BYTES
    data = ring[start : start + head - tail]
    data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]  # what has wrapped round
    struct.pack_into("Q", ring, TAIL, head)
    rest = memoryview(data)
    while rest:
        kind, size = struct.unpack_from("I2xH", rest)
        yield kind, rest[8:size]
        rest = rest[size:]


def samples(ring, space):
    """What `unwind` takes for each new sample. Keeps `space` up to date meanwhile."""
    count = REGISTERS.bit_count()
    for kind, body in records(ring):
        if kind == RECORD_MMAP:
            start, size, offset = struct.unpack_from("8x3Q", body)
            space.map(start, start + size, offset, os.fsdecode(bytes(body[32:]).partition(b"\0")[0]))
        elif kind == RECORD_SAMPLE and struct.unpack_from("Q", body) == (ABI_64,):
            *values, room = struct.unpack_from(f"8x{count + 1}Q", body)
            stack = body[8 * (count + 2) :]
            (used,) = struct.unpack_from("Q", stack, room) if room else (0,)
            registers = pydwfl.Registers.from_perf(ARCH, REGISTERS, values)
            yield space, registers, pydwfl.StackCopy(values[SP_BIT], stack[:used])


def main(output, *command):
    profile = pydwfl.Profile()
    with subprocess.Popen(command) as child, pydwfl.Unwinder() as unwinder:
        ring = mmap.mmap(open_event(child.pid), mmap.PAGESIZE + RING_BYTES)
        # After the event, so that no mapping is missed. The space follows /tmp/perf-PID.map by itself.
        space = pydwfl.AddressSpace.from_pid(child.pid)
        is_running = True
        while is_running:
            time.sleep(0.01)
            is_running = child.poll() is None
            for stack in unwinder.unwind_many(samples(ring, space)):
                profile.add_stack(
                    stack, event="task-clock", comm=os.path.basename(command[0]), period=PERIOD_NS
                )
    pydwfl.write_profile(profile, output)
    counts = [(stack.samples, stack.end) for stack in profile.stacks()]
    whole = sum(samples for samples, end in counts if end == "complete")
    print(f"{whole} of {sum(samples for samples, _ in counts)} stacks of process {child.pid} are whole")
    return child.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
