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
    is_named: bool


def of_pydwfl(recording, **options):
    with pydwfl.open(recording, buildid_dir=settings.HOME / ".debug", inline=False, **options) as samples:
        return [[Frame(f.module, f.address, bool(f.function)) for f in each.frames] for each in samples]


def of_perf(recording):
    fields = "-F", "tid,ip,sym,dso,dsoff", "--max-stack", 1024
    text = run(settings.PERF, "script", "-i", recording, "--no-inline", *fields, env=environment())
    line = re.compile(r"^\t *\w+ (.*) \((.*?)(?:\+0x(\w+))?\)$", re.MULTILINE)
    return [
        [Frame(path, int(at or "0", 16), name != "[unknown]") for name, path, at in line.findall(sample)]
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
    frames = defaultdict(lambda: Frame(None, None, False))
    for (library, address), found in zip(in_files, answer["results"][0]["stacks"][0], strict=True):
        path, is_named = libraries[library]["path"], not found.get("function", "fun_").startswith("fun_")
        frames[library, address] = Frame(path, address + _Elf.at(path).base, is_named)
    return [[frames[frame] for frame in stack] for stack in stacks]


def _samply_stacks(thread):
    """Each frame is a library's number, if any, and an address from its base."""
    tree, frames = thread["stackTable"], thread["frameTable"]
    for node in thread["samples"]["stack"]:
        stack = []
        while node is not None:
            frame, node = tree["frame"][node], tree["prefix"][node]
            resource = thread["funcTable"]["resource"][frames["func"][frame]]
            stack.append((thread["resourceTable"]["lib"][resource] if resource >= 0 else None, frames["address"][frame]))
        yield stack


@contextmanager
def _samply_server(profile):
    command = [program(settings.SAMPLY), "load", "--no-open", "--address", "127.0.0.1", profile]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=environment(), **output) as server:
        try:
            found = (re.search(r"symbolServer=(http%3A%2F%2F127\.0\.0\.1[^&\s]+)", line) for line in server.stdout)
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
        found = (re.search(r"pc=(\w+)\.\.(\w+).*DW_CFA_undefined: r\d+ \(rip\)", e, re.DOTALL) for e in entries)
        return [range(int(match[1], 16), int(match[2], 16) + 1) for match in found if match]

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


def reaches_root(stack):
    """Whether it ends at an ELF entry point, in libc's start of a thread, or at a root of Go's runtime."""
    return bool(stack) and _is_root(stack[-1].path, stack[-1].address)
