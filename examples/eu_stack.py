"""Prints what `eu-stack -s` does, with `pydwfl.libdw` alone.

python examples/eu_stack.py -p PID
python examples/eu_stack.py --core FILE [-e PROGRAM]
"""

import argparse
import ctypes
import sys

from pydwfl import Error
from pydwfl.libdw import Dwfl

CXX = ctypes.CDLL("libstdc++.so.6")  # libdw leaves names mangled
CXX.__cxa_demangle.restype = ctypes.c_void_p


def demangled(name):
    if not name.startswith("_Z") or not (text := CXX.__cxa_demangle(name.encode(), None, None, None)):
        return name
    name = ctypes.string_at(text).decode()
    CXX.free(ctypes.c_void_p(text))
    return name


def print_frame(dwfl, number, frame, digits):
    # A return address may already belong to the next line or function.
    address = frame.pc if frame.is_activation else frame.pc - 1
    module = dwfl.addrmodule(address)
    name = module and module.addrname(address)
    print(f"#{number:<2} 0x{frame.pc:0{digits}x}" + (f" {demangled(name)}" if name else ""))
    if source := module and module.getsrc(address):
        file, line, column = source
        print(f"    {file}" + (f":{line}" if line else "") + (f":{column}" if line and column else ""))


def print_stacks(dwfl, arguments):
    if arguments.core:
        dwfl.core_file_report(arguments.core, arguments.executable)
        print(f"PID {dwfl.core_file_attach()} - core")
    else:
        dwfl.linux_proc_report(arguments.pid)
        dwfl.linux_proc_attach(arguments.pid)
        print(f"PID {arguments.pid} - process")
    with open(arguments.core or f"/proc/{arguments.pid}/exe", "rb") as file:
        digits = 8 * file.read(5)[4]  # by the ELF class
    status = 0
    for tid in dwfl.getthreads():
        walk = dwfl.getthread_frames(tid, max_frames=256)
        print(f"TID {tid}:")
        for number, frame in enumerate(walk.frames):
            print_frame(dwfl, number, frame, digits)
        if walk.error:
            print(f"thread {tid}: {walk.error}", file=sys.stderr)
            status = 1
    return status


parser = argparse.ArgumentParser(description="Prints each thread's stack, with names and lines.")
target = parser.add_mutually_exclusive_group(required=True)
target.add_argument("-p", "--pid", type=int, help="a running process")
target.add_argument("--core", help="a core file, of any CPU that libdw knows")
parser.add_argument("-e", "--executable", help="the core's program")
try:
    with Dwfl() as dwfl:
        sys.exit(print_stacks(dwfl, parser.parse_args()))
except Error as error:
    sys.exit(str(error))
