"""The generated stub lets mypy check calls into C."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from pydwfl import native

STUB = Path(native.__file__).with_name("_core.pyi")

# A comment names the error that mypy must give for its line.
CLIENT = """\
from _core import ffi, lib

totals = ffi.new("pd_totals *")
added: bool = lib.pd_totals_add(totals, 0, [1, 2], 2, 1, 1)
lib.pd_totals_sort(totals)
lib.pd_totals_srot(totals)  # attr-defined
lib.pd_totals_sort(ffi.new("pd_output *"))  # arg-type
lib.pd_totals_add(totals, "0", [1, 2], 2, 1, 1)  # arg-type
lib.pd_totals_sort()  # call-arg
text: str = lib.pd_totals_add(totals, 0, [1, 2], 2, 1, 1)  # assignment
totals.cuont  # attr-defined
"""


def test_mypy_rejects_wrong_calls_and_only_those(tmp_path):
    (tmp_path / STUB.name).write_text(STUB.read_text())
    (tmp_path / "client.py").write_text(CLIENT)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir=/dev/null", "client.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    errors = re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(CLIENT.splitlines(), 1)
    expected = [(f"client.py:{number}", line.partition("# ")[2]) for number, line in lines if "#" in line]
    assert errors == expected, done.stdout + done.stderr


def test_the_stub_has_exactly_the_names_of_lib():
    [lib] = (node for node in ast.parse(STUB.read_text()).body if getattr(node, "name", None) == "Lib")
    names = [node.name if isinstance(node, ast.FunctionDef) else node.target.id for node in lib.body]
    assert sorted(names) == sorted(dir(native.lib))
