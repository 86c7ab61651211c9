"""What a plain run does not load. Imports are most of a short run's time."""

import json
import sys

import pytest

from support import run
from support.recordings import DEMO

# It runs without `site`, since a .pth file may import anything.
PROBE = """
import sys
sys.path[:] = sys.argv.pop(1).split(":")
from pydwfl.cli import main
try:
    main()
except SystemExit as exit:
    assert not exit.code
modules, classes = list(sys.modules), [each.__name__ for each in object.__subclasses__()]
import json
print(json.dumps([modules, classes]))
"""
HEAVY = """
    ast asyncio bz2 concurrent copy ctypes dataclasses gzip hashlib http inspect json locale logging lzma
    multiprocessing pathlib pickle random shutil signal socket subprocess tarfile tempfile threading urllib
    zipfile zlib cffi multi_demangle pycxxfilt tqdm
"""
OF_ARGPARSE = {"ast", "copy", "dataclasses", "inspect"} if sys.version_info >= (3, 14) else set()
OF_OTHER_JOBS = """
    live scripting fleet.dask fleet.forked libdw.dwfl unwind.unwinder unwind.generated unwind.steps.go
    binaries.jit.formats binaries.kernel.kallsyms binaries.kernel.module
    binaries.files.bundle binaries.files.debuginfod
    binaries.files.tarball binaries.files.zips elf.pclntab
    output.script output.jsonl output.pprof output.flamegraph output.perf_data output.report
    arch.x86 arch.powerpc arch.s390 arch.riscv arch.mips arch.loongarch arch.csky arch.arm.decoder
"""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """The modules and base classes there are after folding the demo, which has no kernel or JIT frames."""
    out = tmp_path_factory.mktemp("start") / "demo.folded"
    arguments = "unwind", *DEMO.arguments, "--format", "folded", "--quiet", "-o", out
    modules, classes = json.loads(run(sys.executable, "-S", "-c", PROBE, ":".join(sys.path), *arguments))
    assert "pydwfl.output.folded" in modules
    assert out.stat().st_size
    return set(modules), classes


def test_no_heavy_library_is_imported(loaded):
    assert loaded[0] & set(HEAVY.split()) <= OF_ARGPARSE


def test_no_module_of_another_job_is_imported(loaded):
    assert not loaded[0] & {f"pydwfl.{name}" for name in OF_OTHER_JOBS.split()}


def test_no_annotation_is_compiled(loaded):
    """`typing` compiles a quoted type, as in a NamedTuple, and that first builds 120 classes."""
    assert "AST" not in loaded[1] or "ast" in OF_ARGPARSE
