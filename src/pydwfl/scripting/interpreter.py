"""Sets up the interpreter as a script finds it under perf, and restores it afterwards."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from pydwfl.locks import Lock

_EXEC_PATH = os.path.join(os.path.dirname(__file__), "perf-core")
_LIBRARY = os.path.join(_EXEC_PATH, "scripts/python/Perf-Trace-Util/lib/Perf/Trace")
_LIBRARY_MODULES = ("perf_trace_context", "Core", "Util", "EventClass")


class _Interpreter:
    """There is only one, so scripts take turns with it."""

    def __init__(self) -> None:
        self.lock = Lock(self)

    _after_fork = __init__  # `prepare` sets all that the next script needs


_interpreter = _Interpreter()


def prepare(main: ModuleType, path: str, arguments: Sequence[str], context: object) -> None:
    sys.argv = [path, *arguments]
    sys.path[:0] = os.path.dirname(os.path.realpath(path)), _LIBRARY
    os.environ.setdefault("PERF_EXEC_PATH", _EXEC_PATH)
    sys.modules["__main__"] = main
    for name in _LIBRARY_MODULES:
        sys.modules.pop(name, None)
    vars(import_module("perf_trace_context"))["perf_script_context"] = context


@contextmanager
def restored_afterwards(path: str) -> Iterator[None]:
    """Installed libraries that were imported meanwhile stay loaded: many cannot be loaded twice."""
    with _interpreter.lock:
        argv, search_path, modules, environment = sys.argv, sys.path, sys.modules.copy(), os.environ.copy()
        installed = set(map(os.path.realpath, search_path)) - {os.path.dirname(os.path.realpath(path))}
        sys.path = search_path.copy()
        try:
            yield
        finally:
            added = set(map(os.path.realpath, sys.path)) - installed
            new = sys.modules.keys() - modules.keys()
            own = {name for name in new if "." not in name and _belongs_to_script(sys.modules[name], added)}
            for name in new:
                if name.partition(".")[0] in own:
                    del sys.modules[name]
            sys.modules.update(modules)
            sys.argv, sys.path = argv, search_path
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)


def _belongs_to_script(module: ModuleType, folders: set[str]) -> bool:
    """Whether a top-level module was made by hand, or found in one of the folders."""
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return True
    paths = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
    return any(os.path.realpath(os.path.dirname(path)) in folders for path in paths)
