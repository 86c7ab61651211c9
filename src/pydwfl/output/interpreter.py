"""Tells Python's functions, and the frames of the interpreter that runs them, from all other code."""

import re

from pydwfl.binaries.jit.formats import PYTHON_PREFIX

_INTERPRETER_FILE = re.compile(r"(?:^|/)(?:lib)?python[\d.]*[dmt]*(?:-dbg|\.so[\d.]*)?(?: \(deleted\))?$")
# All that gives an interpreter away when it is linked into a program of another name.
_EVALUATION = ("_PyEval_", "PyEval_Eval", "py_trampoline")


def is_python_function(function: str | None) -> bool:
    return (function or "").startswith(PYTHON_PREFIX)


def is_interpreter(function: str | None, module: str | None) -> bool:
    """Whether a frame is CPython's own. Those of extension modules, and Python's functions, are not."""
    if is_python_function(function):
        return False
    return bool(_INTERPRETER_FILE.search(module or "")) or (function or "").startswith(_EVALUATION)
