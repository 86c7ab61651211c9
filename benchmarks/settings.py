"""What the environment can change about a run of the benchmarks. README.md explains each setting."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]


def _setting(name, default):
    return os.environ.get(f"PYDWFL_BENCH_{name}", default)


DATA = Path(_setting("DATA", PROJECT / "build/bench")).resolve()
HOME = DATA / "home"
"""That of every command, so that perf's build-id cache holds what these recordings put there, and no more."""
PERF = _setting("PERF", "perf")
SAMPLY = _setting("SAMPLY", "samply")
PY_SPY = _setting("PY_SPY", "py-spy")
ROUNDS = int(_setting("ROUNDS", 3))
SCALE = int(_setting("SCALE", 10))
