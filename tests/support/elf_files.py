"""Small libraries with chosen build ids, and the folder layouts in which people keep them."""

import os
import tempfile
from functools import cache
from pathlib import Path

from pydwfl.arch import named
from pydwfl.binaries.files.finder import FileRequest, Finder

from support import run

ID = "ab" * 20
OTHER_ID = "cd" * 20
RECORDED = "/opt/app/libapp.so"
X86_64 = named("x86_64")

_SOURCE = """
struct point { long x, y, z; struct point *next, *previous; const char *name; };
static __attribute__((noinline)) long hidden(struct point *p) { return p->x * FACTOR; }
long visible(struct point *p) { return hidden(p) + p->y; }
"""


@cache
def library(build_id=ID, *flags, factor=3, compiler="x86_64-linux-gnu-gcc", source=_SOURCE):
    """The bytes of a shared library with DWARF."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "library")
        marking = f"-Wl,--build-id={'0x' + build_id if build_id else 'none'}"
        options = ["-xc", "-", "-g", "-O1", "-shared", "-fPIC", "-nostdlib", f"-DFACTOR={factor}", marking]
        run(compiler, *options, *flags, "-o", output, input=source)
        return output.read_bytes()


@cache
def objcopied(image, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = put(Path(folder, "library"), image)
        run("x86_64-linux-gnu-objcopy", *options, path)
        return path.read_bytes()


def stripped(image):
    return objcopied(image, "--strip-all")


def debug_only(image):
    return objcopied(image, "--only-keep-debug")


def build_id_of(path):
    """According to readelf."""
    return run("readelf", "-n", path).split("Build ID: ")[1].split()[0]


def put(path, contents):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    os.symlink(target, path)


def by_id(folder, build_id, suffix=""):
    return Path(folder, ".build-id", build_id[:2], build_id[2:] + suffix)


def find(path=RECORDED, build_id=ID, **options):
    return Finder(**options).find(FileRequest(str(path), build_id), X86_64)


def contents(binary):
    return binary and bytes(binary.elf.data)


def problems(lookup):
    return [attempt.problem for attempt in lookup.tried if attempt.problem]
