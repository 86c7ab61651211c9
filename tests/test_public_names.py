"""What a client's editor, type checker and `help` show."""

import ast
import inspect
import json
import pickle
import pydoc
import subprocess
import sys
import tomllib
from typing import get_args

import pytest

import pydwfl
from pydwfl import libdw
from pydwfl.native.unwind.sites import ENDS, VIAS
from pydwfl.perf.recording import Options
from pydwfl.unwind.unwinder import UnwinderOptions

from support import ROOT

CLIENT = ROOT / "tests/typed_client.py"


def test_the_client_passes_strict_mypy():
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", CLIENT], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("package", "page"), [(pydwfl, "api.md"), (libdw, "libdw.md")])
def test_the_client_uses_every_public_name(package, page):
    """Those are the package's names, and the members of its classes that its page names."""
    uses = [node for node in ast.walk(ast.parse(CLIENT.read_text())) if isinstance(node, ast.Attribute)]
    prefix, text = package.__name__.rpartition(".")[2], (ROOT / "docs" / page).read_text()
    assert set(dir(package)) - {node.attr for node in uses if ast.unparse(node.value) == prefix} == set()
    classes = [each for name in package.__all__ if isinstance(each := getattr(package, name), type)]
    members = {
        name
        for each in classes
        for name, member in inspect.getmembers(each)
        if inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)
        if any(mention in text for mention in (f"`{name}(", f".{name}(", f"`{name}`"))
    }
    assert len(members) > 10
    assert members - {node.attr for node in uses} == set()


def test_ends_and_vias_are_typed_but_plain_strings():
    assert set(get_args(pydwfl.End)) == {*ENDS, "stitched"}
    assert set(get_args(pydwfl.Via)) == {*VIAS, "stitched", "interpreter"}
    stack = pydwfl.capture()
    words = [stack.end, stack.frames[0].via]
    assert (repr(words), json.dumps(words)) == ("['complete', 'cfi']", '["complete", "cfi"]')
    assert b"pydwfl" not in pickle.dumps(words)


@pytest.mark.parametrize("name", ["open", "profile_files", "run_script", "attach", "open_core", "capture"])
def test_help_lists_the_keywords(name):
    function = getattr(pydwfl, name)
    options = Options if name in ("open", "profile_files", "run_script") else UnwinderOptions
    assert all(f"{keyword}=" in pydoc.render_doc(function) for keyword in options.__annotations__)
    parameters = inspect.signature(function).parameters
    assert (parameters["max_stack"].default, parameters["search"].default) == (1024, ())


def test_version():
    assert pydwfl.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
