"""Two ways to run a program one instruction at a time: ptrace, and qemu-user's gdb stub."""

import ctypes
import os
import signal
import socket
import struct
import subprocess
import tempfile
import time

import pytest

from support import program

_TRACEME, _POKETEXT, _POKEUSER, _CONT, _SINGLESTEP, _GETREGSET = 0, 4, 6, 7, 9, 0x4204
_NT_PRSTATUS = 1
_INT3, _RIP_OFFSET = 0xCC, 128
_GDB_SIGNALS = {signal.SIGUSR1: 30, signal.SIGUSR2: 31}  # the others that we use are numbered alike


class Tracee:
    """A stopped program. `step` gives the signal that stopped it next, or None once it has exited."""

    base = 0
    """Where its address 0 lies in `process`."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, env={}, **options)
        self._memory = os.open(f"/proc/{self.process.pid}/mem", os.O_RDONLY)

    def read(self, address, size):
        """Fewer bytes than asked for where the mapping ends."""
        try:
            return os.pread(self._memory, size, self.base + address)
        except (OSError, OverflowError):
            return b""

    def maps(self):
        with open(f"/proc/{self.process.pid}/maps") as lines:
            for span, _, offset, _, _, *path in map(str.split, lines):
                start, end = (int(address, 16) - self.base for address in span.split("-"))
                yield start, end, int(offset, 16), " ".join(path)

    def close(self):
        os.close(self._memory)
        self.process.kill()
        self.process.wait()


class Native(Tracee):
    """On an x86-64 host."""

    def __init__(self, executable):
        if os.uname().machine != "x86_64":
            pytest.skip("needs an x86-64 host")
        self._ptrace = ctypes.CDLL(None).ptrace
        self._ptrace.argtypes = [ctypes.c_long] * 4
        try:
            super().__init__([executable], preexec_fn=lambda: self._ptrace(_TRACEME, 0, 0, 0))
        except OSError as error:
            pytest.skip(f"this machine cannot run {executable.name}: {error.strerror}")
        if self._wait() is None:
            pytest.skip("ptrace is not allowed here")

    def _wait(self):
        _, status = os.waitpid(self.process.pid, 0)
        return os.WSTOPSIG(status) if os.WIFSTOPPED(status) else None

    def register_bytes(self):
        words = ctypes.create_string_buffer(512)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(words), len(words))
        self._ptrace(_GETREGSET, self.process.pid, _NT_PRSTATUS, ctypes.addressof(vector))
        return words.raw

    def step(self, deliver=0):
        self._ptrace(_SINGLESTEP, self.process.pid, 0, deliver)
        return self._wait()

    def run_to(self, address):
        (original,) = struct.unpack("l", self.read(address, 8))
        self._ptrace(_POKETEXT, self.process.pid, address, original & ~0xFF | _INT3)
        self._ptrace(_CONT, self.process.pid, 0, 0)
        assert self._wait() == signal.SIGTRAP
        self._ptrace(_POKETEXT, self.process.pid, address, original)
        self._ptrace(_POKEUSER, self.process.pid, _RIP_OFFSET, address)


class Emulated(Tracee):
    def __init__(self, executable, emulator, sysroot, address_size, **options):
        self.base = 1 << 32 if address_size == 4 else 0
        flags = ["-B", hex(self.base)] if self.base else []
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(30)
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/gdb"
            super().__init__([program(emulator), *flags, "-L", sysroot, "-g", path, executable], **options)
            while self._socket.connect_ex(path):
                assert self.process.poll() is None, f"{emulator} did not start"
                time.sleep(0.005)
        self._ask("qXfer:features:read:target.xml:0,1000")  # older stubs use another layout until asked

    def _ask(self, request):
        self._socket.sendall(b"+$%s#%02x" % (request.encode(), sum(request.encode()) & 0xFF))
        reply = b""
        while reply[-3:-2] != b"#":
            received = self._socket.recv(1 << 16)
            assert received, "the emulator has gone"
            reply += received
        return reply[reply.index(b"$") + 1 : -3].decode("latin-1")

    def register_bytes(self):
        return bytes.fromhex(self._ask("g"))

    def step(self, deliver=0):
        reply = self._ask(f"vCont;S{_GDB_SIGNALS.get(deliver, deliver):02x}" if deliver else "s")
        if reply[0] not in "ST":
            self._socket.close()  # or qemu waits for its last words to be acknowledged
            return None
        number = int(reply[1:3], 16)
        return next((ours for ours, theirs in _GDB_SIGNALS.items() if theirs == number), number)

    def run_to_signal(self):
        assert self._ask("c")[0] in "ST"

    def run_to(self, address):
        self._ask(f"Z0,{address:x},4")
        assert self._ask("c")[1:3] == "05"
        self._ask(f"z0,{address:x},4")

    def close(self):
        super().close()
        self._socket.close()
