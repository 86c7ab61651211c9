"""Each tool's stacks for one recording, in one form, and a judge of them that uses none of the tools."""

import functools
import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

import pydwfl
from benchmarks import settings
from benchmarks.measure import environment

from support import program, run

_ENTRY_CODE_BYTES = 64
_GO_ROOTS = {"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.clone"}


class Frame(NamedTuple):
    """A physical frame. A stack is a list of them, innermost first."""

    path: str | None
    address: int | None
    """In the ELF file, and inside the call."""
    offset: int | None
    """From the start of the function that the tool named, if it named one."""


def of_pydwfl(recording, **options):
    with pydwfl.open(recording, buildid_dir=settings.HOME / ".debug", inline=False, **options) as samples:
        return [
            [Frame(f.module, f.address, (f.offset or 0) if f.function else None) for f in sample.frames]
            for sample in samples
        ]


def of_perf(recording):
    fields = "-F", "tid,ip,sym,symoff,dso,dsoff", "--max-stack", 1024
    text = run(settings.PERF, "script", "-i", recording, "--no-inline", *fields, env=environment())
    line = re.compile(r"^\t *\w+ .*?(?:\+0x(\w+))? \(([^()]*?)(?:\+0x(\w+))?\)$", re.MULTILINE)
    return [
        [
            Frame(path, int(at or "0", 16), int(into, 16) if into else None)
            for into, path, at in line.findall(sample)
        ]
        for sample in text.split("\n\n")[:-1]
    ]


def of_samply(recording, folder):
    """It saves addresses, and names them when its viewer asks its local server."""
    saved = folder / "profile.json"
    run(settings.SAMPLY, "import", "--save-only", "-o", saved, recording, env=environment())
    profile = json.loads(saved.read_text())
    timed = (zip(t["samples"]["time"], _samply_stacks(t), strict=True) for t in profile["threads"])
    stacks = [stack for _, stack in sorted(chain(*timed), key=itemgetter(0))]
    in_files = sorted({frame for stack in stacks for frame in stack if frame[0] is not None})
    libraries = profile["libs"]
    job = {"memoryMap": [[each["debugName"], each["breakpadId"]] for each in libraries], "stacks": [in_files]}
    with _samply_server(saved) as url:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        answer = json.load(opener.open(f"{url}/symbolicate/v5", json.dumps({"jobs": [job]}).encode()))
    frames = defaultdict(lambda: Frame(None, None, None))
    for (library, address), found in zip(in_files, answer["results"][0]["stacks"][0], strict=True):
        path, is_named = libraries[library]["path"], not found.get("function", "fun_").startswith("fun_")
        offset = int(found["function_offset"], 16) if is_named else None
        frames[library, address] = Frame(path, address + _Elf.at(path).base, offset)
    return [[frames[frame] for frame in stack] for stack in stacks]


def _samply_stacks(thread):
    """Each frame is a library's number, if any, and an address from its base."""
    tree, frames = thread["stackTable"], thread["frameTable"]
    for node in thread["samples"]["stack"]:
        stack = []
        while node is not None:
            frame, node = tree["frame"][node], tree["prefix"][node]
            resource = thread["funcTable"]["resource"][frames["func"][frame]]
            stack.append(
                (
                    thread["resourceTable"]["lib"][resource] if resource >= 0 else None,
                    frames["address"][frame],
                )
            )
        yield stack


@contextmanager
def _samply_server(profile):
    command = [program(settings.SAMPLY), "load", "--no-open", "--address", "127.0.0.1", profile]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=environment(), **output) as server:
        try:
            found = (
                re.search(r"symbolServer=(http%3A%2F%2F127\.0\.0\.1[^&\s]+)", line) for line in server.stdout
            )
            yield urllib.parse.unquote(next(filter(None, found))[1])
        finally:
            server.kill()


class _Elf:
    def __init__(self, path):
        self._path, self.base, self._entry, self._is_go = path, 0, None, False
        if path and os.path.isfile(path):
            with open(path, "rb") as file:
                elf = ELFFile(file)
                self.base = next(elf.iter_segments("PT_LOAD"))["p_vaddr"]
                text = elf.get_section_by_name(".text")
                self._code = range(text["sh_addr"], text["sh_addr"] + text["sh_size"])
                self._entry, self._is_go = elf["e_entry"], bool(elf.get_section_by_name(".gopclntab"))

    @staticmethod
    @functools.cache
    def at(path):
        return _Elf(path)

    @functools.cached_property
    def _thread_starts(self):
        """The ranges of libc's code whose CFI says that there is no caller."""
        if not os.path.basename(self._path).startswith("libc.so"):
            return []
        entries = run("readelf", "--debug-dump=frames,no-follow-links", self._path).split("\n\n")
        found = (
            re.search(r"pc=(\w+)\.\.(\w+).*DW_CFA_undefined: r\d+ \(rip\)", e, re.DOTALL) for e in entries
        )
        return [range(int(match[1], 16), int(match[2], 16) + 1) for match in found if match]

    @functools.cached_property
    def exported_sizes(self):
        """By each symbol's address."""
        listing = run("nm", "-DS", "--defined-only", self._path) if self._entry is not None else ""
        rows = sorted(re.findall(r"^(\w+) (\w{8,}) ", listing, re.MULTILINE))
        return {int(start, 16): int(size, 16) for start, size in rows}

    def follows_direct_call(self, address):
        """On x86, given the last byte of the call."""
        with open(self._path, "rb") as file:
            file.seek(next(ELFFile(file).address_offsets(address - 4)))
            call = file.read(5)
        target = address + 1 + int.from_bytes(call[1:], "little", signed=True)
        return call[0] == 0xE8 and target in self._code

    def is_root(self, address):
        if self._entry is None or address is None:
            return False
        if self._is_go:
            return run("go", "tool", "addr2line", self._path, input=f"{address:#x}\n").split()[0] in _GO_ROOTS
        is_entry = self._entry and 0 <= address - self._entry < _ENTRY_CODE_BYTES
        return is_entry or any(address in code for code in self._thread_starts)


@functools.cache
def _is_root(path, address):
    return _Elf.at(path).is_root(address)


@functools.cache
def _is_file(path):
    return bool(path) and os.path.isfile(path)


def is_named(frame):
    """Not if the name is that of an earlier function, which the file says has ended."""
    if not frame.offset or frame.address is None:
        return frame.offset is not None
    return frame.offset <= _Elf.at(frame.path).exported_sizes.get(frame.address - frame.offset, frame.offset)


def _passes_over_a_caller(stack):
    """Whether generated code was sampled, and is shown under a call that leads to its caller's own file."""
    if len(stack) < 2 or _is_file(stack[0].path) or stack[0].path == "[vdso]" or not _is_file(stack[1].path):
        return False
    return _Elf.at(stack[1].path).follows_direct_call(stack[1].address)


def without_false_callers(stack):
    return stack[:1] if _passes_over_a_caller(stack) else stack


def reaches_root(stack):
    """Whether it ends at an ELF entry point, in libc's start of a thread, or at a root of Go's runtime."""
    return bool(stack) and _is_root(stack[-1].path, stack[-1].address)
