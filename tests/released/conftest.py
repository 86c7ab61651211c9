"""A client of all that docs/api.md, docs/libdw.md and docs/command-line.md named in 0.1.0 (commit a09725c).

These tests pass with that release too. Never adapt one to a change: it stands for a user's program.
"""

import json
from types import SimpleNamespace

import pytest

from support import ROOT, run
from support.targets import build, started


@pytest.fixture(scope="session")
def sample():
    """The registers, stack and mapping of one arm64 sample of the demo."""
    facts = json.loads((ROOT / "examples/one_sample.json").read_text())
    mapping = facts["mapping"]
    return SimpleNamespace(
        **{name: int(value, 16) for name, value in facts["registers"].items()},
        stack=bytes.fromhex("".join(facts["stack"])),
        mapping=[*(int(mapping[key], 16) for key in ("start", "end", "offset")), mapping["path"]],
        build_id=mapping["build_id"],
    )


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """A running process, with its program and a core of it."""
    folder = tmp_path_factory.mktemp("target")
    program = build("threads", folder / "threads")
    with started(program) as child:
        run("gcore", "-o", folder / "core", child.pid)
        child.settle()
        yield SimpleNamespace(pid=child.pid, program=program, core=folder / f"core.{child.pid}")
