"""Compiles pydwfl.native._core: hatchling's build hook, and a script that rebuilds it in place."""

import compileall
import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).resolve().parent / "src" / "pydwfl" / "native"
LIBRARY, STUB = "_core.abi3.so", "_core.pyi"
# By their run-time names: the unversioned links come only with the development packages.
ELFUTILS = ["-l:libdw.so.1", "-l:libelf.so.1"]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wstrict-prototypes"]
INSTALL_LIBDW = (
    "Install elfutils 0.188 or newer: `apt install libdw1`, `dnf install elfutils-libs`, "
    "`apk add libdw` or conda-forge's `elfutils`. "
    "For a copy outside the system's folders, set LDFLAGS='-L/its/lib -Wl,-rpath,/its/lib'."
)
# Each probe is a symbol to link against, and what it means if that fails.
PROBES = [
    (None, "pydwfl needs a C compiler: `apt install gcc libc6-dev` or `dnf install gcc`, or set CC."),
    ("dwfl_begin", f"libdw was not found. {INSTALL_LIBDW}"),
    ("dwfl_frame_reg", f"The installed libdw is older than 0.188. {INSTALL_LIBDW}"),
]


def declarations() -> str:
    """The headers as cffi wants them: each after those it includes, with no preprocessor lines."""
    texts: dict[Path, str] = {}

    def add(header: Path) -> None:
        if header not in texts:
            text = header.read_text()
            for included in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
                add(NATIVE / included)
            texts[header] = re.sub(r"^#.*", "", text, flags=re.MULTILINE)

    for header in exported_headers():
        add(header)
    return "\n".join([*texts.values(), *(path.read_text() for path in sorted(NATIVE.glob("*/*.cdef")))])


def exported_headers() -> list[Path]:
    """Every header that Python sees; those in a job's internal/ are for the C files alone."""
    return sorted(NATIVE.glob("*/*.h"))


def _words(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable, default))


def _link_flags() -> list[str]:
    flags = _words("LDFLAGS")
    # Neither the system's linker nor its loader looks in the conda environment that Python is from.
    libraries = Path(sys.base_prefix, "lib")
    if Path(sys.base_prefix, "conda-meta").is_dir() and (libraries / "libdw.so.1").exists():
        flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    return [*flags, *ELFUTILS]


def _compile(*arguments: object, quiet: bool = False) -> None:
    subprocess.run([*_words("CC", "cc"), *map(str, arguments)], check=True, capture_output=quiet)


def _check_prerequisites(scratch: Path) -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("pydwfl uses the stable ABI, which free-threaded Python lacks: use the default build.")
    for symbol, complaint in PROBES:
        source = scratch / "probe.c"
        source.write_text(
            f"int {symbol}(void); int probe(void) {{ return {symbol}(); }}" if symbol else "int probe;"
        )
        libraries = _link_flags() if symbol else []
        try:
            _compile(
                "-shared", "-fPIC", "-Wl,-z,defs", source, "-o", scratch / "probe", *libraries, quiet=True
            )
        except OSError:
            sys.exit(complaint)
        except subprocess.CalledProcessError as failure:
            sys.exit(failure.stderr.decode(errors="replace") + complaint)
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit("pydwfl needs Python's headers: `apt install python3-dev` or `dnf install python3-devel`.")


def _write_bindings(target: Path) -> None:
    ffi = FFI()
    ffi.cdef(declarations())
    includes = "".join(f'#include "{header.relative_to(NATIVE)}"\n' for header in exported_headers())
    ffi.set_source("pydwfl.native._core", includes, compiler_verbose=False)
    ffi.emit_c_code(str(target))
    # cffi gives up the GIL at every call. Ours keep it, unless made through `native.without_gil`.
    target.write_text(re.sub(r"Py_(BEGIN|END)_ALLOW_THREADS", "", target.read_text()))


def _whole_program_flags(scratch: Path) -> list[str]:
    """Inlining across our files makes the stepping loop a quarter faster, but not every linker can do it."""
    try:
        _compile("-flto", "-shared", "-fPIC", scratch / "probe.c", "-o", scratch / "probe", quiet=True)
    except subprocess.CalledProcessError:
        return []
    return ["-flto"]


def build(target: Path) -> None:
    """Builds the extension module as `target`. CC, CFLAGS and LDFLAGS are honoured."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        _check_prerequisites(scratch)
        _write_bindings(scratch / "bindings.c")
        common = ["-std=gnu11", "-fPIC", "-fvisibility=hidden", f"-I{NATIVE}"]
        # cffi's generated glue is long and gains nothing from the optimiser's best effort.
        glue = ["-O1", f"-I{sysconfig.get_path('include')}", "-c", scratch / "bindings.c"]
        _compile(*common, *glue, "-o", scratch / "bindings.o")
        ours = ["-O2", *_whole_program_flags(scratch), *WARNINGS, *_words("CFLAGS")]
        link = ["-shared", scratch / "bindings.o", *_link_flags()]
        # The linker replaces the file rather than writing into it, so running processes are safe.
        _compile(*common, *ours, *sorted(NATIVE.glob("*/*.c")), *link, "-o", target)


def write_stub(target: Path) -> None:
    # By path, since hatchling loads this file without putting its folder on sys.path.
    generator = runpy.run_path(str(Path(__file__).with_name("build_stub.py")))
    target.write_text(generator["stub"](declarations()))


def build_in_place() -> None:
    build(NATIVE / LIBRARY)
    write_stub(NATIVE / STUB)
    # As pip does for a wheel: where Python may not write bytecode, compiling would outlast most runs.
    compileall.compile_dir(NATIVE.parent, quiet=1)


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            build_in_place()
            return
        self._output = tempfile.TemporaryDirectory()
        for name, write in (LIBRARY, build), (STUB, write_stub):
            write(path := Path(self._output.name, name))
            build_data["force_include"][str(path)] = f"pydwfl/native/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = "cp311-abi3-" + re.sub(r"[-.]", "_", sysconfig.get_platform())


if __name__ == "__main__":
    build(Path(sys.argv[1])) if sys.argv[1:] else build_in_place()
